"""A device that is worse than it states. It shares no code with the product's simulators.

A state is held as its Pauli coefficients, so each step is a small real matrix on one qubit or two
neighbours. Circuits that differ only in their RZ angles are simulated together.

Two things are approximate. For ZZ, pulses that follow each other without a gap act at once, at
their middle. And qubits that no chain of CZ gates joins are simulated apart: see `Lifelike`.
"""

from collections import defaultdict
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Delay, Measure, Parameter, Reset
from qiskit.circuit.library import CZGate, RZGate, SXGate, XGate
from qiskit.providers import BackendV2, JobStatus, JobV1, Options, QubitProperties
from qiskit.result import Result
from qiskit.transpiler import InstructionProperties, Target

DT = 4e-9
TICKS = {"sx": 8, "x": 8, "cz": 21, "measure": 390, "reset": 396, "barrier": 0}
WIDEST_GROUP = 11
# The share of a CZ's disturbance that reaches a qubit of another group, by its distance.
REACH = {1: 1.0, 2: 0.3}

_ONE = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_TWO = np.array([np.kron(a, b) for a, b in product(_ONE, repeat=2)])


def transfer(unitary, error=0.0):
    """The Pauli transfer matrix of a gate, depolarised to an average infidelity of `error`."""
    size = len(unitary)
    paulis = _ONE if size == 2 else _TWO
    matrix = np.einsum("iab,jba->ij", paulis, unitary @ paulis @ unitary.conj().T).real / size
    matrix[1:] *= 1 - error * size / (size - 1)
    return matrix


def turns(angles):
    """The transfer matrix of RZ, for each angle."""
    matrix = np.zeros((*np.shape(angles), 4, 4))
    matrix[..., 0, 0] = matrix[..., 3, 3] = 1
    matrix[..., 1, 1] = matrix[..., 2, 2] = np.cos(angles)
    matrix[..., 2, 1] = np.sin(angles)
    matrix[..., 1, 2] = -matrix[..., 2, 1]
    return matrix


_ZZ = [transfer(np.diag(np.exp(-0.5j * a * np.array([1, -1, -1, 1])))) for a in (np.pi / 2, np.pi)]
_ZZ_KEPT = (np.eye(16) + _ZZ[1]) / 2
_RESET = np.outer([1.0, 0, 0, 1], [1, 0, 0, 0])


def zz_turn(angle):
    """The transfer matrix of RZZ."""
    return _ZZ_KEPT + np.cos(angle) * (np.eye(16) - _ZZ_KEPT) + np.sin(angle) * (_ZZ[0] - _ZZ_KEPT)


class Event(NamedTuple):
    start: int
    end: int
    name: str
    qubits: tuple
    # For a pulse, the index of the RZ angle before it.
    slot: int


class LifelikeJob(JobV1):
    """A finished job, with the `circuits` and `shots` that it was sent."""

    def __init__(self, backend, circuits, shots, results):
        super().__init__(backend, str(len(backend.jobs)))
        self.circuits, self.shots, self._results = circuits, shots, results

    def submit(self):
        raise NotImplementedError

    def status(self):
        return JobStatus.DONE

    def result(self):
        names = {"backend_name": "lifelike", "backend_version": "1", "job_id": self.job_id()}
        return Result.from_dict({**names, "success": True, "results": self._results})


class Lifelike(BackendV2):
    """A line of qubits with IBM's gates, drawn from `seed`. It runs circuits as late as possible.

    Its gate errors, readout errors and rates of decay are twice what its target states, and a 1 is
    misread three times as often as a 0. It states none of the following, which are attributes that
    a test may change:

    - `detuning`: the Hz at which each qubit precesses while it waits.
    - `zz`: the Hz by which the state of either qubit of a pair shifts the other, at all times.
    - `cz_phases`: the angles of the RZ, RZ and RZZ that follow the CZ of each pair.
    - `weak`: the share of its signal that a qubit keeps at readout.

    Groups of qubits that share no CZ never become entangled: for ZZ, a neighbour outside the group
    counts as being in 0. With `crosstalk`, each CZ instead disturbs the adjacent qubits of other
    groups. It turns them by their angle in `kicks`, and flips their phase as often as the CZ truly
    fails. One qubit further away, both are 0.3 times as large. These sizes are assumed.
    """

    def __init__(self, n_qubits=14, seed=0, weak=None, crosstalk=True):
        super().__init__(name="lifelike")
        rng, n = np.random.default_rng(seed), n_qubits
        self.weak, self.crosstalk, self.jobs = dict(weak or {}), crosstalk, []
        self.cz_error = rng.uniform(0.002, 0.005, n - 1)
        self.pulse_error = rng.uniform(2e-4, 4e-4, n)
        self.readout_error = rng.uniform(0.005, 0.015, n)
        self.t1 = rng.uniform(120e-6, 200e-6, n)
        self.t2 = self.t1 * rng.uniform(0.6, 1.0, n)
        self.detuning = rng.normal(-15e3, 12e3, n)
        self.zz = rng.normal(5e3, 3e3, n - 1)
        self.cz_phases = rng.normal(0, 0.04, (n - 1, 3))
        self.kicks = rng.normal(0, 0.02, n)
        self._rng, self._target = rng, self._stated(n)

    @classmethod
    def _default_options(cls):
        return Options(shots=1024, memory=False)

    @property
    def target(self):
        return self._target

    @property
    def max_circuits(self):
        return None

    def run(self, run_input, **options):
        circuits = [run_input] if isinstance(run_input, QuantumCircuit) else list(run_input)
        options = {**self.options, **options}
        shots, results = options["shots"], []
        for circuit, groups in zip(circuits, self.distributions(circuits), strict=True):
            words = np.zeros(shots, np.uint64 if circuit.num_clbits <= 64 else object)
            for clbits, chances in groups:
                values = np.zeros(1, words.dtype)
                for clbit in clbits:
                    values = np.concatenate([values, values + (1 << clbit)])
                drawn = np.repeat(values, self._rng.multinomial(shots, chances))
                words += self._rng.permutation(drawn)
            seen, counts = np.unique(words, return_counts=True)
            data = {"counts": dict(zip(map(hex, seen.tolist()), counts.tolist(), strict=True))}
            if options["memory"]:
                data["memory"] = list(map(hex, words.tolist()))
            header = {
                "name": circuit.name,
                "memory_slots": circuit.num_clbits,
                "creg_sizes": [[register.name, register.size] for register in circuit.cregs],
            }
            results.append({"shots": shots, "success": True, "data": data, "header": header})
        self.jobs.append(LifelikeJob(self, circuits, shots, results))
        return self.jobs[-1]

    def retrieve_job(self, job_id):
        return self.jobs[int(job_id)]

    def distributions(self, circuits):
        """For each circuit and group: its clbits, and their chances with the first bit lowest."""
        alike, found = defaultdict(list), [[] for _ in circuits]
        for index, circuit in enumerate(circuits):
            skeleton, angles = _split(circuit)
            alike[skeleton].append((index, angles))
        for skeleton, members in alike.items():
            events, clbits = self._schedule(skeleton)
            angles = np.array([angles for _, angles in members]).T
            for group in _groups(events, clbits):
                steps, read = self._steps(events, group), [q for q in group if q in clbits]
                # As many rows as stay in the processor's cache.
                size = max(1, 2**17 // 4 ** len(group))
                for first in range(0, len(members), size):
                    state = _evolve(steps, len(group), angles[:, first : first + size])
                    chances = self._read(state, group, clbits)
                    for (index, _), row in zip(members[first:], chances, strict=False):
                        found[index].append(([clbits[q] for q in reversed(read)], row))
        return found

    def _stated(self, n):
        qubits = [QubitProperties(t1=a, t2=b) for a, b in zip(self.t1, self.t2, strict=True)]
        target = Target(num_qubits=n, dt=DT, qubit_properties=qubits)
        singles, pairs = [(q,) for q in range(n)], list(pairwise(range(n)))
        for gate, places, errors in [
            (RZGate(Parameter("angle")), singles, [0.0] * n),
            (SXGate(), singles, self.pulse_error),
            (XGate(), singles, self.pulse_error),
            (CZGate(), pairs + [pair[::-1] for pair in pairs], [*self.cz_error] * 2),
            (Measure(), singles, self.readout_error),
            (Reset(), singles, [None] * n),
        ]:
            stated = (InstructionProperties(TICKS.get(gate.name, 0) * DT, e) for e in errors)
            target.add_instruction(gate, dict(zip(places, stated, strict=True)))
        target.add_instruction(Delay(Parameter("time")), dict.fromkeys(singles))
        return target

    def _schedule(self, skeleton):
        """The events in order of time, which ends at 0, and the clbit of each measured qubit."""
        free, events, clbits, is_used = defaultdict(int), [], {}, set()
        slot = sum(name in ("sx", "x") for name, _, _ in skeleton)
        for name, qubits, detail in reversed(skeleton):
            if name != "barrier" and not self.target.instruction_supported(name, qubits):
                raise ValueError(f"the device has no {name} on qubits {qubits}")
            if name == "measure":
                if qubits[0] in is_used:
                    raise ValueError("the device measures a qubit only at its end")
                clbits[qubits[0]] = detail
            end = min(free[q] for q in qubits)
            start = end - (detail if name == "delay" else TICKS[name])
            free.update(dict.fromkeys(qubits, start))
            slot -= name in ("sx", "x")
            if name not in ("delay", "barrier"):
                is_used.update(qubits)
                events.append(Event(start, end, name, qubits, slot))
        return sorted(events), clbits

    def _steps(self, events, group):
        """Each step's first qubit in the group, and its factors: matrices, or indices of angles."""
        timed, gates = [], {}
        pairs = [event for event in events if event.name == "cz"]
        for event in pairs:
            if (pair := min(event.qubits)) in group:
                if pair not in gates:
                    a, b, both = self.cz_phases[pair]
                    cz = transfer(CZGate().to_matrix(), 2 * self.cz_error[pair])
                    gates[pair] = zz_turn(both) @ np.kron(turns(a), turns(b)) @ cz
                timed.append(((event.start + event.end) / 2, pair, False, [gates[pair]]))
        others = [event for event in pairs if event.qubits[0] not in group and self.crosstalk]
        for qubit in group:
            own = [event for event in events if qubit in event.qubits]
            timed += self._alone(qubit, own, others, group)
        steps, since = [], {}
        for time, qubit, is_pulsed, factors in sorted(timed, key=lambda step: step[0]):
            # ZZ commutes with all but pulses, so it is saved up until the next one.
            for pair in (qubit - 1, qubit):
                if is_pulsed and pair in group[:-1]:
                    if seconds := (time - since.get(pair, time)) * DT:
                        steps.append((pair - group[0], [zz_turn(np.pi * self.zz[pair] * seconds)]))
                    since[pair] = time
            steps.append((qubit - group[0], factors))
        return steps

    def _alone(self, qubit, own, others, group):
        """What happens to one qubit between its CZ gates: each wait, with the pulses after it."""
        error = 2 * self.pulse_error[qubit]
        pulses = {gate.name: transfer(gate.to_matrix(), error) for gate in (SXGate(), XGate())}
        outside = {qubit - 1: qubit - 1, qubit + 1: qubit}
        shift = sum(
            self.zz[pair] / 2
            for neighbour, pair in outside.items()
            if neighbour not in group and 0 <= neighbour < self.num_qubits
        )
        near = [
            (event.start, REACH[distance], 2 * self.cz_error[min(event.qubits)])
            for event in others
            if (distance := min(abs(qubit - q) for q in event.qubits)) in REACH
        ]
        runs, free = [], own[0].start
        for event in own:
            is_pulse = event.name in pulses or event.name == "reset"
            if is_pulse and runs and runs[-1][2] and runs[-1][2][-1].end == event.start:
                runs[-1][2].append(event)
            elif is_pulse or event.start > free:
                runs.append((event.start, event.start - free, [event] if is_pulse else []))
            free = event.end
        last = own[0].start
        for start, wait, run in runs:
            time = (start + run[-1].end) / 2 if run else start
            angle = 2 * np.pi * DT * (self.detuning[qubit] * wait + shift * (time - last))
            kept_z, kept_xy = (np.exp(-2 * wait * DT / t[qubit]) for t in (self.t1, self.t2))
            while near and near[0][0] < time:
                _, share, flip = near.pop(0)
                angle += share * self.kicks[qubit]
                kept_xy *= 1 - 2 * share * flip
            waiting = turns(angle) * [1, kept_xy, kept_xy, kept_z]
            waiting[3, 0] = 1 - kept_z
            factors, last = [waiting], time
            for event in run:
                factors += [_RESET] if event.name == "reset" else [event.slot, pulses[event.name]]
            yield time, qubit, bool(run), factors

    def _read(self, state, group, clbits):
        """The chances of each row's outcomes, with the group's first qubit as the highest bit."""
        n_rows, done = state.shape[-1], 1
        for qubit in group:
            effects = np.array([[1.0, 0, 0, 0]])
            if qubit in clbits:
                up, down = self.readout_error[qubit], 3 * self.readout_error[qubit]
                z = self.weak.get(qubit, 1) * np.array([down - up, 0, 0, 1 - up - down])
                effects = np.concatenate([effects + z, effects - z]) / 2
            state = effects @ state.reshape(done, 4, -1)
            done *= len(effects)
        chances = state.reshape(done, n_rows).T.clip(0)
        return chances / chances.sum(axis=1, keepdims=True)


def _split(circuit):
    """The circuit without its RZ gates, and their sum before each pulse."""
    index = {qubit: (k,) for k, qubit in enumerate(circuit.qubits)}
    skeleton, angles, saved = [], [], defaultdict(float)
    for instruction in circuit.data:
        name, bits, detail = instruction.name, instruction.qubits, None
        qubits = index[bits[0]] if len(bits) == 1 else tuple([index[bit][0] for bit in bits])
        if name == "rz":
            saved[qubits] += float(instruction.params[0])
            continue
        if name in ("sx", "x"):
            angles.append(saved.pop(qubits, 0.0))
        elif name == "measure":
            detail = circuit.find_bit(instruction.clbits[0]).index
        elif name == "delay":
            unit = {"dt": DT, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
            detail = round(instruction.params[0] * unit[instruction.operation.unit] / DT)
        skeleton.append((name, qubits, detail))
    return tuple(skeleton), angles


def _groups(events, measured):
    """The runs of qubits that CZ gates join, if any of them is measured."""
    joined = {min(event.qubits) for event in events if event.name == "cz"}
    groups = []
    for qubit in sorted({q for event in events for q in event.qubits}):
        first = groups.pop().start if qubit - 1 in joined else qubit
        groups.append(range(first, qubit + 1))
    if any(len(group) > WIDEST_GROUP for group in groups):
        raise ValueError(f"the mock simulates at most {WIDEST_GROUP} joined qubits")
    return [group for group in groups if any(q in measured for q in group)]


def _evolve(steps, width, angles):
    """The final Pauli coefficients, with a column for each column of `angles`."""
    n_rows = angles.shape[1]
    state = np.ones(n_rows, np.float32)
    for _ in range(width):
        state = np.multiply.outer(np.float32([1, 0, 0, 1]), state)
    is_shared, shared = (angles == angles[:, :1]).all(axis=1), turns(angles[:, 0])
    for qubit, (matrix, *factors) in steps:
        for factor in factors:
            if isinstance(factor, int):
                factor = shared[factor] if is_shared[factor] else turns(angles[factor])
            matrix = factor @ matrix
        if matrix.ndim == 2:
            state = matrix.astype(np.float32) @ state.reshape(4**qubit, len(matrix), -1)
        else:
            by_row = np.ascontiguousarray(matrix.transpose(1, 2, 0), np.float32)
            state = np.einsum("ijr,ajbr->aibr", by_row, state.reshape(4**qubit, 4, -1, n_rows))
    return state.reshape(-1, n_rows)
