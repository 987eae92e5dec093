"""Where on the chip a query runs, in how many twirls, and with how many shots in each circuit."""

from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from qxor_qiskit.execution.device import randomisations
from qxor_qiskit.execution.measurement.program import Program
from qxor_qiskit.execution.raw.records import Packing
from qxor_qiskit.execution.transpilation.transpiler import Layout

# Twirls by the number of places that a row visits, since each place has frames of its own.
_TWIRLS = {1: 8, 2: 4, 3: 4}
# A circuit of its own is worth no fewer shots than this.
FEWEST_SHOTS = 4
# Twirls may add the first share to the price, or up to the second as gates are stated to lose it.
_SURCHARGES = 0.1, 0.5

# The price of the plain program's circuits, so packed and with these shots each, if that is known.
Quote = Callable[[Packing, int], float | None]


class Arrangement(NamedTuple):
    """`shots` are those of each circuit."""

    layout: Layout
    packing: Packing
    shots: int


def arrange(plain: Program, n_rows: int, shots: int, quote: Quote) -> Arrangement:
    """For about `n_rows` rows of so many `shots`, given the program without twirls."""
    device, layout, packing = plain.transpiler.device, plain.layout, plain.packing
    fewest = max(FEWEST_SHOTS, device.terms.min_shots)
    if shots and len(places := plain.places) > 1:
        packing = _cheapest_packing(plain, n_rows, shots, fewest, quote)
        if packing.copies > 1:
            layout = list(chain.from_iterable(places[: packing.copies]))
    elif plain.suppression.readout and shots >= packing.copies * fewest > fewest:
        # On as many places as the user has said, each row visits all if that is about as cheap.
        shared = Packing(packing.copies, packing.copies)
        before, after = quote(packing, shots), quote(shared, -(-shots // shared.visits))
        if not (before and after) or after <= (1 + _SURCHARGES[0]) * before:
            packing = shared
    each = -(-shots // packing.visits)
    if plain.suppression.gates or plain.suppression.readout:
        if device.service_choices is None:
            packing = packing._replace(twirls=_twirls(plain, packing, each, fewest, quote))
            each = -(-each // packing.twirls)
        elif each >= 32 and not device.terms.twirls:
            each = next(more for more in count(each) if randomisations(more) >= 4)
    return Arrangement(layout, packing, each)


def stored(arrangement: Arrangement, plain: Packing, shots: int) -> Any:
    """As the job store notes it. For the `plain` packing with all the shots, that is the layout."""
    layout, packing, each = arrangement
    if (packing, each) == (plain, shots):
        return layout
    return {"layout": layout, "packing": list(packing), "shots": each}


def restored(note: Any, plain: Packing, shots: int) -> Arrangement:
    """The inverse of `stored`."""
    if isinstance(note, dict):
        return Arrangement(note["layout"], Packing(*note["packing"]), note["shots"])
    return Arrangement(note, plain, shots)


def _cheapest_packing(
    plain: Program, n_rows: int, shots: int, fewest: int, quote: Quote
) -> Packing:
    """Each row on all places, or on as many as leave each circuit its fewest shots."""
    n_places = len(plain.places)
    visits = max(1, min(n_places, shots // fewest))
    choices = [Packing(), Packing(visits, visits)]
    if is_trap := plain.transpiler.is_trap:
        # Its ions are all alike, so a row need not visit every place.
        fewer = {visits, *(1 << power for power in range(visits.bit_length()))}
        choices += [Packing(min(n_places // one, n_rows) * one, one) for one in sorted(fewer)]
    prices = [quote(one, -(-shots // one.visits)) for one in choices]
    if None in prices:
        # A trap runs one gate at a time, so there only a price can make width worth having.
        return choices[0] if is_trap else choices[1]
    return choices[int(np.argmin(np.array(prices)))]


def _twirls(plain: Program, packing: Packing, shots: int, fewest: int, quote: Quote) -> int:
    """The most that are worth their price. Those that share the shots evenly come first."""
    usual = _TWIRLS.get(packing.visits, 2)
    if not shots:
        return usual
    once, terms = quote(packing, shots), plain.transpiler.device.terms
    if once is None and terms.max_circuits == 1:
        # Each would wait in the queue by itself.
        return 1
    least, most = _SURCHARGES
    allowed = 1 + min(most, max(least, plain.stated_error(width=2)))
    for number in _candidates(usual, shots):
        if shots // number >= fewest:
            cost = quote(packing._replace(twirls=number), -(-shots // number))
            if cost is None or cost <= allowed * (once or 0):
                return number
    return 1


def _candidates(usual: int, shots: int) -> Iterator[int]:
    for number in range(usual, 1, -2):
        yield next((one for one in (number, number + 2) if shots % one == 0), number)
