"""Ion traps state one figure for each kind of operation. This writes those into a target."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

from qiskit.providers import QubitProperties
from qiskit.transpiler import InstructionProperties, Target

from qxor_qiskit.execution.device import Device

# These only shift the phase of later pulses.
_VIRTUAL = ("rz", "z", "s", "sdg")


class TrapFigures(NamedTuple):
    """Average fidelities as fractions, and times in seconds. `rotations` has one for each ion."""

    source: str
    rotations: Sequence[float]
    # Of a fully entangling gate, which is taken for smaller angles too.
    entangler: float
    # Of preparation and measurement together.
    readout: float
    rotation_seconds: float | None
    entangler_seconds: float | None
    readout_seconds: float | None
    t1: float | None
    t2: float | None


class _UnroutedTarget(Target):
    """With a coupling map, Qiskit would lay each circuit out, and widen it to the whole trap."""

    def build_coupling_map(self, *_: object, **__: object) -> None:
        return None


def with_figures(device: Device, figures: TrapFigures) -> Device:
    """The device with these figures in its target. Its circuits stay on the same ions."""
    bare, width = device.target, device.target.num_qubits
    is_routed = bare.build_coupling_map() is not None
    lifetimes = [QubitProperties(t1=figures.t1, t2=figures.t2)] * width
    target = (Target if is_routed else _UnroutedTarget)(
        num_qubits=width, qubit_properties=lifetimes
    )

    def cost(name: str, on: tuple[int, ...]) -> InstructionProperties:
        if name in _VIRTUAL:
            return InstructionProperties(0.0, 0.0)
        if name == "measure":
            return InstructionProperties(figures.readout_seconds, 1 - figures.readout)
        if len(on) == 2:
            return InstructionProperties(figures.entangler_seconds, 1 - figures.entangler)
        return InstructionProperties(figures.rotation_seconds, 1 - figures.rotations[on[0]])

    for name, places in bare.items():
        operation, costs = bare.operation_from_name(name), None
        if name not in ("reset", "barrier", "if_else"):
            ions = permutations(range(width), operation.num_qubits) if None in places else places
            costs = {on: cost(name, on) for on in ions}
        target.add_instruction(operation, costs, name=name)
    return replace(device, target=target, source=figures.source, has_fixed_layout=not is_routed)


def with_any_figures(device: Device, read: Callable[[], TrapFigures | None]) -> Device:
    """With the figures that can be read. Jobs need none, so a failure is only a warning."""
    try:
        figures = read()
        return with_figures(device, figures) if figures else device
    except Exception as error:
        warnings.warn(
            f"{device.name} gave no usable error rates ({type(error).__name__}), so it cannot be "
            "rehearsed or timed",
            stacklevel=2,
        )
        return device
