"""Instructions that an NMR machine has and Qiskit's library lacks."""

from typing import Self

import numpy as np
from qiskit.circuit import Gate, Instruction, QuantumCircuit
from qiskit.circuit.library import RGate, RZZGate, UnitaryGate
from qiskit.circuit.parameterexpression import ParameterValueType as Value
from qiskit.quantum_info import SparsePauliOp
from qiskit.synthesis import two_qubit_cnot_decompose
from scipy.linalg import expm

from qxor_common.checks import check_finite


class IsingGate(Gate):
    """exp(-i time H) on two qubits, for H = coupling ZZ + hx (XI + IX) + hz (ZI + IZ).

    Two coupled spins that are driven off resonance have this Hamiltonian, so on NMR the gate is
    one pulse on both channels. Elsewhere it decomposes exactly into at most three CNOTs.

    Parameters
    ----------
    coupling, hx, hz, time : float

    Examples
    --------
    >>> IsingGate(1, 0, 0, np.pi / 2).to_matrix().diagonal().imag.round()
    array([-1.,  1.,  1., -1.])
    """

    def __init__(self, coupling: float, hx: float, hz: float, time: float) -> None:
        arguments = {"coupling": coupling, "hx": hx, "hz": hz, "time": time}
        super().__init__("ising", 2, [check_finite(*item) for item in arguments.items()])

    def __array__(self, dtype: type | None = None, copy: bool | None = None) -> np.ndarray:
        coupling, hx, hz, time = self.params
        hamiltonian = SparsePauliOp(["ZZ", "XI", "IX", "ZI", "IZ"], [coupling, hx, hx, hz, hz])
        return np.asarray(expm(-1j * time * hamiltonian.to_matrix()), dtype=dtype)

    def _define(self) -> None:
        self.definition = two_qubit_cnot_decompose(self.to_matrix(), approximate=False)

    def inverse(self, annotated: bool = False) -> "IsingGate":
        coupling, hx, hz, time = self.params
        return IsingGate(coupling, hx, hz, -time)


class Play(Instruction):
    """A raw RF pulse on one qubit, with the arguments of `Pulse`. Any may be a `Parameter`.

    Parameters
    ----------
    width_s, amplitude, phase_rad, offset_hz : float or ParameterExpression

    Examples
    --------
    >>> from qiskit.circuit import QuantumCircuit
    >>> from qxor_nmr import NMRBackend
    >>> _ = (circuit := QuantumCircuit(1)).append(Play(80e-6), [0])
    >>> NMRBackend().expectation_values(circuit, ["Z"]).round(2)
    array([-0.97])
    """

    def __init__(
        self, width_s: Value, amplitude: Value = 1.0, phase_rad: Value = 0.0, offset_hz: Value = 0.0
    ) -> None:
        super().__init__("play", 1, 0, [width_s, amplitude, phase_rad, offset_hz])


class Detect(Instruction):
    """Makes the next measurement read cos(phase) X + sin(phase) Y at the receiver, unpulsed.

    Parameters
    ----------
    phase_rad : float or ParameterExpression, default=0

    Examples
    --------
    >>> from qiskit.circuit import QuantumCircuit
    >>> from qxor_nmr import NMRBackend
    >>> circuit = QuantumCircuit(1, 1)
    >>> _ = circuit.ry(np.pi / 2, 0), circuit.append(Detect(), [0]), circuit.measure(0, 0)
    >>> NMRBackend("ideal").probabilities(circuit, [], [[]]).round(3)
    array([[1., 0.]])
    """

    def __init__(self, phase_rad: Value = 0.0) -> None:
        super().__init__("detect", 1, 0, [phase_rad])


class DesignedPulse(Instruction):
    """A unitary on certain spins, with the shaped pulses that the compiler designed for it.

    Each row of `slices` is a spin, a width, an amplitude and a phase. They, and the `frames_rad`
    that follow them, cover all of the device's spins, so nothing else is played meanwhile.
    """

    def __init__(
        self, matrix: np.ndarray, spins: np.ndarray, slices: np.ndarray, frames_rad: np.ndarray
    ) -> None:
        super().__init__("designed", len(spins), 0, [matrix, spins, slices, frames_rad])

    def _define(self) -> None:
        self.definition = QuantumCircuit(self.num_qubits)
        self.definition.unitary(self.params[0], range(self.num_qubits))

    def inverse(self, annotated: bool = False) -> UnitaryGate:
        return UnitaryGate(self.params[0].conj().T)


class _PlayedAs(Gate):
    """A standard gate, whose arguments come first, with a way of its own to be played."""

    standard: type[Gate] = RGate
    n_angles = 2

    def _define(self) -> None:
        self.definition = QuantumCircuit(self.num_qubits)
        self.definition.append(self.standard(*self.params[: self.n_angles]), range(self.num_qubits))

    def inverse(self, annotated: bool = False) -> Self:
        return type(self)(-self.params[0], *self.params[1 : self.n_angles])


class TrimmedRGate(_PlayedAs):
    """`RGate(theta, phi)`, played the short way round once `theta` is known.

    The trims are added to the angle and phase of the pulse, to offset what J does meanwhile.
    """

    def __init__(
        self, theta: Value, phi: Value, theta_trim: Value = 0.0, phi_trim: Value = 0.0
    ) -> None:
        super().__init__("r_trim", 1, [theta, phi, theta_trim, phi_trim])


class TrimmedRZZGate(_PlayedAs):
    """`RZZGate(theta)`, played as the shortest J delay once `theta` is known.

    The trims lengthen the delay by an angle and turn the two frames, to offset what J does during
    the neighbouring pulses.
    """

    standard, n_angles = RZZGate, 1

    def __init__(
        self, theta: Value, delay_trim: Value = 0.0, a_trim: Value = 0.0, b_trim: Value = 0.0
    ) -> None:
        super().__init__("rzz_trim", 2, [theta, delay_trim, a_trim, b_trim])
