"""State tomography on any backend: measured by the execution layer, fitted by Qiskit Experiments.

`StateTomography.run` is not used, because it replaces a backend that is not IBM's or Aer's with a
simulation of its target, and then reports success.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from qiskit.circuit import QuantumCircuit, Qubit
from qiskit.quantum_info import DensityMatrix, PauliList

from qxor_common.checks import check_choice, invalid
from qxor_qiskit._typing import BackendLike, ComplexArray, FloatArray, RandomState, Shots
from qxor_qiskit.analysis import state_fit
from qxor_qiskit.circuits.bases import Basis, GroupedQuery
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.circuits.transforms.normal_form import normalise
from qxor_qiskit.circuits.transforms.rewriting import without_opening_resets
from qxor_qiskit.display import Table, draw_matrix, notebook_axes, notebook_html
from qxor_qiskit.execution.cost import Plan
from qxor_qiskit.execution.engine import CountedEstimate, Estimate
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.execution.measurement.mitigation import extrapolation_weights
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.simulators.rehearsal import ideal_device
from qxor_qiskit.models.measuring.meter import Meter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from qxor_qiskit.execution.records.measurements import Measurements

MAX_QUBITS = 6
RESAMPLES = 200
_IDEAL_TOLERANCE = 1e-5
_ONE_ROW = np.empty((1, 0))


@dataclass(frozen=True, eq=False)
class TomographyResult:
    """A measured state, and how near it is to the circuit's ideal state.

    Each `*_error` is a standard error from shot noise: zero without shots, and NaN on an ensemble
    instrument, which does not report its noise.

    Attributes
    ----------
    density_matrix : DensityMatrix
        The estimate. Its qubit k is `qubits[k]`, and qubit 0 is rightmost, as in Qiskit.
    ideal : DensityMatrix
        The exact state of these qubits. It is mixed if they are entangled with the others.
    fidelity : float
        Qiskit's convention, (Tr sqrt(sqrt(ideal) rho sqrt(ideal)))^2.
    root_fidelity : float
        Its square root, which some papers call the fidelity.
    purity : float
        Tr rho^2.
    bloch_vector : ndarray
        (x, y, z) for one qubit, or a row of them for each qubit.
    density_matrix_error : ndarray
        The errors of the real parts, plus i times those of the imaginary.
    fidelity_error, root_fidelity_error, purity_error, bloch_vector_error : float or ndarray
        The errors of those figures.
    qubits, method, shots
        What was measured, and how.
    usage : Plan
        The circuits, shots and jobs spent.
    measurements_ : Measurements or None
        What the backend gave. Pass it as `backend` to analyse it again.

    Examples
    --------
    >>> from qiskit.circuit import QuantumCircuit
    >>> from qxor_qiskit import tomography
    >>> tomography(QuantumCircuit(1)).bloch_vector.round(3) + 0
    array([0., 0., 1.])
    """

    density_matrix: DensityMatrix
    ideal: DensityMatrix
    fidelity: float
    root_fidelity: float
    purity: float
    bloch_vector: FloatArray
    density_matrix_error: ComplexArray
    fidelity_error: float
    root_fidelity_error: float
    purity_error: float
    bloch_vector_error: FloatArray
    qubits: tuple[int, ...]
    method: str
    shots: int | None
    usage: Plan
    measurements_: "Measurements | None" = None

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the measured density matrix.

        Parameters
        ----------
        ax : matplotlib Axes or None
            Where to draw. None makes a new figure.

        Returns
        -------
        matplotlib Axes
        """
        axes = notebook_axes(ax, (4.8, 4.0))
        image = draw_matrix(axes, self.density_matrix.data)
        axes.figure.colorbar(image, ax=axes, label="magnitude")
        axes.set_title(f"Measured state, fidelity {self.fidelity:.3f}")
        return axes

    def _repr_html_(self) -> str:
        return notebook_html([merit_table(self)])

    def __repr__(self) -> str:
        figures = (
            f"{name}={getattr(self, name):.4f} ± {getattr(self, f'{name}_error'):.4f}"
            for name in ("fidelity", "root_fidelity", "purity")
        )
        return f"TomographyResult(qubits={self.qubits}, {', '.join(figures)})"


def merit_table(state: TomographyResult) -> Table:
    """The fidelities, the purity and each qubit's Bloch vector, with their standard errors."""
    rows = [
        (name.replace("_", " "), getattr(state, name), getattr(state, f"{name}_error"))
        for name in ("fidelity", "root_fidelity", "purity")
    ]
    names = [f"<{axis}{qubit}>" for qubit in state.qubits for axis in "XYZ"]
    rows += zip(names, state.bloch_vector.flat, state.bloch_vector_error.flat, strict=True)
    sampling = f"{state.shots:,} shots a basis" if state.shots else "no shot noise"
    return Table(
        "tomography",
        f"The {state.method} estimate, with {sampling}.",
        pd.DataFrame(rows, columns=["quantity", "value", "standard_error"]),
        {"value": "z.4f", "standard_error": ".4f"},
    )


def tomography(
    circuit: QuantumCircuit,
    backend: BackendLike = None,
    *,
    qubits: Sequence[int | Qubit] | None = None,
    shots: Shots = None,
    method: Literal["physical", "linear"] = "physical",
    random_state: RandomState = None,
    execution: ExecutionOptions | None = None,
) -> TomographyResult:
    """Measure the state that `circuit` leaves on `qubits`, or on all of them.

    Parameters
    ----------
    circuit : QuantumCircuit
        Unitary and unmeasured, with no free parameters, such as `model.bind(row)`.
    backend : backend, str or None
        As for an estimator. None is exact.
    qubits : sequence of int or Qubit, optional
        At most 6. For a transpiled circuit the default is where its original qubits end up.
    shots : int or "auto", optional
        For each basis. k qubits take 3^k bases. "auto" goes by the options' `precision`.
    method : "physical" or "linear"
        "linear" is linear inversion, which is unbiased but may have negative eigenvalues.
        "physical" is the nearest density matrix to it.
    random_state : int, generator or None
        Seeds simulated shots.
    execution : ExecutionOptions, optional
        As for an estimator.

    Returns
    -------
    TomographyResult
        The state, with its fidelity, purity and standard errors.

    Examples
    --------
    >>> from qiskit.circuit import QuantumCircuit
    >>> bell = QuantumCircuit(2)
    >>> _ = bell.h(0), bell.cx(0, 1)
    >>> print(f"{tomography(bell, qubits=[0]).purity:.2f}")
    0.50
    """
    check_choice("method", method, ("physical", "linear"))
    qubits = _check_qubits(circuit, qubits)
    query = _query(circuit, qubits)
    executor = _executor(circuit, backend, shots, random_state, execution)
    shape = (1, 3 ** len(qubits), -1)
    # First, so that a circuit whose ideal state is out of reach spends nothing.
    exact = _exact_values(query, qubits, executor.is_exact)
    ideal = state_fit.invert(exact.reshape(shape))[0]
    estimate = (
        Estimate(exact, np.zeros(1))
        if executor.is_exact
        else Meter(executor, query).estimate(_ONE_ROW)
    )
    parities, errors = estimate.values.reshape(shape), estimate.standard_errors
    if drawn := executor.shots:
        readings = np.repeat([[1.0], [-1.0]], len(qubits), axis=1)
        if isinstance(estimate, CountedEstimate):
            drawn = estimate.fewest_shots
            if estimate.readings is not None:
                readings = estimate.readings[:, np.argsort(np.argsort(qubits))]
        factors = executor.options.zero_noise_factors or (1,)
        gain = float(np.linalg.norm(extrapolation_weights(factors)))
        # A fixed seed makes the error bars a function of the data.
        rng = np.random.default_rng(0)
        repeats = state_fit.resample(parities[0], drawn, readings, gain, RESAMPLES, rng)
        parities = np.concatenate([parities, repeats])
    states = state_fit.invert(parities)
    if method == "physical":
        states = state_fit.nearest_states(states)

    fields = {}
    for name, values in state_fit.figures(states, ideal).items():
        spread = _spread(values) if executor.shots else np.full_like(values[0], errors.max())
        fields[name], fields[f"{name}_error"] = values[0], spread[()]
    fields["density_matrix"] = DensityMatrix(states[0])
    return TomographyResult(
        **fields,
        ideal=DensityMatrix(ideal),
        qubits=qubits,
        method=method,
        shots=executor.shots,
        usage=executor.usage,
        measurements_=executor.measurements,
    )


def plan_tomography(
    circuit: QuantumCircuit,
    backend: BackendLike = None,
    *,
    qubits: Sequence[int | Qubit] | None = None,
    shots: Shots = None,
    execution: ExecutionOptions | None = None,
) -> Plan:
    """What `tomography` would spend, without submitting anything.

    Parameters
    ----------
    circuit, backend, qubits, shots, execution
        As for `tomography`.

    Returns
    -------
    Plan
        Its circuits, shots and jobs.

    Examples
    --------
    >>> from qiskit.circuit import QuantumCircuit
    >>> plan_tomography(QuantumCircuit(2), "aer", shots=100).circuits
    9
    """
    query = _query(circuit, _check_qubits(circuit, qubits))
    return Meter(_executor(circuit, backend, shots, None, execution), query).plan(1)


def _executor(
    circuit: QuantumCircuit,
    backend: BackendLike,
    shots: Shots,
    random_state: RandomState,
    execution: ExecutionOptions | None,
) -> Executor:
    """One that keeps a circuit which was transpiled for this device on the qubits it was given."""
    executor = Executor(backend, shots, random_state, execution)
    options, target, width = executor.options, executor.target, circuit.num_qubits
    is_placed = circuit.layout is not None and target is not None and target.num_qubits == width
    if is_placed and options.initial_layout is None and options.pass_manager is None:
        options = replace(options, initial_layout=range(width))
        return Executor(executor.backend, shots, random_state, options)
    return executor


def _exact_values(query: GroupedQuery, qubits: tuple[int, ...], is_result: bool) -> FloatArray:
    """The ideal value of each observable. Bases share most of theirs, which are computed once."""
    paulis = query.observables
    codes = (paulis.x[:, qubits] + 2 * paulis.z[:, qubits]) @ 4 ** np.arange(len(qubits))
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    distinct = Query(query.circuit, paulis[first])
    try:
        return Executor().expectations(distinct, _ONE_ROW)[:, inverse]
    except ValueError:
        if is_result:
            raise
    # A light cone too wide to hold may still be thin, as that of a GHZ state is.
    device = ideal_device(paulis.num_qubits, _IDEAL_TOLERANCE)
    options = ExecutionOptions(optimization_level=1, progress=False)
    return Executor(device, options=options).expectations(distinct, _ONE_ROW)[:, inverse]


def _check_qubits(circuit: QuantumCircuit, qubits: Sequence[int | Qubit] | None) -> tuple[int, ...]:
    if not isinstance(circuit, QuantumCircuit):
        raise invalid("circuit", "a QuantumCircuit", circuit)
    if circuit.parameters:
        names = ", ".join(parameter.name for parameter in circuit.parameters[:5])
        raise ValueError(f"`circuit` must have all its parameters bound, but has {names}")
    if any(step.clbits for step in circuit.data):
        raise ValueError("`circuit` must be unmeasured: call remove_final_measurements() first")
    every = range(circuit.num_qubits)
    if qubits is None:
        qubits = circuit.layout.final_index_layout() if circuit.layout else every
    chosen = list(qubits) if np.iterable(qubits) else []
    chosen = [circuit.qubits.index(one) if one in circuit.qubits else one for one in chosen]
    are_qubits = all(isinstance(qubit, Integral) and qubit in every for qubit in chosen)
    if not chosen or not are_qubits or len(set(chosen)) < len(chosen):
        raise invalid("qubits", f"a list of different qubits below {len(every)}", qubits)
    if len(chosen) > MAX_QUBITS:
        raise ValueError(
            f"tomography takes at most {MAX_QUBITS} qubits, but {len(chosen)} were asked for, "
            "and each triples the circuits: choose some with `qubits`"
        )
    return tuple(map(int, chosen))


def _query(circuit: QuantumCircuit, qubits: tuple[int, ...]) -> GroupedQuery:
    """For each basis, the parity of every non-empty subset of the qubits."""
    width, n_subsets = circuit.num_qubits, 2 ** len(qubits) - 1
    # The axes are numbered as in PauliMeasurementBasis: Z, X, Y.
    axes = np.array(list(product(range(3), repeat=len(qubits))))[:, None]
    subsets = (np.arange(1, n_subsets + 1)[:, None] >> np.arange(len(qubits)) & 1).astype(bool)
    x, z = np.zeros((2, len(axes) * n_subsets, width), dtype=bool)
    x[:, qubits] = (subsets & (axes != 0)).reshape(-1, len(qubits))
    z[:, qubits] = (subsets & (axes != 1)).reshape(-1, len(qubits))
    paulis = PauliList.from_symplectic(z, x)
    members = np.arange(len(paulis)).reshape(len(axes), n_subsets)
    prepared = _preparation(circuit)
    # Without it the transpiler would merge each change of basis into the state's last gates.
    prepared.barrier()
    return GroupedQuery(prepared, paulis, bases=[Basis(paulis[int(m[-1])], m) for m in members])


def _preparation(circuit: QuantumCircuit) -> QuantumCircuit:
    """The circuit in normal form, without the resets of qubits that are still in 0."""
    prepared = without_opening_resets(normalise(circuit))
    if "reset" in prepared.count_ops():
        raise ValueError("`circuit` must be unitary, but has `reset` after other gates")
    return prepared


def _spread(values: NDArray[np.inexact]) -> NDArray[np.inexact]:
    if np.iscomplexobj(values):
        return _spread(values.real) + 1j * _spread(values.imag)
    return values.std(axis=0, ddof=1)
