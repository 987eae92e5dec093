"""A SpinQ instrument as a Qiskit backend."""

import os
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from qiskit import QuantumCircuit
from qiskit.result.models import ExperimentResultData
from qiskit_aer import AerJob, AerSimulator

from qxor_common.checks import check_choice, check_positive, check_positive_int, invalid
from qxor_common.expressions import evaluate
from qxor_common.progress import Progress
from qxor_nmr import outcomes
from qxor_nmr.device import NMRDevice
from qxor_nmr.outcomes import Binds, Circuits
from qxor_nmr.pulse.sequence import PulseSequence
from qxor_nmr.pulse.sequencer import pulse_sequence, read_circuit
from qxor_nmr.spectra import FreeInductionDecay, listening_times
from qxor_nmr.spinq.contact import Contact
from qxor_nmr.spinq.driver import Driver, ModelName, TaskRunner, choose_model, run_unrecorded
from qxor_nmr.spinq.gates import gate_target
from qxor_nmr.spinq.gemini_lab import GeminiLab
from qxor_nmr.spinq.login import Endpoint, Login
from qxor_nmr.spinq.quasar import QuasarMachine
from qxor_nmr.spinq.tasks import BANDWIDTHS_HZ, MAX_POINTS
from qxor_nmr.target import build_target

if TYPE_CHECKING:
    from qxor_nmr.calibration.result import Calibration

COUNTS_SOURCE = "drawn by a computer from the measured populations, not counted by the instrument"


class SpinQBackend(AerSimulator):
    """A SpinQ Gemini Lab, Gemini Mini or Triangulum on the network. Each circuit is one task.

    It has been checked against the vendor's clients and an emulator, and never on an instrument.
    It simulates nothing: it is an `AerSimulator` because Qiskit Experiments puts a simulator in
    the place of any other backend that is not IBM's.

    Parameters
    ----------
    host : str
        The instrument's name or address. Nothing is contacted until something is run.
    port : int, optional
        By default 8181 for a Lab, 8989 for a Mini and 55444 for a Triangulum.
    model : {"lab", "mini", "triangulum"}, optional
        By default a Gemini Lab, or a Triangulum for three spins on one channel. A Lab returns
        density matrices, and the others only probabilities.
    device : str, path or NMRDevice, optional
        What our compiler believes of it. By default the bundled device for `model`.
    send : {"gates", "pulses"}, default="gates"
        Rx, Ry, Rz and CNOT for the instrument to compile, or pulses from our compiler. Only a Lab
        takes pulses, which delays and raw pulses need.
    account, password : str, optional
        By default SPINQ_ACCOUNT and SPINQ_PASSWORD, or else a made-up name. On a terminal, a
        refused login asks for them.
    timeout : float, default=120
        Seconds of silence after which the instrument is given up. A Lab may be silent for longer
        while our task is in its queue. Connecting and logging in get 10 s at most.
    task_timeout : float, default=3600
        Seconds that one task may take, with its time in the queue.

    Attributes
    ----------
    model : str
    returns_density_matrix : bool
    seconds_per_task : float
        What plans count for each task.
    run_task : callable
        Runs each task of `calibrate` and `first_contact`. A job store puts its own here.

    Raises
    ------
    ValueError
        Before anything is sent, for a circuit that is not native, or a pulse over 20 s, 100% of
        amplitude or 10 kHz of offset.
    InstrumentError
        For no connection, a refused login or task, failed first contact, a stopped task or an
        unusable result. Its `finished` holds the results so far.
    TaskLost
        In mid-task, for a disconnect, silence, `task_timeout`, or a frame that is malformed or over
        8 MiB. Another task's result is passed over.

    Examples
    --------
    >>> from qiskit import QuantumCircuit
    >>> from qxor_nmr.spinq.emulator import Emulator
    >>> flip = QuantumCircuit(2)
    >>> _ = flip.rx(3.1416, 1)
    >>> with Emulator() as emulator:
    ...     result = SpinQBackend("127.0.0.1", emulator.port).run(flip).result()
    >>> int(result.data()["density_matrix"].diagonal().real.argmax())
    2
    """

    def __init__(
        self,
        host: str,
        port: int | None = None,
        *,
        model: ModelName | None = None,
        device: str | os.PathLike[str] | NMRDevice | None = None,
        send: Literal["gates", "pulses"] = "gates",
        account: str | None = None,
        password: str | None = None,
        timeout: float = 120.0,
        task_timeout: float = 3600.0,
    ) -> None:
        if isinstance(host, str) and "@" in host:
            raise ValueError("`host` must hold no login: set SPINQ_ACCOUNT and SPINQ_PASSWORD")
        if not isinstance(host, str) or not host.strip() or host.count(":") == 1:
            raise invalid("host", "the instrument's name or address, without its port", host)
        machine, device = choose_model(model, device)
        is_lab = machine.name == "lab"
        check_choice("send", send, ("gates", "pulses") if is_lab else ("gates",))
        endpoint = Endpoint(
            host,
            check_positive_int("port", machine.port if port is None else port, at_most=65535),
            check_positive("timeout", timeout),
            check_positive("task_timeout", task_timeout),
        )
        settings = endpoint, device, send == "pulses", Login(account, password)
        self._driver: Driver[Any] = GeminiLab(*settings) if is_lab else QuasarMachine(*settings)
        target = build_target(device)
        super().__init__(target=target if send == "pulses" else gate_target(target))
        self.model, self.seconds_per_task = machine.name, machine.seconds_per_task
        self.run_task: TaskRunner = run_unrecorded
        self.returns_density_matrix = self._driver.returns_density_matrix
        query = "?send=pulses" * (send == "pulses") if is_lab else f"?model={machine.name}"
        self.name = f"spinq:{endpoint}{query}"
        self.description = f"SpinQ {machine.title} at {endpoint}"

    @classmethod
    def from_address(cls, address: str, **options: Any) -> "SpinQBackend":
        """The backend for an address.

        Parameters
        ----------
        address : str
            `HOST[:PORT][?model=NAME&send=pulses&device=FILE]`.
        **options
            Arguments of the class, which override those in the address.

        Returns
        -------
        SpinQBackend
        """
        # The address is not repeated in errors, in case it holds a password.
        form = (
            "an instrument must be named as spinq:HOST[:PORT][?model=NAME&send=pulses&device=FILE]"
        )
        try:
            parts = urlsplit(f"//{address}")
            port = parts.port
            settings: dict[str, Any] = dict(parse_qsl(parts.query, strict_parsing=True))
        except ValueError:
            raise ValueError(form) from None
        if "@" in parts.netloc or settings.keys() & {"account", "password"}:
            raise ValueError(f"{form}, with the login in SPINQ_ACCOUNT and SPINQ_PASSWORD")
        if not parts.hostname or parts.path or settings.keys() - {"model", "send", "device"}:
            raise ValueError(form)
        return cls(parts.hostname, port, **settings | options)

    def __repr__(self) -> str:
        return f"<SpinQBackend {self.name}>"

    @property
    def device(self) -> NMRDevice:
        """What our compiler believes of the instrument."""
        return self._driver.device

    @property
    def send(self) -> Literal["gates", "pulses"]:
        """What the instrument is sent."""
        return "pulses" if self._driver.pulses else "gates"

    @property
    def max_circuits(self) -> int:
        """One, so that a caller can keep each result before the next task is sent."""
        return 1

    @property
    def setup_tasks(self) -> int:
        """The tasks of the first-contact check, if the next run has yet to make it."""
        return 0 if self._driver.contact else 2 + self._driver.pulses

    def get_translation_stage_plugin(self) -> str | None:
        return "nmr" if self._driver.pulses else None

    def get_scheduling_stage_plugin(self) -> str | None:
        return "nmr" if self._driver.pulses else None

    def log_in(self) -> None:
        """Try the login now, which spends no time on the instrument."""
        with self._driver.session():
            pass

    def first_contact(self) -> Contact:
        """Learn the instrument's conventions from known states, as a first run does.

        Returns
        -------
        Contact
            The `convention`, and the `fidelities` of the probes under it.
        """
        with self._driver.session() as client:
            return self._driver.make_contact(client, self.run_task, self.seconds_per_task)

    def calibrate(self, progress: Progress | None = None) -> "Calibration":
        """Fit t_pi, T1 and T2 of both spins to a Gemini Lab's Rabi, T1 and T2 tasks.

        Parameters
        ----------
        progress : callable, optional
            Called with the stage, the tasks done and the tasks in all.

        Returns
        -------
        Calibration
        """
        from qxor_nmr.spinq.calibration import calibrate_instrument

        return calibrate_instrument(self._lab("calibrating"), self.run_task, progress)

    def calibration_cost(self) -> str:
        """The tasks and the time that `calibrate` takes, in words.

        Returns
        -------
        str
        """
        from qxor_nmr.spinq.calibration import calibration_cost

        self._lab("calibrating")
        return calibration_cost()

    def free_induction_decay(
        self,
        circuit: QuantumCircuit | PulseSequence,
        spin: int = 0,
        *,
        duration_s: float | None = None,
        bandwidth_hz: float = 10_000,
        initial: Literal["thermal"] | None = None,
    ) -> FreeInductionDecay:
        """What a Gemini Lab's receiver records, in its own units. This takes one acquisition.

        Parameters
        ----------
        circuit, spin, duration_s, initial
            As in `NMRBackend.free_induction_decay`. There can be at most 16,000 points.
        bandwidth_hz : float, default=10000
            Points a second: a multiple of 10,000, up to 100,000.

        Returns
        -------
        FreeInductionDecay
        """
        lab = self._lab("recording a decay")
        check_choice("initial", initial, (None, "thermal"))
        check_choice("bandwidth_hz", bandwidth_hz, BANDWIDTHS_HZ)
        points = len(listening_times(self.device, spin, duration_s, bandwidth_hz))
        if points > MAX_POINTS and duration_s is not None:
            raise invalid("duration_s * bandwidth_hz", f"at most {MAX_POINTS:,} points", points)
        played = circuit.to_circuit() if isinstance(circuit, PulseSequence) else circuit
        sequence, points = pulse_sequence(played, self.device), min(points, MAX_POINTS)
        return lab.listen(sequence, int(spin), points, int(bandwidth_hz), initial is not None)

    def _lab(self, purpose: str) -> GeminiLab:
        if not isinstance(self._driver, GeminiLab):
            raise ValueError(f"{purpose} needs pulses, but the {self.description} takes only gates")
        return self._driver

    def run(
        self, circuits: Circuits, parameter_binds: Binds = None, **run_options: object
    ) -> AerJob:
        """Run native circuits and wait for them. On a Lab, Ctrl-C cancels the task.

        Parameters
        ----------
        circuits, parameter_binds, **run_options
            As in `AerSimulator.run`.

        Returns
        -------
        AerJob
            Each result's data hold "probabilities": of the classical bits, or of all spins if the
            circuit measures nothing. A Lab adds the "density_matrix". Both are in Qiskit's order.
            A circuit with measurements also gets counts, and "counts_source" to say that the
            instrument did not count them.
        """
        outcomes.checked_options(self, run_options)
        bound = [
            circuit.assign_parameters(dict(zip(names, row, strict=True))) if names else circuit
            for circuit, names, values in outcomes.circuit_rows(circuits, parameter_binds)
            for row in values
        ]
        shapes = [read_circuit(circuit, self.device) for circuit in bound]
        tables = [evaluate(arguments, [], [[]]) for _, arguments in shapes]
        for circuit in bound:
            if circuit.num_clbits > outcomes.MAX_CLBITS:
                raise invalid("num_clbits", f"at most {outcomes.MAX_CLBITS}", circuit.num_clbits)
        measured = self._driver.measure(bound)

        samplers, extras = [], []
        # The device's readout error is left out: the real one is in what was measured.
        faultless = self.device.nominal()
        for circuit, (shape, _), table, found in zip(bound, shapes, tables, measured, strict=True):
            state = found if self.returns_density_matrix else np.diag(found)
            chances = outcomes.outcome_probabilities(state[None], shape, table, faultless)
            samplers.append(outcomes.sampling_circuit(circuit, shape, chances[0]))
            if shape.measured:
                chances = outcomes.register_probabilities(chances, shape, circuit.num_clbits)
            matrix = {"density_matrix": state} if self.returns_density_matrix else {}
            extras.append({"probabilities": chances[0], **matrix})
        job = super().run(samplers, **run_options)
        result = job.result()
        for experiment, extra in zip(result.results, extras, strict=True):
            data = experiment.data.to_dict() | extra
            if "counts" in data:
                data["counts_source"] = result.metadata["counts_source"] = COUNTS_SOURCE
            experiment.data = ExperimentResultData(**data)
        result.backend_name = self.name
        return job
