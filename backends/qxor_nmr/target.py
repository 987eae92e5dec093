"""What Qiskit's transpiler is told about a device."""

from itertools import permutations
from typing import cast

import numpy as np
from qiskit.circuit import Delay, Gate, Instruction, Measure, Parameter, QuantumCircuit
from qiskit.circuit.library import CXGate, IGate, RGate, RXGate, RYGate, RZGate, RZZGate
from qiskit.providers import QubitProperties
from qiskit.quantum_info import Operator
from qiskit.transpiler import CouplingMap, InstructionProperties, Target

from qxor_common.expressions import evaluate
from qxor_nmr.control.design import planned_duration_s
from qxor_nmr.device import NMRDevice
from qxor_nmr.gates import DesignedPulse, Detect, IsingGate, Play, TrimmedRGate, TrimmedRZZGate
from qxor_nmr.physics.spins import spin_system
from qxor_nmr.physics.unitaries import propagators
from qxor_nmr.pulse.sequencer import read_circuit, schedule_circuit

_Table = dict[tuple[int, ...], InstructionProperties]


class NMRTarget(Target):
    """A `Target` that carries its device's beliefs to the pulse compiler.

    `detours` gives the middle spin for each pair whose CNOT is quicker through one.
    """

    device: NMRDevice
    coherence_s: list[float]
    detours: dict[tuple[int, ...], int]

    @property
    def operations(self) -> list[Instruction]:
        """All but `r`, which `operation_names` still lists.

        Randomised benchmarking writes its Cliffords in these, and cannot analyse an `r`.
        """
        return [one for one in super().operations if not isinstance(one, RGate)]

    def build_coupling_map(
        self, two_q_gate: str | None = None, filter_idle_qubits: bool = False
    ) -> CouplingMap | None:
        """None on a large molecule, so that our compiler refuses its gates before a router does."""
        if self.device.is_large:
            return None
        return super().build_coupling_map(two_q_gate, filter_idle_qubits)

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "nmr": (self.device, self.coherence_s, self.detours)}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self.device, self.coherence_s, self.detours = cast(tuple, state["nmr"])


def build_target(device: NMRDevice) -> NMRTarget:
    """The native gates, with the duration and error of each as compiled, at a quarter turn.

    Errors count J during pulses, relaxation and the spreads, but no miscalibration, which the
    controller does not know of.
    """
    target = NMRTarget(
        description=f"NMR device {device.name}",
        num_qubits=device.n_spins,
        qubit_properties=[
            QubitProperties(t1=spin.t1_s, t2=spin.t2_s, frequency=spin.larmor_hz)
            for spin in device.spins
        ],
    )
    target.device, target.detours = device.nominal(), {}
    target.coherence_s = [spin.coherence_time_s for spin in device.spins]
    a, b, c, d = map(Parameter, "abcd")
    singles = [(spin,) for spin in range(device.n_spins)]

    pulses: _Table = {spins: _properties(RXGate(np.pi / 2), spins, device) for spins in singles}
    for gate in (RXGate(a), RYGate(a), RGate(a, b), TrimmedRGate(a, b, c, d)):
        target.add_instruction(gate, pulses)
    target.add_instruction(DesignedPulse, name="designed")
    free = {spins: InstructionProperties(duration=0.0, error=0.0) for spins in singles}
    for instruction in (RZGate(a), IGate(), Detect(a)):
        target.add_instruction(instruction, free)
    for instruction in (Delay(a), Play(a, b, c, d)):
        target.add_instruction(instruction, dict.fromkeys(singles))
    target.add_instruction(
        Measure(),
        {
            (index,): InstructionProperties(duration=device.dead_time_s, error=spin.readout_error)
            for index, spin in enumerate(device.spins)
        },
    )
    if not device.couplings or device.is_large:
        return target

    cx: _Table = {}
    rzz: _Table = {}
    for coupling in device.couplings:
        for pair in (coupling.spins, coupling.spins[::-1]):
            cx[pair] = _properties(CXGate(), pair, device)
            rzz[pair] = _properties(RZZGate(np.copysign(np.pi / 2, coupling.j_hz)), pair, device)
    for ends, (middle, duration) in _detours(cx, pulses).items():
        target.detours[ends] = middle
        cx[ends] = rzz[ends] = _with_noise(duration, ends, device)
    target.add_instruction(CXGate(), cx)
    target.add_instruction(RZZGate(a), rzz)
    target.add_instruction(TrimmedRZZGate(a, b, c, d), rzz)
    if len(device.couplings) == 1:
        ising = IsingGate(1, 1, 1, 1)
        ising.params = [a, b, c, d]
        target.add_instruction(ising, rzz)
    return target


def _detours(cx: _Table, pulses: _Table) -> dict[tuple[int, ...], tuple[int, float]]:
    """The middle spin and the duration of each CNOT that is quicker as four on two other bonds."""
    durations = {pair: one.duration for pair, one in cx.items()}
    detours: dict[tuple[int, ...], tuple[int, float]] = {}
    # The second round finds the detours that have a detour as a leg.
    for a, middle, b in 2 * list(permutations(range(len(pulses)), 3)):
        if {(a, b), (a, middle), (middle, b)} <= durations.keys():
            # Between the two CNOTs on the far spin, its turns cancel.
            duration = 2 * (durations[a, middle] + durations[middle, b] - pulses[b,].duration)
            if duration < durations[a, b]:
                durations[a, b], detours[a, b] = duration, (middle, duration)
    return detours


def _properties(gate: Gate, spins: tuple[int, ...], device: NMRDevice) -> InstructionProperties:
    """The duration and error of a gate on its own bond, or as a hard pulse on a large molecule."""
    if device.is_large:
        return InstructionProperties(device.spins[spins[0]].t_pi_s / 2)
    if device.shares_channels:
        # Designed pulses are all but exact, so what they lose is the time that they take.
        if gate.name != "cx":
            return _with_noise(planned_duration_s(gate, list(spins), device), spins, device)
        coupling = RZZGate(np.copysign(np.pi / 2, device.j_hz(*spins)))
        turn = planned_duration_s(RXGate(np.pi / 2), [spins[1]], device)
        duration = planned_duration_s(coupling, list(spins), device) + 2 * turn
        return _with_noise(duration, spins, device)
    circuit = QuantumCircuit(device.n_spins)
    circuit.append(gate, spins)
    shape, arguments = read_circuit(circuit, device)
    segments = schedule_circuit(shape, evaluate(arguments, [], [[]]), device).segments()
    played = propagators(spin_system(device.nominal()), segments)[0]
    fidelity = abs(np.vdot(Operator(circuit).data, played) / len(played)) ** 2
    system = spin_system(device)
    for spin in spins:
        turns = system.nutation_hz[spin] * (segments.amplitude[spin] * segments.width_s).sum()
        fidelity *= (1 + np.exp(-2 * (np.pi * turns * system.amplitude_spread[spin]) ** 2)) / 2
    return _with_noise(float(segments.width_s.sum()), spins, device, fidelity)


def _with_noise(
    duration: float, spins: tuple[int, ...], device: NMRDevice, fidelity: float = 1.0
) -> InstructionProperties:
    """The average infidelity of a process `fidelity` and of this much decay, to leading order."""
    system = spin_system(device)
    for spin in spins:
        spread = 2 * np.pi * system.detuning_spread_hz[spin] * duration
        transverse = np.exp(-duration / system.t2_s[spin] - spread**2 / 2)
        fidelity *= (1 + 2 * transverse + np.exp(-duration * system.down_rate[spin])) / 4
    size = 2 ** len(spins)
    return InstructionProperties(duration, max(0.0, float(1 - fidelity) * size / (size + 1)))
