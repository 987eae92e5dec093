"""Ry against Rx: which of the paper's two classifiers suffers less from each of NMR's errors."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from qiskit import transpile
from qiskit.quantum_info import PauliList
from scipy import stats

from qxor_common.checks import check_choice, check_positive_int, invalid
from qxor_common.progress import Progress, as_progress
from qxor_nmr.backend import NMRBackend
from qxor_nmr.device import NMRDevice
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.circuits.query import Query
from qxor_qiskit.execution.executor import Executor
from qxor_qiskit.models.presets import xor_vqc
from qxor_qiskit.studies.published import XOR_INPUTS, XOR_TARGETS

SIZES: Mapping[str, Sequence[float]] = {
    "none": (0,),
    "detuning_hz": (20, 40, 80),
    "drift_hz": (20, 40, 80),
    "pulse_error": (0.01, 0.025, 0.05),
}
# The optimisation level that plays gates as the paper does, and the default one.
LEVELS = {"as written": 0, "compiled": 2}
DRIFT_TIME_S = 10.0
_DRIFT_DRAWS = 4
_READOUT_PAULIS = PauliList(["XI", "YI", "ZI"])


def rotation_axis_study(
    device: NMRDevice | str = "gemini-lab",
    *,
    n_seeds: int = 40,
    sizes: Mapping[str, Sequence[float]] = SIZES,
    progress: Progress | bool = False,
) -> pd.DataFrame:
    """The infidelity of the qubit read, for each error, size, form of pulses and training seed.

    XOR has a continuum of solutions, and each seed finds another, so a ranking from one seed says
    little about the axis. Seed 0 is the paper's. One error at a time replaces the device's own
    value of it: detuning of both spins and pulse error, averaged over both signs, and random
    drift of that standard deviation, averaged over 16 acquisitions. The columns "ry" and
    "rx" are means over the four inputs, against each model's own noiseless state.

    Parameters
    ----------
    device : NMRDevice or str
        The machine to which the errors are added.
    n_seeds : int
        How often each classifier is trained, at least twice.
    sizes : dict
        From "none", "detuning_hz", "drift_hz" or "pulse_error" to the sizes to try.
    progress : bool or callable
        True shows how far it is.
        A function is called with the stage, the cases done and the cases in all.

    Returns
    -------
    DataFrame
        With the columns "error", "size", "pulses", "seed", "ry" and "rx".

    Examples
    --------
    >>> study = rotation_axis_study(n_seeds=2, sizes={"none": [0]})
    >>> study["pulses"].tolist()
    ['as written', 'as written', 'compiled', 'compiled']
    """
    progress = as_progress(progress)
    if check_positive_int("n_seeds", n_seeds) < 2:
        raise invalid("n_seeds", "at least 2", n_seeds)
    for error in sizes:
        check_choice("sizes", error, SIZES)
    if not sizes or any(np.ndim(values) != 1 or not len(values) for values in sizes.values()):
        raise invalid("sizes", "a list of sizes for each of one or more errors", sizes)
    device = NMRDevice.load(device)
    axes = {rotation: _Solutions(rotation, n_seeds, device) for rotation in ("ry", "rx")}
    cells = [(error, size) for error, values in sizes.items() for size in values]
    frames = []
    for done, (error, size) in enumerate(cells, 1):
        backends = list(_with_error(device, error, size))
        for pulses in LEVELS:
            infidelities = {
                rotation: np.mean([axis.infidelity(each, pulses) for each in backends], axis=0)
                for rotation, axis in axes.items()
            }
            cell = {"error": error, "size": float(size), "pulses": pulses, "seed": range(n_seeds)}
            frames.append(pd.DataFrame(cell | infidelities))
        progress("Ry against Rx", done, len(cells))
    return pd.concat(frames, ignore_index=True)


def compare_axes(study: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds, and the 95% interval of the paired difference Ry - Rx (Student's t).

    Parameters
    ----------
    study : DataFrame
        From `rotation_axis_study`.

    Returns
    -------
    DataFrame
        A row for each error, size and form of pulses. `margin` is half the interval, and `winner`
        is "neither" where the interval holds zero.

    Examples
    --------
    >>> import pandas as pd
    >>> case = {"error": "none", "size": 0, "pulses": "compiled"}
    >>> study = pd.DataFrame(case | {"ry": [0.05, 0.06, 0.05], "rx": [0.01, 0.02, 0.02]})
    >>> compare_axes(study)["winner"].tolist()
    ['Rx']
    """
    cells = study.assign(difference=study.ry - study.rx).groupby(
        ["error", "size", "pulses"], sort=False
    )
    table = cells[["ry", "rx", "difference"]].mean()
    table["margin"] = cells.difference.sem() * stats.t.ppf(0.975, cells.size() - 1)
    is_clear = table.difference.abs() > table.margin
    table["winner"] = np.where(is_clear, np.where(table.difference < 0, "Ry", "Rx"), "neither")
    table["difference_at_seed_0"] = cells.difference.first()
    return table.reset_index()


def _with_error(device: NMRDevice, error: str, size: float) -> Iterator[NMRBackend]:
    if error == "drift_hz":
        drifting = device.replace(random_drift_hz=size, random_drift_time_s=DRIFT_TIME_S)
        yield from (NMRBackend(drifting, seed=seed) for seed in range(_DRIFT_DRAWS))
    elif error == "none":
        yield NMRBackend(device, seed=0)
    else:
        key = "amplitude_error" if error == "pulse_error" else error
        yield from (NMRBackend(device.replace_spins(**{key: x}), seed=0) for x in (size, -size))


class _Solutions:
    """The paper's classifier for one axis, trained from each seed."""

    def __init__(self, rotation: str, n_seeds: int, device: NMRDevice) -> None:
        models = [xor_vqc(rotation=rotation, random_state=seed) for seed in range(n_seeds)]
        weights = [model.fit(XOR_INPUTS, XOR_TARGETS).weights_ for model in models]
        query = models[0].query_
        self._parameters = query.inputs + query.weights
        self._rows = np.array([[*bits, *angles] for angles, bits in product(weights, XOR_INPUTS)])
        bloch_query = Query(query.circuit, _READOUT_PAULIS, self._parameters)
        self._ideal = Executor().expectations(bloch_query, self._rows)
        self._circuits = {
            pulses: transpile(
                query.circuit, NMRBackend(device), optimization_level=level, initial_layout=[0, 1]
            )
            for pulses, level in LEVELS.items()
        }

    def infidelity(self, backend: NMRBackend, pulses: str) -> FloatArray:
        """One minus the squared fidelity, for each seed."""
        backend.reset_drift()
        circuit = self._circuits[pulses]
        states = backend.density_matrices(circuit, self._parameters, self._rows)
        paulis = _READOUT_PAULIS.to_matrix(array=True)
        paulis = np.kron(np.eye(states.shape[1] // 4), paulis)
        bloch = np.einsum("nij,pji->np", states, paulis).real
        mixedness = (1 - np.sum(bloch**2, axis=1)) * (1 - np.sum(self._ideal**2, axis=1))
        fidelity = (1 + np.sum(bloch * self._ideal, axis=1) + np.sqrt(mixedness.clip(min=0))) / 2
        return 1 - fidelity.reshape(-1, len(XOR_INPUTS)).mean(axis=1)
