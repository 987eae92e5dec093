"""Where on the chip a query runs, in how many twirls, and with how many shots in each circuit."""

from collections.abc import Callable, Iterator
from itertools import chain, count
from typing import Any, NamedTuple

from qxor_qiskit.execution.cost import Plan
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
# A price is judged for so many rows, among which a job's own price is shared.
TYPICAL_ROWS = 100

# What it would cost to run the plain program's circuits, so packed, with these shots each.
Quote = Callable[[Packing, int], Plan]


class Arrangement(NamedTuple):
    """`shots` are those of each circuit."""

    layout: Layout
    packing: Packing
    shots: int


def arrange(plain: Program, shots: int, quote: Quote) -> Arrangement:
    """For rows of so many `shots`, given the program that has one place and no twirls."""
    device, layout, packing = plain.transpiler.device, plain.layout, plain.packing
    fewest = max(FEWEST_SHOTS, device.terms.min_shots)
    if shots and len(places := plain.places) > 1:
        packing = _cheapest_packing(plain, len(places), shots, fewest, quote)
        if packing.copies > 1:
            layout = list(chain.from_iterable(places[: packing.copies]))
    each = -(-shots // packing.visits)
    if plain.suppression.gates or plain.suppression.readout:
        if device.service_choices is None:
            packing = packing._replace(twirls=_twirls(plain, packing, each, fewest, quote))
            each = -(-each // packing.twirls)
        elif each >= 32 and not device.terms.twirls:
            each = next(more for more in count(each) if randomisations(more) >= 4)
    return Arrangement(layout, packing, each)


def stored(arrangement: Arrangement, shots: int) -> Any:
    """As the job store notes it. If each circuit has all of a row's `shots`, that is the layout."""
    layout, packing, each = arrangement
    if each == shots and packing.visits * packing.twirls == 1:
        return layout
    return {"layout": layout, "packing": list(packing), "shots": each}


def restored(note: Any, plain: Packing, shots: int) -> Arrangement:
    """The inverse of `stored`."""
    if isinstance(note, dict):
        return Arrangement(note["layout"], Packing(*note["packing"]), note["shots"])
    return Arrangement(note, plain, shots)


def _cheapest_packing(
    plain: Program, n_places: int, shots: int, fewest: int, quote: Quote
) -> Packing:
    """Each row on all places, or on as many as leave each circuit its fewest shots."""
    visits = max(1, min(n_places, shots // fewest))
    choices = [Packing(), Packing(visits, visits)]
    if plain.transpiler.device.target.build_coupling_map() is None:
        # Where no place is stated to be better than another, a row need not visit them all.
        choices += [Packing(n_places // one * one, one) for one in range(1, visits + 1)]
    plans = [quote(one, -(-shots // one.visits)) for one in choices]
    if any(plan.cost is None for plan in plans):
        return max(choices, key=lambda one: (one.copies, one.visits))
    return min(zip(plans, choices, strict=True), key=lambda pair: pair[0].cost or 0)[1]


def _twirls(plain: Program, packing: Packing, shots: int, fewest: int, quote: Quote) -> int:
    """The most that are worth their price. Those that share the shots evenly come first."""
    usual = _TWIRLS.get(packing.visits, 2)
    if not shots:
        return usual
    once, terms = quote(packing, shots), plain.transpiler.device.terms
    if once.cost is None and terms.max_circuits == 1:
        # Each would wait in the queue by itself.
        return 1
    least, most = _SURCHARGES
    allowed = 1 + min(most, max(least, plain.stated_error(width=2)))
    for number in _candidates(usual, shots):
        if shots // number >= fewest:
            cost = quote(packing._replace(twirls=number), -(-shots // number)).cost
            if cost is None or cost <= allowed * (once.cost or 0):
                return number
    return 1


def _candidates(usual: int, shots: int) -> Iterator[int]:
    for number in range(usual, 1, -2):
        yield next((one for one in (number, number + 2) if shots % one == 0), number)
