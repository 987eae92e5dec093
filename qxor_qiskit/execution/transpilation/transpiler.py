"""From a logical circuit to one that a backend can run."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import rustworkx as rx
from qiskit.circuit import Parameter, QuantumCircuit
from qiskit.dagcircuit import DAGCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import (
    CouplingMap,
    PassManager,
    TranspilerError,
    generate_preset_pass_manager,
)
from qiskit.transpiler.basepasses import BasePass
from qiskit.transpiler.passes import Optimize1qGatesDecomposition

from qxor_common.checks import invalid
from qxor_qiskit.circuits.bit_strings import Readable
from qxor_qiskit.exceptions import BackendTooSmall
from qxor_qiskit.execution.compiled_circuit import CompiledCircuit
from qxor_qiskit.execution.device import (
    NO_SUPPRESSION,
    Device,
    Suppression,
    bounded_gates,
    is_fully_connected,
)
from qxor_qiskit.execution.options import ExecutionOptions
from qxor_qiskit.execution.transpilation.placement import ReturningSwap, has_detours, place_chains
from qxor_qiskit.execution.transpilation.shapes import place_ring
from qxor_qiskit.execution.transpilation.suppression import Twirl, decoupled, twirls
from qxor_qiskit.execution.transpilation.targets import (
    check_native,
    irreplaceable,
    open_unbound_entanglers,
    relaxed_target,
    stated_as_broken,
    without_broken_gates,
    wrap_zz_angles,
)

Layout = Sequence[int] | None
# From level 2, Qiskit may drop a rotation by less than this. Many short Trotter steps add them up.
_TINY_ANGLE, _MOST_DROPPED = 1e-4, 2e-4

# A forked child inherits Qiskit's thread pool but not its threads, and would wait for them for
# ever. This is how Qiskit tells its own workers to do without.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: os.environ.update(QISKIT_IN_PARALLEL="TRUE"))


class Transpiler:
    """Transpiles for one backend, leaving parameters unbound.

    Its own placements keep off the `avoided` qubits, where there is room elsewhere.
    """

    def __init__(
        self,
        device: Device,
        backend: BackendV2,
        options: ExecutionOptions,
        avoided: frozenset[int] = frozenset(),
    ) -> None:
        self.device, self.options, self.avoided = device, options, avoided
        # Only for the transpiler plugins that it names.
        self._backend = backend
        self.level = 2 if options.optimization_level is None else options.optimization_level
        self._custom, self._irreplaceable = options.pass_manager, irreplaceable(device.noisy_gates)
        # Qiskit would hand limited angles to whichever wrapper some import has registered.
        self.trusted = target = (
            stated_as_broken(device.target, avoided) if avoided else device.target
        )
        self._target = relaxed_target(target) if bounded_gates(target) else target
        self._working = without_broken_gates(self._target)
        self._pass_managers: dict[tuple[object, ...], PassManager] = {}

    def level_for(self, circuit: QuantumCircuit) -> int:
        """The level asked for, or else the highest up to 2 that keeps the circuit's meaning."""
        if self.options.optimization_level is not None:
            return self.level
        if self._count_irreplaceable(circuit):
            return 0
        angles = [abs(one) for step in circuit.data for one in step.params if type(one) is float]
        return 1 if sum(one for one in angles if one < _TINY_ANGLE) > _MOST_DROPPED else self.level

    def choose_layout(self, circuit: QuantumCircuit) -> Layout:
        """One placement for all circuits of a query, so that every basis sees the same qubits."""
        self._check_width(circuit.num_qubits)
        target = self.trusted
        if self.options.initial_layout is not None:
            return self._check_layout(self.options.initial_layout, circuit.num_qubits)
        if self._custom is not None:
            return None
        if self.device.target.build_coupling_map() is None:
            others = sorted(range(target.num_qubits or 0), key=self.avoided.__contains__)
            return others[: circuit.num_qubits] if self.avoided and self.level else None
        if self.level == 0 or self.device.has_fixed_layout:
            return list(range(circuit.num_qubits))
        shaped = place_chains(circuit, target) or place_ring(circuit, target, self.device.name)
        return shaped or self._transpile(circuit, None).layout.initial_index_layout(True)

    def compile(self, circuit: QuantumCircuit, layout: Layout) -> QuantumCircuit:
        """The circuit on physical qubits, in native gates."""
        if self.awaits_binding:
            return circuit
        if self.device.limits_zz_angle and self._custom is None:
            return self.translate(self._transpile(open_unbound_entanglers(circuit), layout))
        transpiled = self._transpile(circuit, layout)
        if lost := self._count_irreplaceable(circuit) - self._count_irreplaceable(transpiled):
            names = ", ".join(sorted({repr(name) for name, _ in lost}))
            raise ValueError(
                f"the noise model's errors on {names} cannot act as written, since transpiling "
                "replaces those gates: append the errors to the circuit itself, or use gates that "
                "the simulator has and `optimization_level=0`"
            )
        return transpiled

    def translate(self, circuit: QuantumCircuit, merges: bool = False) -> QuantumCircuit:
        """Make the gates of a circuit on physical qubits native, without moving any.

        With `merges`, runs of one-qubit gates are multiplied out.
        """
        translated = self._translator.run(circuit)
        if self.device.limits_zz_angle:
            translated = self._translator.run(wrap_zz_angles(translated, self.device.target))
        if self.device.limits_zz_angle or (merges and not self._count_irreplaceable(circuit)):
            translated = self._merger(translated)
        # Qiskit has no public way to set a circuit's layout.
        translated._layout = circuit.layout
        return translated

    def suppression(self, circuit: QuantumCircuit) -> Suppression:
        """What is done against the errors of this logical circuit, by us or by the service."""
        # A user who times or compiles a circuit has decided what runs.
        is_own = self._custom is not None or self.level == 0 or "delay" in circuit.count_ops()
        default = self.options.suppress_errors and self.device.is_hardware and not is_own
        if (choices := self.device.service_choices) is None:
            return Suppression(default, default, default)
        # IBM twirls no fractional gates.
        defaults = default and "rzz" not in self.device.target, default, default
        pairs = zip(choices, defaults, strict=True)
        return Suppression(*(usual if chosen is None else chosen for chosen, usual in pairs))

    def suppressed(self, circuit: QuantumCircuit, count: int, seed: int) -> list[Twirl]:
        """A compiled circuit in `count` twirls, or else once, and decoupled."""
        found = [Twirl(circuit, ())]
        if count > 1:
            found = [
                Twirl(self._merger(self._translator.run(one)), flips)
                for one, flips in twirls(circuit, count, seed)
            ]
        found = [Twirl(decoupled(one, self.device.target), flips) for one, flips in found]
        for one, _ in found:
            one._layout, one.metadata = circuit.layout, circuit.metadata
        return found

    def checked(
        self,
        circuit: QuantumCircuit,
        parameters: tuple[Parameter, ...],
        observables: Readable,
        by_service: Suppression = NO_SUPPRESSION,
    ) -> CompiledCircuit:
        """Wrap a compiled circuit for submission, having checked that its gates are native."""
        device = self.device
        finish = self._finisher.run if device.binds_first else None
        compiled = CompiledCircuit(circuit, parameters, observables, finish, by_service)
        check_native(
            compiled.example if finish else circuit,
            device.final_target or device.target,
            device.name,
        )
        return compiled

    @cached_property
    def is_trap(self) -> bool:
        """Whether the device is hardware whose qubits are all joined, as trapped ions are."""
        return self.device.is_hardware and is_fully_connected(self.device.target)

    @property
    def awaits_binding(self) -> bool:
        """Whether all transpiling is left to the user's pass manager, after binding."""
        return self.device.binds_first and self._custom is not None

    def _count_irreplaceable(self, circuit: QuantumCircuit) -> Counter[tuple[str, str]]:
        """By noise and by gate, since Qiskit may hand a label on to every part of a gate."""
        counts: Counter[tuple[str, str]] = Counter()
        for step in circuit.data if self._irreplaceable else ():
            if (name := step.label or step.name) in self._irreplaceable:
                counts[name, step.name] += 1
        return counts

    def _transpile(self, circuit: QuantumCircuit, layout: Layout) -> QuantumCircuit:
        swaps = [0]

        def count_swaps(pass_: BasePass, dag: DAGCircuit, **_: object) -> None:
            # Translation turns them into native gates, after which they cannot be told apart.
            if pass_.name().endswith(("Swap", "SabreLayout")):
                swaps.append(dag.count_ops().get("swap", 0))

        try:
            transpiled = self._pass_manager(circuit, layout).run(circuit, callback=count_swaps)
        except TranspilerError as error:
            raise ValueError(f"cannot transpile for {self.device.name}: {error.message}") from error
        transpiled.metadata = {"swaps": swaps[-1]}
        return transpiled

    def _pass_manager(self, circuit: QuantumCircuit, layout: Layout) -> PassManager:
        if self._custom is not None:
            return self._custom
        avoids = self._avoids_broken(layout, circuit.num_qubits)
        detours = bool(avoids and layout and has_detours(circuit, layout, self._working_couplers))
        level = self.level_for(circuit)
        if (key := (level, avoids, detours, *(layout or ()))) not in self._pass_managers:
            # A provider's plugins run only where `backend` is given.
            self._pass_managers[key] = preset = generate_preset_pass_manager(
                level,
                backend=self._backend if self.device.has_own_stages else None,
                target=self._working if avoids else self._target,
                initial_layout=layout and list(layout),
                seed_transpiler=self.options.seed_transpiler or 0,
            )
            if detours:
                preset.routing = PassManager(ReturningSwap(self._working_couplers))
        return self._pass_managers[key]

    def _avoids_broken(self, layout: Layout, width: int) -> bool:
        """Whether the placement is ours, and working couplers alone can join its qubits."""
        if self._working is self._target or self.options.initial_layout or self.level == 0:
            return False
        groups = rx.weakly_connected_components(self._working_couplers.graph)
        return any(len(group) >= width and set(layout or ()) <= set(group) for group in groups)

    @cached_property
    def _working_couplers(self) -> CouplingMap:
        return self._working.build_coupling_map()

    @cached_property
    def _merger(self) -> Optimize1qGatesDecomposition:
        return Optimize1qGatesDecomposition(target=self._target)

    @cached_property
    def _translator(self) -> PassManager:
        return generate_preset_pass_manager(0, target=self._target)

    @cached_property
    def _finisher(self) -> PassManager:
        if self._custom is not None:
            return self._custom
        return generate_preset_pass_manager(0, self._backend)

    def _check_width(self, width: int) -> None:
        available = self.device.target.num_qubits
        if available and width > available:
            copies = self.options.rows_per_circuit
            raise BackendTooSmall(
                f"the circuit needs {width} qubits"
                + (f" for {copies} rows side by side" if copies not in (1, "auto") else "")
                + f", but {self.device.name} has {available}"
                + (
                    ': try backend="aer:matrix_product_state"'
                    if self.device.name == "aer_simulator"
                    else ""
                )
            )

    def _check_layout(self, layout: Sequence[int], width: int) -> Sequence[int]:
        available = self.device.target.num_qubits
        if len(layout) != width:
            raise invalid("initial_layout", f"{width} qubits long, like the circuit", layout)
        if available and max(layout) >= available:
            raise invalid("initial_layout", f"within the backend's {available} qubits", layout)
        return layout
