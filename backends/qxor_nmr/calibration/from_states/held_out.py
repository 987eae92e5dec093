"""Cross-validation of a device fit, against depolarising noise, the ideal circuit and repeats."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.quantum_info import Operator
from scipy.optimize import least_squares

from qxor_nmr.calibration.from_states.measured_state import MeasuredState

Matrices = Sequence[np.ndarray]

_FOLDS = 4
# A fit within this mean trace distance counts as near, however well depolarising noise does.
_NEAR = 0.1
# A fit agrees with repeats if it is within this many times their scatter, plus this distance.
_REPEAT_FACTOR, _REPEAT_MARGIN = 1.5, 0.01
_FEWEST_REPEATED = 6  # numbers that were measured again, for their scatter to be known


@dataclass(frozen=True, eq=False)
class HeldOutDistances:
    """Each state's trace distance from what a model predicts without having seen its circuit.

    Attributes
    ----------
    fit : array
        From the device fitted to the other circuits.
    depolarising : array
        From the ideal state, mixed with the identity at three rates that were fitted to the other
        circuits: one at the start, one for each one-qubit gate and one for each wider gate.
    ideal : array
        From the state that the circuit would leave without errors.
    circuits : array
        A number for each state, which is the same for those of one circuit.
    """

    fit: np.ndarray
    depolarising: np.ndarray
    ideal: np.ndarray
    circuits: np.ndarray

    def means(self) -> dict[str, float]:
        """The three means, by name."""
        return {
            name: float(getattr(self, name).mean()) for name in ("fit", "depolarising", "ideal")
        }

    @property
    def is_behind(self) -> bool:
        """Whether depolarising noise predicts better, by more than twice the standard error."""
        # Repeats share the model's error, so each circuit counts once.
        lead = np.bincount(self.circuits, self.fit - self.depolarising) / np.bincount(self.circuits)
        return bool(lead.mean() > 2 * lead.std(ddof=1) / np.sqrt(len(lead)) + 1e-3)


def cross_validate(
    states: Sequence[MeasuredState], ideal: Matrices, refit: Callable[[list[int]], Matrices]
) -> HeldOutDistances | None:
    """Hold out each quarter of the circuits in turn. `refit` predicts all from the states given."""
    circuits = _circuit_numbers(states)
    if not circuits.any():
        return None
    # Shuffled, since files tend to list their states in a pattern.
    folds = np.random.default_rng(0).permutation(circuits.max() + 1)[circuits] % _FOLDS
    fit, depolarising = np.zeros((2, len(states)))
    for fold in np.unique(folds):
        held, seen = folds == fold, np.flatnonzero(folds != fold).tolist()
        fit[held] = distances(states, refit(seen))[held]
        depolarising[held] = distances(states, _depolarised(states, ideal, seen))[held]
    return HeldOutDistances(fit, depolarising, distances(states, ideal), circuits)


def repeat_distances(states: Sequence[MeasuredState]) -> dict[int, float]:
    """By index, how far each repeated state scatters: what even a perfect model would miss by.

    It is empty if too little was repeated to tell.
    """
    groups = defaultdict(list)
    for index, (circuit, state) in enumerate(zip(_circuit_numbers(states), states, strict=True)):
        groups[circuit, tuple(state.measured_qubits), state.n_numbers].append(index)
    if sum((len(group) - 1) * size for (*_, size), group in groups.items()) < _FEWEST_REPEATED:
        return {}
    found: dict[int, float] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        repeats, n = [states[index] for index in group], len(group)
        mean = np.mean([state.matrix for state in repeats], axis=0)
        # Bessel's correction, since their own mean lies nearer to them than the truth does.
        found.update(zip(group, distances(repeats, [mean] * n) * np.sqrt(n / (n - 1)), strict=True))
    return found


def is_near(states: Sequence[MeasuredState], predicted: Matrices, ideal: Matrices) -> bool:
    """Whether a fit to all states is close to them, or twice as close as depolarising noise.

    With repeats, it must be about as close as they are to each other, and need be no closer.
    """
    missed, near = distances(states, predicted), _NEAR
    if repeats := repeat_distances(states):
        allowed = _REPEAT_FACTOR * float(np.mean([*repeats.values()])) + _REPEAT_MARGIN
        if missed[[*repeats]].mean() > allowed:
            return False
        near = max(near, allowed)
    plain = distances(states, _depolarised(states, ideal, list(range(len(states)))))
    return bool(missed.mean() <= max(near, plain.mean() / 2))


def misreading(states: Sequence[MeasuredState], expected: Matrices) -> str | None:
    """A wrong sign or qubit order, if undoing it halves the states' distance from `expected`."""
    flipped = [Operator(matrix).reverse_qargs().data for matrix in expected]
    signs, order = "the opposite sign of the imaginary parts", "the qubits in the opposite order"
    slips = {
        signs: [matrix.conj() for matrix in expected],
        order: flipped,
        f"{signs} and {order}": [matrix.conj() for matrix in flipped],
    }
    means = {name: distances(states, matrices).mean() for name, matrices in slips.items()}
    best = min(means, key=means.__getitem__)
    return best if means[best] < distances(states, expected).mean() / 2 else None


def distances(states: Sequence[MeasuredState], predicted: Matrices) -> np.ndarray:
    pairs = zip(states, predicted, strict=True)
    return np.array([np.linalg.norm(state.matrix - model, "nuc") / 2 for state, model in pairs])


def _circuit_numbers(states: Sequence[MeasuredState]) -> np.ndarray:
    """Numbers the different circuits by their gates, whatever was read after them."""
    numbers: dict[tuple[object, ...], int] = {}
    return np.array([numbers.setdefault(_gates(one.circuit), len(numbers)) for one in states])


def _gates(circuit: QuantumCircuit) -> tuple[object, ...]:
    return tuple(
        (step.name, str(step.params), *(circuit.find_bit(qubit).index for qubit in step.qubits))
        for step in circuit.data
        if step.name not in ("barrier", "measure")
    )


def _depolarised(states: Sequence[MeasuredState], ideal: Matrices, seen: list[int]) -> Matrices:
    counts = np.array([_gate_counts(state.circuit) for state in states])
    mixed = [np.eye(len(matrix)) / len(matrix) for matrix in ideal]
    # The misfit of a state is linear in the share of it that survives.
    pure = [matrix - centre for matrix, centre in zip(ideal, mixed, strict=True)]
    sizes = np.array([max(np.linalg.norm(pure[k]), 1e-9) for k in seen])
    along = np.array([np.vdot(pure[k], states[k].matrix).real for k in seen]) / sizes
    rates = least_squares(
        lambda rates: sizes * np.exp(-counts[seen] @ rates) - along,
        [0.05, 0.005, 0.02],
        bounds=(0, 20),
    ).x
    shares = np.exp(-counts @ rates)
    return [centre + share * part for centre, share, part in zip(mixed, shares, pure, strict=True)]


def _gate_counts(circuit: QuantumCircuit) -> tuple[int, int, int]:
    free = ("barrier", "measure", "rz", "id")
    widths = [len(step.qubits) for step in circuit.data if step.name not in free]
    return 1, widths.count(1), len(widths) - widths.count(1)
