"""The controller: checks a native circuit, and turns it into pulses by what it believes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import pi
from qiskit import QuantumCircuit
from qiskit.circuit import CircuitInstruction
from qiskit.circuit.parameterexpression import ParameterValueType
from qiskit.utils import apply_prefix

from qxor_common.checks import invalid
from qxor_common.expressions import evaluate
from qxor_nmr.device import NMRDevice
from qxor_nmr.pulse.schedule import Schedule
from qxor_nmr.pulse.sequence import PulseSequence

Rows = np.ndarray | float

_NATIVE = (
    *("rx", "ry", "r", "rz", "cx", "rzz", "ising", "r_trim", "designed", "rzz_trim"),
    *("play", "delay", "barrier", "id", "detect", "measure"),
)
# Keeps an angle that rounding left just below a half turn from taking the long way.
_ROUNDING = 1e-12
# When bystander spins are flipped, as fractions of a J delay. The signs that these patterns give
# to Z, and their products in pairs, average to zero.
_FLIP_PATTERNS = (
    np.array([2, 6]) / 8,
    np.array([1, 3, 5, 7]) / 8,
    np.array([1, 2, 3, 5, 6, 7]) / 8,
)


class Operation(NamedTuple):
    name: str
    spins: tuple[int, ...]
    arguments: range
    slices: tuple[tuple[float, ...], ...] = ()  # only for a `DesignedPulse`


@dataclass(frozen=True)
class CircuitShape:
    """What circuits that differ only in their numbers have in common."""

    operations: tuple[Operation, ...]
    measured: tuple[tuple[int, int], ...]  # (spin, clbit)


def read_circuit(
    circuit: QuantumCircuit, device: NMRDevice
) -> tuple[CircuitShape, list[ParameterValueType]]:
    """The circuit's shape, and the arguments that its operations index. Refuses the unplayable."""
    if not isinstance(circuit, QuantumCircuit):
        raise invalid("circuit", "a QuantumCircuit", circuit)
    device.check_width(circuit.num_qubits)
    spin_of = {qubit: index for index, qubit in enumerate(circuit.qubits)}
    operations = []
    arguments: list[ParameterValueType] = []
    spin_in_clbit = {}
    being_read: set[int] = set()
    for instruction in circuit.data:
        name, spins = instruction.name, tuple(spin_of[qubit] for qubit in instruction.qubits)
        _check_native(instruction, spins, device)
        if name not in ("measure", "barrier", "delay") and not being_read.isdisjoint(spins):
            raise ValueError(
                f"`{name}` acts on qubit {min(being_read.intersection(spins))} after its "
                "measurement, but an NMR machine reads its spins once, at the end"
            )
        if name == "delay" and spins[0] in being_read:
            continue  # padding by a scheduler, which must not put off the readout
        if name in ("measure", "detect"):
            being_read.update(spins)
        if name == "measure":
            spin_in_clbit[circuit.find_bit(instruction.clbits[0]).index] = spins[0]
            continue
        first = len(arguments)
        slices: tuple[tuple[float, ...], ...] = ()
        if name == "designed":
            slices = tuple(map(tuple, instruction.params[2].tolist()))
            arguments += instruction.params[3].tolist()
        else:
            arguments += [_seconds(instruction)] if name == "delay" else instruction.params
        operations.append(Operation(name, spins, range(first, len(arguments)), slices))
    measured = tuple((spin, clbit) for clbit, spin in sorted(spin_in_clbit.items()))
    return CircuitShape(tuple(operations), measured), arguments


def pulse_sequence(circuit: QuantumCircuit, device: NMRDevice) -> PulseSequence:
    """What `device` would play for a native circuit with no free parameters."""
    shape, arguments = read_circuit(circuit, device)
    return schedule_circuit(shape, evaluate(arguments, [], [[]]), device).sequence()


def schedule_circuit(shape: CircuitShape, arguments: np.ndarray, device: NMRDevice) -> Schedule:
    """Place each operation as early as its spins allow, for every row of `arguments`."""
    if not np.isfinite(arguments).all():
        raise ValueError("gate arguments must be finite, but include NaN or infinity")
    sequencer = _Sequencer(device, len(arguments))
    for name, spins, columns, slices in shape.operations:
        if name == "barrier":
            sequencer.schedule.align(spins)
        elif name == "designed":
            sequencer.designed(slices, arguments[:, columns].T)
        elif name not in ("id", "detect"):
            getattr(sequencer, name)(*spins, *(arguments[:, column] for column in columns))
    return sequencer.schedule


def _check_native(
    instruction: CircuitInstruction, spins: tuple[int, ...], device: NMRDevice
) -> None:
    name = instruction.name
    if name == "reset" or instruction.is_control_flow():
        raise ValueError(
            f"`{name}` cannot run on an NMR machine, which prepares and reads a whole ensemble "
            "once for each circuit"
        )
    if name not in _NATIVE:
        raise ValueError(
            f"`{name}` is not native to device {device.name!r}: "
            "call transpile(circuit, backend) first"
        )
    if name != "barrier" and len(spins) == 2:
        device.check_small(f"`{name}`")
    if name == "designed":
        _, own, _, frames = instruction.params
        if (tuple(own), len(frames)) != (spins, device.n_spins):
            raise ValueError(
                f"pulses designed for spins {own.tolist()} of {len(frames)} cannot act on "
                f"{list(spins)} of device {device.name!r}: transpile the original circuit for it"
            )
    elif name != "barrier" and len(spins) == 2 and not device.j_hz(*spins):
        raise ValueError(
            f"`{name}` needs a J coupling between spins {spins[0]} and {spins[1]}, "
            f"but device {device.name!r} has none"
        )
    if name == "ising" and len(device.couplings) > 1:
        raise ValueError(
            f"`ising` is one pulse only where no other coupling acts, but device {device.name!r} "
            "has others: call transpile(circuit, backend) first"
        )


def _seconds(delay: CircuitInstruction) -> ParameterValueType:
    unit = delay.operation.unit
    if unit in ("dt", "expr"):
        raise invalid("unit", "a unit of time such as 's' or 'us' for a delay on NMR", unit)
    return delay.params[0] * apply_prefix(1.0, unit)


class _Sequencer:
    """One method for each native gate, which takes its spins and then its arguments."""

    def __init__(self, device: NMRDevice, n_rows: int) -> None:
        self.device = device
        self.schedule = Schedule(device.n_spins, n_rows)

    def r(self, spin: int, theta: Rows, phi: Rows) -> None:
        width = np.abs(theta) / pi * self.device.spins[spin].t_pi_s
        self.schedule.play(spin, width, phase_rad=phi + pi * (theta < 0))

    def rx(self, spin: int, theta: Rows) -> None:
        self.r(spin, theta, 0.0)

    def ry(self, spin: int, theta: Rows) -> None:
        self.r(spin, theta, pi / 2)

    def rz(self, spin: int, theta: Rows) -> None:
        self.schedule.turn(spin, theta)

    def r_trim(self, spin: int, theta: Rows, phi: Rows, theta_trim: Rows, phi_trim: Rows) -> None:
        self.r(spin, _short_way(theta) + theta_trim, phi + phi_trim)

    def designed(self, slices: Sequence[Sequence[float]], frames: np.ndarray) -> None:
        self.schedule.align(range(len(frames)))
        for spin, *pulse in slices:
            self.schedule.play(int(spin), *pulse)
        self.schedule.align(range(len(frames)))
        for spin, angle in enumerate(frames):
            self.rz(spin, angle)

    def delay(self, spin: int, duration: Rows) -> None:
        _check_range("duration", duration, np.inf, "zero or more")
        self.schedule.wait(spin, duration)

    def play(self, spin: int, width: Rows, amplitude: Rows, phase: Rows, offset: Rows) -> None:
        _check_range("width_s", width, np.inf, "zero or more")
        _check_range("amplitude", amplitude, 1, "from 0 to 1")
        self.schedule.play(spin, width, amplitude, phase, offset)

    def cx(self, control: int, target: int) -> None:
        sign = np.sign(self.device.j_hz(control, target))
        self.schedule.align((control, target))
        self.ry(target, -pi / 2)
        self._couple(control, target, pi / 2)
        self.rz(control, -sign * pi / 2)
        self.rz(target, -sign * pi / 2)
        self.ry(target, pi / 2)
        self.schedule.align((control, target))

    def rzz(self, a: int, b: int, theta: Rows) -> None:
        self._couple(a, b, theta * np.sign(self.device.j_hz(a, b)) % (2 * pi))

    def rzz_trim(
        self, a: int, b: int, theta: Rows, delay_trim: Rows, a_trim: Rows, b_trim: Rows
    ) -> None:
        j = self.device.j_hz(a, b)
        # Each half turn of ZZ is a free z rotation of both spins. J only runs forwards: for an
        # angle just short of a half turn, it is quicker to flip a spin and run back from there.
        half_turns, forwards = np.divmod(theta * np.sign(j) + _ROUNDING, pi)
        forwards = forwards - _ROUNDING
        flips = 2 * self.device.spins[a].t_pi_s * pi * abs(j)
        backwards = pi - forwards + flips < forwards - _ROUNDING
        self.rx(a, pi * backwards)
        self._couple(a, b, np.maximum(np.where(backwards, pi - forwards, forwards) + delay_trim, 0))
        self.rx(a, -pi * backwards)
        self.rz(a, pi * (half_turns + backwards) + a_trim)
        self.rz(b, pi * (half_turns + backwards) + b_trim)

    def ising(self, a: int, b: int, coupling: Rows, hx: Rows, hz: Rows, time: Rows) -> None:
        j = self.device.j_hz(a, b)
        width = np.abs(2 * coupling * time / (pi * j))
        t_pi = max(self.device.spins[spin].t_pi_s for spin in (a, b))
        if np.any((np.abs(2 * hx * time) / pi * t_pi > width) | ((width == 0) & (hz * time != 0))):
            raise ValueError(
                f"the coupling of an `ising` gate is too weak against its fields to be one pulse "
                f"on device {self.device.name!r}: `coupling` must be non-zero and at least "
                f"{abs(j) * t_pi:.3g} times `hx`"
            )
        rate = time / (pi * np.where(width > 0, width, 1))  # Hz per unit of field
        # A flipped spin sees the opposite sign of J, and of its own z field.
        flipped = coupling * time * j < 0
        self.rx(a, pi * flipped)
        self.schedule.align((a, b))
        for spin, z_field in ((a, np.where(flipped, -hz, hz)), (b, hz)):
            amplitude = np.abs(hx * rate) * 2 * self.device.spins[spin].t_pi_s
            self.schedule.play(spin, width, amplitude, pi * (hx * time < 0), -z_field * rate)
            self.rz(spin, 2 * z_field * time)  # stay in the frame of the shifted RF
        self.rx(a, -pi * flipped)

    def _couple(self, a: int, b: int, angle: Rows) -> None:
        """Wait while J turns ZZ by `angle`, and refocus every other coupling meanwhile."""
        j = abs(self.device.j_hz(a, b))
        duration = angle / (pi * j)
        patterns = _bystander_patterns(self.device, a, b)
        shortest = max(
            (self.device.spins[spin].t_pi_s / np.diff(at).min() for spin, at in patterns.items()),
            default=0.0,
        )
        # Where the flips would not fit, wait for extra half turns and undo those in the frames.
        extra = np.where(duration > 0, np.ceil(np.maximum(shortest - duration, 0) * j), 0)
        duration = duration + extra / j
        self.schedule.align((a, b, *patterns))
        for spin in (a, b):
            self.schedule.wait(spin, duration)
            self.rz(spin, pi * extra)
        for spin, fractions in patterns.items():
            width = self.device.spins[spin].t_pi_s * (duration > 0)
            for index, gap in enumerate(np.diff(fractions, prepend=0)):
                pause = gap * duration - (width if index else width / 2)
                self.schedule.wait(spin, np.maximum(pause, 0))
                self.schedule.play(spin, width, phase_rad=pi * index)
        self.schedule.align((a, b, *patterns))


def _short_way(theta: Rows) -> Rows:
    return theta - 2 * pi * np.round(theta / (2 * pi))


def _bystander_patterns(device: NMRDevice, a: int, b: int) -> dict[int, np.ndarray]:
    """A flip pattern for each other coupled spin, different from those of its partners."""
    others = sorted({spin for coupling in device.couplings for spin in coupling.spins} - {a, b})
    chosen: dict[int, int] = {}
    for spin in others:
        taken = {index for partner, index in chosen.items() if device.j_hz(spin, partner)}
        chosen[spin] = min(set(range(len(_FLIP_PATTERNS))) - taken)
    return {spin: _FLIP_PATTERNS[index] for spin, index in chosen.items()}


def _check_range(name: str, values: Rows, upper: float, requirement: str) -> None:
    outside = np.extract((values < 0) | (values > upper), values)
    if outside.size:
        raise invalid(name, requirement, float(outside[0]))
