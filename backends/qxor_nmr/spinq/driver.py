"""The SpinQ machines, and what driving any of them involves: a login, first contact and tasks."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
from qiskit import QuantumCircuit

from qxor_common.checks import check_choice, invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.instrument import InstrumentError
from qxor_nmr.spinq.contact import Contact, Convention, Measure
from qxor_nmr.spinq.login import Endpoint, Login
from qxor_nmr.spinq.tasks import ACQUISITIONS_PER_MATRIX, RECOVERY_S

ModelName = Literal["lab", "mini", "triangulum"]
Session = TypeVar("Session")
# Gets a task's content as text, its seconds and a function that runs it. Returns its result.
TaskRunner = Callable[[str, float, Callable[[], np.ndarray]], np.ndarray]


def run_unrecorded(task: str, seconds: float, measure: Callable[[], np.ndarray]) -> np.ndarray:
    return measure()


class MachineModel(NamedTuple):
    name: ModelName
    title: str
    n_spins: int
    port: int
    device: str
    seconds_per_task: float


_LAB_SECONDS = ACQUISITIONS_PER_MATRIX * RECOVERY_S
MODELS = {
    model.name: model
    for model in (
        MachineModel("lab", "Gemini Lab", 2, 8181, "gemini-lab", _LAB_SECONDS),
        # No time is published for the Mini. The Triangulum's public log shows 106 to 122 s.
        MachineModel("mini", "Gemini Mini", 2, 8989, "gemini", _LAB_SECONDS),
        MachineModel("triangulum", "Triangulum", 3, 55444, "triangulum", 114.0),
    )
}


def choose_model(
    name: ModelName | None, device: str | os.PathLike[str] | NMRDevice | None
) -> tuple[MachineModel, NMRDevice]:
    """The model and its device. If only one is given, it decides the other."""
    check_choice("model", name, (None, *MODELS))
    loaded = NMRDevice.load(MODELS[name or "lab"].device if device is None else device)
    model = MODELS[name or ("triangulum" if loaded.channels == [[0, 1, 2]] else "lab")]
    if loaded.n_spins != model.n_spins:
        count = {2: "two", 3: "three"}[model.n_spins]
        raise invalid("device", f"a {count}-spin device, as the {model.title} is", loaded.name)
    return model, loaded


@dataclass(eq=False)
class Driver(ABC, Generic[Session]):
    """One instrument, shared by a backend's copies. A pickle keeps no login or first contact."""

    returns_density_matrix: ClassVar[bool]

    endpoint: Endpoint
    device: NMRDevice
    pulses: bool
    login: Login = field(repr=False)
    contact: Contact | None = None

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self, contact=None))

    @abstractmethod
    def session(self) -> AbstractContextManager[Session]:
        """A logged-in client."""

    @abstractmethod
    def prepare(
        self, circuit: QuantumCircuit, convention: Convention
    ) -> Callable[[Session], np.ndarray]:
        """Check a bound native circuit. Returns a function that runs it, in Qiskit's bit order."""

    @abstractmethod
    def probe(self, measure: Measure) -> Contact:
        """Measure known states, to learn the convention."""

    def make_contact(
        self, client: Session, run_task: TaskRunner = run_unrecorded, seconds: float = 0.0
    ) -> Contact:
        def measure(circuit: QuantumCircuit, assumed: Convention) -> np.ndarray:
            gates = [(gate.name, [*map(float, gate.params)]) for gate in circuit.data]
            task = repr((gates, assumed, self.device.nominal().model_dump_json()))
            return run_task(task, seconds, partial(self.prepare(circuit, assumed), client))

        self.contact = None
        self.contact = self.probe(measure)
        return self.contact

    def measure(self, circuits: Sequence[QuantumCircuit]) -> list[np.ndarray]:
        """One task for each bound native circuit. None is sent unless all are within limits."""
        for circuit in circuits:
            self.prepare(circuit, self.contact.convention if self.contact else Convention())
        results: list[np.ndarray] = []
        try:
            with self.session() as client:
                convention = (self.contact or self.make_contact(client)).convention
                for run in [self.prepare(circuit, convention) for circuit in circuits]:
                    results.append(run(client))
        except InstrumentError as error:
            error.finished = results
            raise
        return results
