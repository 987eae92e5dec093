"""Passes that mind the molecule's limits: its weak bonds, its size and its coherence."""

import warnings

from numpy import isclose, pi
from qiskit import QuantumCircuit
from qiskit.converters import circuit_to_dag
from qiskit.dagcircuit import DAGCircuit, DAGOpNode
from qiskit.transpiler import AnalysisPass

from qxor_nmr.compiler.passes import DevicePass
from qxor_nmr.target import NMRTarget


class RefuseLargeGates(DevicePass):
    """Say why a large molecule has no gate on two spins, which Qiskit's translator cannot."""

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        for node in dag.gate_nodes():
            if len(node.qargs) > 1:
                self._device.check_small(f"`{node.name}`")
        return dag


class TakeDetours(DevicePass):
    """Play a gate on a weak bond through a third spin, where the target says that is quicker.

    Qiskit's router takes any bond for as good as another. Unlike its swaps, a detour leaves each
    qubit on its spin, and it is right whatever the state of the third.
    """

    def __init__(self, target: NMRTarget) -> None:
        super().__init__(target.device)
        self._target = target

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        if not self._target.detours:
            return dag
        routed = QuantumCircuit(dag.qubits, dag.clbits)
        for node in dag.topological_op_nodes():
            spins = [dag.find_bit(qubit).index for qubit in node.qargs]
            if node.name == "cx" and tuple(spins) in self._target.detours:
                self._cx(routed, *spins)
            elif node.name == "rzz" and tuple(spins) in self._target.detours:
                self._rzz(routed, node, *spins)
            else:
                routed.append(node.op, node.qargs, node.cargs, copy=False)
        compiled = dag.copy_empty_like()
        compiled.compose(circuit_to_dag(routed))
        return compiled

    def _cx(self, circuit: QuantumCircuit, control: int, target: int) -> None:
        if (middle := self._target.detours.get((control, target))) is None:
            circuit.cx(control, target)
            return
        for _ in range(2):
            self._cx(circuit, middle, target)
            self._cx(circuit, control, middle)

    def _rzz(self, circuit: QuantumCircuit, node: DAGOpNode, a: int, b: int) -> None:
        theta, detour_s = node.params[0], self._target["cx"][a, b].duration
        # How much of a quarter turn it is, apart from half turns. A free angle may be all of one.
        share = 1.0 if node.is_parameterized() else 1 - abs(float(theta) % pi / (pi / 2) - 1)
        if isclose(share, 1, rtol=0, atol=1e-12) and not node.is_parameterized():
            # exp(-i theta ZZ / 2) is then a CZ between frame changes.
            circuit.ry(pi / 2, b)
            self._cx(circuit, a, b)
            circuit.ry(-pi / 2, b)
            circuit.rz(theta, [a, b])
            circuit.global_phase += float(theta) / 2
        elif share / abs(2 * self._device.j_hz(a, b)) <= 2 * detour_s:
            circuit.rzz(theta, a, b)
        else:
            self._cx(circuit, a, b)
            circuit.rz(theta, b)
            self._cx(circuit, a, b)


class WarnOfDecay(AnalysisPass):
    """Warn if the gates outlast T2 of a spin that they act on. Delays are taken to be meant."""

    def __init__(self, target: NMRTarget) -> None:
        super().__init__()
        self._target = target

    def run(self, dag: DAGCircuit) -> None:
        clocks, used = [0.0] * dag.num_qubits(), set[int]()
        for node in dag.topological_op_nodes():
            spins = tuple(dag.find_bit(qubit).index for qubit in node.qargs)
            if duration := self._duration_s(node, spins):
                used.update(spins)
                # Nothing else is played during a designed pulse.
                busy = range(len(clocks)) if node.name == "designed" else spins
                end = max(clocks[spin] for spin in busy) + duration
                for spin in busy:
                    clocks[spin] = end
        lives = self._target.coherence_s
        if used and max(clocks) > lives[spin := min(used, key=lives.__getitem__)]:
            warnings.warn(
                f"this circuit's gates take about {max(clocks):.2g} s, but spin {spin} of device "
                f"{self._target.device.name!r} has a T2 of {lives[spin]:.2g} s, so little of its "
                "result will be left",
                stacklevel=1,
            )

    def _duration_s(self, node: DAGOpNode, spins: tuple[int, ...]) -> float:
        device = self._target.device
        if node.name == "designed":
            slices = node.params[2]
            return slices[slices[:, 0] == spins[0], 1].sum()
        if node.name not in ("rx", "ry", "r", "r_trim", "cx", "rzz", "rzz_trim"):
            return 0.0
        is_known = node.params and not node.is_parameterized()
        half_turns = abs(float(node.params[0])) / pi if is_known else 0.5
        if len(spins) == 1:
            return half_turns * device.spins[spins[0]].t_pi_s
        return half_turns / abs(device.j_hz(*spins))
