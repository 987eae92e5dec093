"""Devices and circuits that many tests share, and QuTiP's answer for any sequence."""

import itertools

import numpy as np
import qutip
from qiskit import QuantumCircuit

from qxor_nmr import Coupling, NMRDevice, Spin

J_HZ = 697.4
T_PI = 80e-6
NOISELESS = NMRDevice.load("gemini-lab").nominal()
PAPER_WEIGHTS = {
    "ry": [3.192290, 6.131568, 3.787274, 3.142093],
    "rx": [3.235376, 5.205278, 3.787274, 4.135212],
}
XOR_INPUTS = [(0, 0), (0, 1), (1, 0), (1, 1)]
# Four carbons on one channel: a chain of good bonds, and three weak ones across it.
CARBONS = NMRDevice.load("hypothetical-4")


def lone_spin(t_pi_s=T_PI, **keys):
    return NMRDevice(name="lone", spins=[Spin(nucleus="1H", larmor_hz=27e6, t_pi_s=t_pi_s, **keys)])


def random_device(rng, n_spins=2, **spin_keys):
    """Noise strong enough that a mistake in any term shows."""
    spins = []
    for _ in range(n_spins):
        t1 = rng.uniform(2e-3, 2e-2)
        spins.append(
            Spin(
                nucleus="X",
                larmor_hz=rng.uniform(5e6, 40e6),
                t_pi_s=rng.uniform(20e-6, 150e-6),
                detuning_hz=rng.uniform(-500, 500),
                amplitude_error=rng.uniform(-0.1, 0.1),
                phase_offset_rad=rng.uniform(-0.5, 0.5),
                t1_s=t1,
                t2_s=t1 * rng.uniform(0.5, 2),
                **spin_keys,
            )
        )
    couplings = [
        Coupling(
            spins=pair,
            j_hz=rng.choice([-1, 1]) * rng.uniform(300, 900),
            j_error_hz=rng.uniform(-20, 20),
        )
        for pair in itertools.combinations(range(n_spins), 2)
    ]
    return NMRDevice(
        name="random", spins=spins, couplings=couplings, preparation_error=rng.uniform(0, 0.1)
    )


def paper_circuit(rotation, inputs, weights=None):
    weights = PAPER_WEIGHTS[rotation] if weights is None else weights
    circuit = QuantumCircuit(2)
    rotate = getattr(circuit, rotation)
    for qubit in (0, 1):
        circuit.rx(np.pi * inputs[qubit], qubit)
        rotate(weights[qubit], qubit)
    circuit.cx(0, 1)
    for qubit in (0, 1):
        rotate(weights[2 + qubit], qubit)
    return circuit


def bloch(state):
    """(x + iy, z) of a one-qubit density matrix."""
    return 2 * state[1, 0], (state[0, 0] - state[1, 1]).real


def qutip_state(sequence, device, *, start_s=0.0, extra_detuning_hz=0.0, gain=1.0):
    """One molecule's final state by `mesolve`, in the carrier's frame throughout."""
    n = device.n_spins

    def on(spin, operator):
        return qutip.tensor([operator if k == spin else qutip.qeye(2) for k in range(n)][::-1])

    x, y, z = ([on(k, p()) for k in range(n)] for p in (qutip.sigmax, qutip.sigmay, qutip.sigmaz))
    extra, gain = np.broadcast_to(extra_detuning_hz, n), np.broadcast_to(gain, n)
    static = sum(np.pi * (s.detuning_hz + extra[k]) * z[k] for k, s in enumerate(device.spins))
    for c in device.couplings:
        static += np.pi / 2 * (c.j_hz + c.j_error_hz) * z[c.spins[0]] * z[c.spins[1]]
    field = sum(s.larmor_hz / device.spins[0].larmor_hz * z[k] for k, s in enumerate(device.spins))
    jumps = []
    for k, spin in enumerate(device.spins):
        if spin.t1_s:
            jumps.append(on(k, qutip.destroy(2)) / np.sqrt(spin.t1_s))
        if spin.t2_s:
            jumps.append(z[k] * np.sqrt((1 / spin.t2_s - 0.5 / (spin.t1_s or np.inf)) / 2))

    populations = np.full(2**n, device.preparation_error / (2**n - 1))
    populations[0] = 1 - device.preparation_error
    state = qutip.Qobj(np.diag(populations), dims=z[0].dims)
    starts = [np.cumsum([0] + [p.width_s for p in channel]) for channel in sequence.channels]
    for begin, end in itertools.pairwise(np.unique(np.concatenate(starts))):
        if end - begin < 1e-15:
            continue
        terms = [static]
        if device.drift_hz_per_s:
            terms.append([np.pi * device.drift_hz_per_s * field, lambda t: start_s + t])
        for k, channel in enumerate(sequence.channels):
            index = np.searchsorted(starts[k], (begin + end) / 2) - 1
            pulse, spin = channel[index], device.spins[k]
            rate = (
                np.pi * pulse.amplitude * gain[k] * (1 + spin.amplitude_error) / (2 * spin.t_pi_s)
            )
            speed = 2 * np.pi * pulse.offset_hz
            phase = pulse.phase_rad + spin.phase_offset_rad - speed * starts[k][index]
            if speed:
                terms.append([rate * x[k], _wave(np.cos, phase, speed)])
                terms.append([rate * y[k], _wave(np.sin, phase, speed)])
            else:
                terms.append(rate * (np.cos(phase) * x[k] + np.sin(phase) * y[k]))
        options = {"atol": 1e-12, "rtol": 1e-11, "nsteps": 100_000}
        state = qutip.mesolve(terms, state, [begin, end], jumps, options=options).final_state
    frame = sum(-0.5j * angle * z[k] for k, angle in enumerate(sequence.frames_rad)).expm()
    return (frame * state * frame.dag()).full()


def _wave(function, phase, speed):
    return lambda t: function(phase + speed * t)
