"""Backends by name. Each provider is imported only when it is named."""

import difflib
import os
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from qxor_common.checks import check_positive, check_positive_int, invalid
from qxor_qiskit._typing import BackendLike, FilePath
from qxor_qiskit.execution.device import APPROXIMATION, is_a
from qxor_qiskit.execution.services import accounts

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

    from qxor_qiskit.execution.records.measurements import Measurements

_RECORDS = "qxor_qiskit.execution.records.measurements"


class NameFamily(NamedTuple):
    """A family of names: what it looks like, what it is, and how the part after `:` is read."""

    pattern: str
    description: str
    make: Callable[[str], "BackendV2 | None"]


def get_backend(name: str) -> "BackendV2 | None":
    """The backend called `name`, such as "aer", "nmr:gemini-lab" or "fake:torino".

    Parameters
    ----------
    name : str
        `qxor backends` lists the names.

    Returns
    -------
    BackendV2 or None
        "exact" gives None, which stands for the exact engine. A file's name that ends in .qxm
        gives its `Measurements`.

    Examples
    --------
    >>> get_backend("fake:manila").num_qubits
    5
    """
    if name.lower().endswith(".qxm"):
        return _record(name)
    kind, _, detail = name.strip().partition(":")
    if kind.lower() not in KINDS:
        raise invalid("backend", "one of " + ", ".join(k.pattern for k in KINDS.values()), name)
    return KINDS[kind.lower()].make(detail)


def record_in(backend: BackendLike) -> "Measurements | None":
    """The record that `backend` is, or whose file it names."""
    if isinstance(backend, os.PathLike) or (
        isinstance(backend, str) and backend.lower().endswith(".qxm")
    ):
        return _record(os.fspath(backend))
    return cast("Measurements", backend) if is_a(backend, f"{_RECORDS}:Measurements") else None


def rehearsal(
    backend: BackendLike,
    *,
    noise_scale: float = 1.0,
    measured: "Measurements | FilePath | None" = None,
    tolerance: float = 1e-3,
) -> "BackendV2":
    """A fast simulation of a device under its noise, to pass as `backend=`.

    Circuits are compiled as for the device itself, and nothing is submitted to it. Without shots
    there is no sampling noise. A live device is taken with the calibration that it has now.

    Parameters
    ----------
    backend : BackendV2, V2 sampler, IBM Batch or Session, or str
        A device that states its errors, an `AerSimulator` with a noise model, or a name for
        `get_backend`. For an NMR machine the result is its pulse-level model.
    noise_scale : float, default=1.0
        A factor on every gate error, readout error and rate of decay. Real devices are noisier
        than they state, so try from 1 to 3.
    measured : Measurements or path, optional
        A record of this device. One factor on its gate errors and decay is fitted to that, and
        each qubit's readout and its precession while it waits. `noise_scale` applies afterwards.
    tolerance : float, default=0.001
        The most by which an expectation value may be off. Small and shallow circuits are exact.
        Where it cannot be kept, a warning says by how much values may be off.

    Returns
    -------
    BackendV2
        It runs on this machine, and holds no credentials. With `measured`, its attribute
        `learned` has the fit, and its error on held-out circuits beside that of the stated noise.

    Examples
    --------
    >>> from qxor_qiskit import QELMFeatures
    >>> features = QELMFeatures(2, backend=rehearsal("fake:manila"))
    >>> features.fit_transform([[0.0], [1.0]]).shape
    (2, 6)
    """
    from qxor_qiskit.execution.registry import choose_adapter
    from qxor_qiskit.execution.simulators.rehearsal import rehearse

    if not 1e-6 <= check_positive("tolerance", tolerance) <= 0.1:
        raise invalid("tolerance", "from 1e-6 to 0.1", tolerance)
    if not 1e-3 <= check_positive("noise_scale", noise_scale) <= 1e3:
        raise invalid("noise_scale", "from 0.001 to 1,000", noise_scale)
    if (record := record_in(measured)) is None and measured is not None:
        raise invalid(
            "measured", "Measurements, or the name of a .qxm file", type(measured).__name__
        )
    device = get_backend(backend) if isinstance(backend, str) else backend
    if device is None or record_in(device) or is_a(device, APPROXIMATION):
        raise invalid("backend", "a device with noise to rehearse", backend)
    calls = record.calls if record else None
    return rehearse(choose_adapter(device, False), tolerance, float(noise_scale), calls)


def device_graph(backend: BackendLike, n_qubits: int) -> list[tuple[int, int]]:
    """The couplers of a good part of a device, to pass as `reservoir`. It then takes no swaps.

    Parameters
    ----------
    backend : BackendV2 or str
        A device with a coupling map. Broken couplers are left out.
    n_qubits : int
        How many connected qubits to take, from 2.

    Returns
    -------
    list of pairs
        Of qubits that are numbered from 0.

    Examples
    --------
    >>> device_graph("fake:manila", 3)
    [(0, 1), (1, 2)]
    """
    from qxor_qiskit.execution.registry import choose_adapter
    from qxor_qiskit.execution.transpilation.shapes import best_part

    device = get_backend(backend) if isinstance(backend, str) else backend
    is_device = not (device is None or record_in(device) or is_a(device, APPROXIMATION))
    target = choose_adapter(device, True).device.target if is_device else None
    if target is None or target.build_coupling_map() is None:
        raise invalid("backend", "a device with a coupling map", backend)
    if check_positive_int("n_qubits", n_qubits) < 2:
        raise invalid("n_qubits", "at least 2", n_qubits)
    return best_part(target, int(n_qubits))


def fake_backends() -> dict[str, type]:
    """The snapshots of IBM devices that the runtime ships, by short name."""
    from qiskit_ibm_runtime import fake_provider

    return {
        name.removeprefix("fake_"): value
        for value in vars(fake_provider).values()
        if isinstance(value, type) and (name := getattr(value, "backend_name", None))
    }


def _exact(detail: str) -> None:
    if detail:
        raise invalid("backend", "'exact' with nothing after it", f"exact:{detail}")


def _approximate(window: str) -> "BackendV2":
    from qxor_qiskit.execution.ideal.approximate import Approximation

    if window and not window.isdecimal():
        raise invalid("N in approximate:N", "a number of qubits", window)
    return Approximation(int(window)) if window else Approximation()


def _aer(method: str) -> "BackendV2":
    from qiskit_aer import AerSimulator

    methods = ("automatic", "statevector", "density_matrix", "matrix_product_state")
    if method and method not in methods:
        raise invalid("backend", f"aer:METHOD with one of {', '.join(methods)}", f"aer:{method}")
    return AerSimulator(method=method or "automatic")


def _nmr(device: str) -> "BackendV2":
    from qxor_nmr.backend import NMRBackend

    return NMRBackend(device) if device else NMRBackend()


def _fake(detail: str) -> "BackendV2":
    from qxor_qiskit.execution.services.offline import DEVICES

    device, _, width = detail.lower().partition(":")
    if device == "all-to-all":
        from qxor_qiskit.execution.simulators.rehearsal import all_to_all_device

        count = int(width) if width.isdecimal() else width or 12
        return all_to_all_device(check_positive_int("N in fake:all-to-all:N", count, at_most=30))
    devices: dict[str, Callable[[], BackendV2]] = {**DEVICES}
    # Listing IBM's snapshots takes a slow import.
    if device not in devices:
        devices |= fake_backends()
    if detail.lower() not in devices:
        close = difflib.get_close_matches(device, [*devices, "all-to-all"])
        hint = f"did you mean fake:{close[0]}?" if close else "`qxor backends --all` lists them"
        raise ValueError(f"there is no fake device called {detail!r}: {hint}")
    return devices[device]()


def _spinq(address: str) -> "BackendV2":
    from qxor_nmr.spinq.backend import SpinQBackend

    return SpinQBackend.from_address(address)


def _record(path: str) -> "Measurements":
    from qxor_qiskit.execution.records.measurements import load_measurements

    return load_measurements(path)


def _python(reference: str) -> "BackendV2":
    if ":" not in reference:
        raise invalid("backend", "python:MODULE:NAME", f"python:{reference}")
    try:
        found = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot load the backend python:{reference}: {error}") from error
    try:
        backend = found() if callable(found) else found
    except TypeError as error:
        raise ValueError(f"python:{reference} must work without arguments: {error}") from error
    if backend is None:
        raise ValueError(f"python:{reference} must give a backend, but gave None")
    return backend


KINDS = {
    "exact": NameFamily("exact", "The exact engine", _exact),
    "approximate": NameFamily(
        "approximate[:N]", "Wide, deep chains and rings, in windows of 7 or N qubits", _approximate
    ),
    "aer": NameFamily(
        "aer[:METHOD]", "Aer, ideal; aer:matrix_product_state for wide circuits", _aer
    ),
    "nmr": NameFamily("nmr[:DEVICE]", "The NMR model, from a bundled name or a .toml file", _nmr),
    "fake": NameFamily("fake:DEVICE", "A device's gates, coupling and noise, simulated", _fake),
    "rehearse": NameFamily(
        "rehearse:NAME", "Any of these devices, simulated with its noise", rehearsal
    ),
    "ibm": NameFamily("ibm:NAME", "IBM hardware, with the saved account", accounts.open_ibm),
    "braket": NameFamily(
        "braket:NAME", "Amazon Braket, with the AWS profile", accounts.open_braket
    ),
    "iqm": NameFamily("iqm:NAME", "IQM, with IQM_SERVER_URL and IQM_TOKEN", accounts.open_iqm),
    "aqt": NameFamily("aqt:[WORKSPACE/]NAME", "AQT, with the saved login", accounts.open_aqt),
    "ionq": NameFamily("ionq:NAME", "IonQ, with IONQ_API_KEY", accounts.open_ionq),
    "spinq": NameFamily(
        "spinq:HOST[:PORT]", "A SpinQ Gemini Lab; add ?model=mini or triangulum", _spinq
    ),
    "record": NameFamily("FILE.qxm", "Measurements that were kept. Submits nothing", _record),
    "python": NameFamily(
        "python:MODULE:NAME", "Any backend, or a function that returns one", _python
    ),
}
