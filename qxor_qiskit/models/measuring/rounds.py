"""Measuring in rounds, and only those rows whose class is still in doubt."""

from collections.abc import Callable, Sequence

import numpy as np

from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.engine import Estimate
from qxor_qiskit.execution.shots import with_shot_noise

# The shares of all shots that a row has had after the first round and after the second.
ROUND_SHARES = (1 / 16, 1 / 4)
# With fewer shots, a standard error is too rough to settle anything by.
FEWEST_SHOTS = 16
# After each, a row is settled if its class leads every other by so many standard errors.
# The second is lax, since the last round could only halve the error.
SETTLED = (2.2, 1.5)
# A row then takes about one in this many of its shots.
TYPICAL_SAVING = 4
_DRAWS = 32


def shots_by_round(shots: int, min_shots: int = 1) -> list[int]:
    """At most three numbers of shots that add up to `shots`, none below the device's least."""
    ends = [0]
    for share in ROUND_SHARES:
        total = max(FEWEST_SHOTS, min_shots, int(shots * share))
        if total - ends[-1] >= min_shots and 2 * total <= shots:
            ends.append(total)
    return np.diff([*ends, shots]).tolist()


def measure_until_settled(
    measure: Callable[[FloatArray, int], Estimate],
    query: Query,
    angles: FloatArray,
    rounds: Sequence[int],
    scores: Callable[[FloatArray], FloatArray],
    most_rows: Sequence[int] = (),
) -> FloatArray:
    """Each row's values, from as few `rounds` of shots as it takes to settle its largest score.

    A later round takes at most its number in `most_rows`, if there is one, of those most in doubt.
    The rows of a round depend on earlier results alone, so a resumed call asks for the same jobs.
    """
    spent, *later = rounds
    values, errors = (np.array(part) for part in measure(angles, spent))
    pending, rng = np.arange(len(angles)), np.random.default_rng(0)
    for more, needed, most in zip(later, SETTLED, [*most_rows, None, None], strict=False):
        # When all shots agree, the error comes out as zero. It is taken as if one had differed.
        so_far = Estimate(values[pending], np.maximum(errors[pending], 2 / spent))
        leads = _leads(so_far, scores, query, rng)
        doubtful = np.argsort(leads, kind="stable")[:most]
        pending = np.sort(pending[doubtful[leads[doubtful] < needed]])
        if not len(pending):
            break
        new, share = measure(angles[pending], more), more / (spent + more)
        values[pending] += share * (new.values - values[pending])
        errors[pending] = np.hypot((1 - share) * errors[pending], share * new.standard_errors)
        spent += more
    return values


def _leads(
    estimate: Estimate,
    scores: Callable[[FloatArray], FloatArray],
    query: Query,
    rng: np.random.Generator,
) -> FloatArray:
    """By how many standard errors each row's best score leads, found by Monte Carlo."""
    found = scores(estimate.values)
    best = found.argmax(axis=1)[:, None]

    def leads(table: FloatArray) -> FloatArray:
        return np.take_along_axis(table, best, axis=1) - table

    lead = leads(found)
    draws = (with_shot_noise(query, estimate, rng) for _ in range(_DRAWS))
    squares = sum((leads(scores(values)) - lead) ** 2 for values in draws)
    spread = np.sqrt(squares / _DRAWS)
    return np.divide(lead, spread, out=np.full_like(lead, np.inf), where=spread > 0).min(axis=1)
