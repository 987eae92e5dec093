"""Open a provider's device by name, with the account that the provider's own client has saved."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from qxor_common.checks import invalid

if TYPE_CHECKING:
    from qiskit.providers import BackendV2


def open_ibm(device: str) -> "BackendV2":
    advice = "the saved IBM account (see QiskitRuntimeService.save_account)"
    with _opening("ibm", device, "ibm_fez", "qiskit_ibm_runtime", advice) as runtime:
        return runtime.QiskitRuntimeService().backend(f"ibm_{device.removeprefix('ibm_')}")


def open_braket(device: str) -> "BackendV2":
    advice = "the saved AWS profile (see `aws configure`)"
    with _opening("braket", device, "Garnet", "qiskit_braket_provider", advice) as braket:
        if device.startswith("arn:"):
            return braket.BraketAwsBackend(device)
        return braket.BraketProvider().get_backend(device)


def open_iqm(device: str) -> "BackendV2":
    advice = "the server in IQM_SERVER_URL and the token in IQM_TOKEN"
    with _opening("iqm", device, "garnet", "iqm.qiskit_iqm", advice) as iqm:
        return iqm.IQMProvider(quantum_computer=device).get_backend()


def open_aqt(device: str) -> "BackendV2":
    advice = "the saved AQT login (see `AQTProvider().cloud().log_in()`)"
    workspace, _, resource = device.rpartition("/")
    with _opening("aqt", device, "ibex", "qiskit_aqt_provider", advice) as aqt:
        offered = {
            (one.id, held.id): one
            for one in aqt.AQTProvider().cloud().fetch_workspaces()
            for held in one.list_backends()
        }
        found = [key for key in offered if key[1] == resource and workspace in ("", key[0])]
        if len(found) != 1:
            # Workspaces are billed apart, so none is picked for the user.
            names = ", ".join(f"aqt:{'/'.join(key)}" for key in found or offered)
            raise ValueError(f"name one of {names}" if names else "the account has no devices")
        return offered[found[0]].get_backend(resource)


def open_ionq(device: str) -> "BackendV2":
    advice = "the key in IONQ_API_KEY"
    with (
        _opening("ionq", device, "forte-1", "qiskit_ionq", advice) as ionq,
        warnings.catch_warnings(),
    ):
        # It is advice on calling `transpile`, which our users do not do.
        warnings.simplefilter("ignore", ionq.exceptions.IonQTranspileLevelWarning)
        provider = ionq.IonQProvider()
        if not provider.credentials["token"]:
            raise ValueError("it is not set")
        name = device if device == "simulator" else f"qpu.{device.removeprefix('qpu.')}"
        backend = provider.get_backend(name)
        # The client takes any name, and assumes 4 qubits wherever the service does not tell it.
        client = backend.client
        reply = client.get_with_retry(client.make_path("backends", name), None, client.api_headers)
        if reply.status_code in (400, 404):
            raise ValueError("IonQ has no device of that name. One is ionq:forte-1")
        reply.raise_for_status()
        if reply.json().get("qubits") != backend.num_qubits:
            raise ValueError("IonQ did not say how many qubits it has")
        return backend


@contextmanager
def _opening(
    kind: str, device: str, example: str, module: str, account: str
) -> Iterator[ModuleType]:
    if not device:
        raise invalid("backend", f"{kind}:NAME, such as {kind}:{example}", kind)
    try:
        package = import_module(module)
    except ModuleNotFoundError as error:
        raise RuntimeError(
            f"{kind}:{device} needs the package {error.name}: "
            f'install it with `pip install "qxor-qiskit[{kind}]"`'
        ) from error
    try:
        yield package
    except Exception as error:
        # Each client has errors of its own for a missing account, device or connection.
        reason = getattr(error, "message", None) or str(error) or type(error).__name__
        raise RuntimeError(f"cannot open {kind}:{device} with {account}: {reason}") from error


PROVIDERS = {
    "ibm": open_ibm,
    "braket": open_braket,
    "iqm": open_iqm,
    "aqt": open_aqt,
    "ionq": open_ionq,
}
