"""What the stand-ins for the providers' services share: a noisy device, a ledger and faults."""

import re
import uuid
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tests.conformance.cloud.stand_ins.wire import Reply

X, Y, Z = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
CZ = np.diag([1, 1, 1, -1])
DEPOLARISING = 0.015
# The same as an average infidelity, which is what providers state.
ENTANGLER_ERROR = DEPOLARISING * 3 / 4
FAILURE = "the cryostat warmed up"


def turn(generator, angle):
    """exp(-i angle generator / 2), for a generator whose square is 1."""
    return np.cos(angle / 2) * np.eye(len(generator)) - 1j * np.sin(angle / 2) * generator


def in_plane(angle, phase):
    return turn(np.cos(phase) * X + np.sin(phase) * Y, angle)


def misreading(qubit):
    """P(1 | 0) and P(0 | 1). They differ by qubit, so that calibrating the wrong one shows."""
    return 0.01 + 0.03 * (qubit % 2), 0.06 - 0.015 * (qubit % 3)


@dataclass
class Program:
    """Gates as (matrix, qubits), with the first qubit leftmost, and the qubits that are read."""

    gates: list
    measured: list

    def key(self):
        gates = ((np.round(matrix, 9) + 0.0).tobytes() + bytes(on) for matrix, on in self.gates)
        return hash((*gates, *self.measured))

    def parts(self):
        """Itself if it is narrow, and else a program for each group of qubits that gates join."""
        groups = {
            qubit: {qubit} for qubit in {*self.measured, *(q for _, on in self.gates for q in on)}
        }
        if len(groups) <= 3:
            return [self]
        for _, on in self.gates:
            joined = set().union(*map(groups.get, on))
            groups |= dict.fromkeys(joined, joined)
        distinct = {min(groups[qubit]): groups[qubit] for qubit in self.measured}.values()
        return [
            Program(
                [one for one in self.gates if one[1][0] in own],
                [q for q in self.measured if q in own],
            )
            for own in distinct
        ]

    def probabilities(self):
        """One axis for each measured qubit."""
        qubits = sorted({*self.measured, *(qubit for _, on in self.gates for qubit in on)})
        n = len(qubits)
        rho = np.zeros((2,) * 2 * n, complex)
        rho.flat[0] = 1
        for matrix, on in self.gates:
            axes = [side + qubits.index(qubit) for side in (0, n) for qubit in on]
            channel = np.einsum("ab,cd->acbd", matrix, np.conj(matrix)).reshape(4 ** len(on), -1)
            if len(on) == 2:
                mixed = np.outer(np.eye(4), np.eye(4)) / 4
                channel = (1 - DEPOLARISING) * channel + DEPOLARISING * mixed
            order = axes + [axis for axis in range(2 * n) if axis not in axes]
            turned = channel @ rho.transpose(order).reshape(len(channel), -1)
            rho = turned.reshape(rho.shape).transpose(np.argsort(order))
        true = np.einsum(rho, [*range(n)] * 2, [qubits.index(one) for one in self.measured]).real
        for axis, (up, down) in enumerate(map(misreading, self.measured)):
            read = np.tensordot([[1 - up, down], [up, 1 - down]], true, (1, axis))
            true = np.moveaxis(read, 0, axis)
        return true.clip(0)


@dataclass
class ServedJob:
    """`bits` has a table of shots by measured qubits for each program, or None if that failed."""

    request: dict
    programs: list
    shots: int
    bits: list
    polls_left: int
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    is_cancelled: bool = False

    @property
    def has_failed(self):
        return any(bits is None for bits in self.bits)


def frequencies(bits):
    """{bit string, first column leftmost: share of the shots}."""
    rows, counts = np.unique(bits @ 2 ** np.arange(bits.shape[1])[::-1], return_counts=True)
    width = bits.shape[1]
    return {f"{row:0{width}b}": count / len(bits) for row, count in zip(rows, counts, strict=True)}


class Refusal(Exception):
    """A request that breaks one of the provider's rules."""


def require(condition, message):
    if not condition:
        raise Refusal(message)


def route(pattern):
    def mark(method):
        method.pattern = pattern
        return method

    return mark


class Service:
    """A subclass speaks one provider's protocol, in methods marked with `route`."""

    # The module that its client needs, and the name that `get_backend` knows it by.
    package = name = None
    # Whether one circuit of a job can fail while the others finish.
    fails_singly = False
    # Whether the provider lists jobs by a label of the client's choice.
    is_searchable = False
    # How often the client itself sends a request that is throttled.
    client_tries = 1

    def __init__(self):
        self.reset()

    def reset(self):
        self.jobs = {}
        self.events = Counter()
        # By (event, its number from 1): a function that raises, or that returns a reply.
        self.faults = {}
        # The numbers, from 0, of the jobs that fail.
        self.failing = set()
        self.queue_polls = 0
        self.slept = 0.0
        self._random = np.random.default_rng(0)

    def sleep(self, seconds):
        self.slept += seconds

    def sign_in(self, patch, folder):
        """Set up the account that the provider's client looks for."""

    def error(self, status, message):
        """A reply in the provider's format for errors."""
        raise NotImplementedError

    def answer(self, request):
        for name in dir(type(self)):
            pattern = getattr(getattr(type(self), name), "pattern", None)
            if pattern and (match := re.fullmatch(pattern, f"{request.method} {request.path}")):
                try:
                    reply = getattr(self, name)(request, *match.groups())
                except Refusal as refusal:
                    return self.error(400, str(refusal))
                except _Diverted as diverted:
                    return diverted.args[0]
                return reply if isinstance(reply, Reply) else Reply(reply)
        raise AssertionError(f"no route for {request.method} {request.path}")

    def event(self, name):
        self.events[name] += 1
        if (fault := self.faults.get((name, self.events[name]))) and (reply := fault()):
            raise _Diverted(reply)

    def accept(self, request, programs, shots):
        """Run a job, and put it on the bill."""
        self.event("submit")
        bits = [self._sample(program, shots) for program in programs]
        if len(self.jobs) in self.failing:
            bits = [None, *bits[1:]] if self.fails_singly else [None] * len(bits)
        job = ServedJob(request, programs, shots, bits, self.queue_polls)
        self.jobs[job.id] = job
        self.event("accepted")
        return job

    def poll(self, job_id):
        """The job, and its state: queued, done, failed or cancelled."""
        self.event("poll")
        if job_id not in self.jobs:
            raise _Diverted(self.error(404, "no such job"))
        job = self.jobs[job_id]
        job.polls_left -= 1
        return job, self.state(job)

    def state(self, job):
        if job.is_cancelled:
            return "cancelled"
        return "queued" if job.polls_left >= 0 else "failed" if job.has_failed else "done"

    def cancel(self, job_id):
        self.jobs[job_id].is_cancelled = True

    def paid_shots(self):
        """For each different circuit, the shots of it that were run."""
        paid = Counter()
        for job in self.jobs.values():
            for program, bits in zip(job.programs, job.bits, strict=True):
                if bits is not None and not job.is_cancelled:
                    paid[program.key()] += job.shots
        return paid

    def _sample(self, program, shots):
        bits = np.zeros((shots, len(program.measured)), np.uint8)
        for part in program.parts():
            chances = part.probabilities()
            drawn = self._random.choice(chances.size, shots, p=chances.ravel() / chances.sum())
            columns = list(map(program.measured.index, part.measured))
            bits[:, columns] = np.column_stack(np.unravel_index(drawn, chances.shape))
        return bits


class _Diverted(Exception):
    """Carries a reply out of a route."""
