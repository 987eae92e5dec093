"""How circuits are compiled, submitted and corrected."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Literal

from qiskit.transpiler import PassManager

from qxor_common.checks import check_choice, check_positive, check_positive_int, invalid
from qxor_common.progress import Progress
from qxor_qiskit.execution.cost import Budget, Prices

_PRESET_OPTIONS = ("optimization_level", "initial_layout", "seed_transpiler")
_COMPILATION = (*_PRESET_OPTIONS, "rows_per_circuit", "readout_mitigation", "zero_noise_factors")
# With these values, an option that is on by default asks for nothing, and so applies anywhere.
SWITCHED_OFF = {"rows_per_circuit": 1, "suppress_errors": False}


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """The `execution` argument of every estimator.

    An option that cannot apply, such as a layout on the exact engine, is an error.

    Parameters
    ----------
    optimization_level : {0, 1, 2, 3} or None
        Qiskit's level, 2 by default. Level 0 runs the circuit as written.
    initial_layout : sequence of int or None
        The physical qubit for each of the circuit's qubits.
    pass_manager : PassManager or None
        Replaces our transpilation. Its output must be valid for the backend.
    seed_transpiler : int or None
        Fixed by default, so that a circuit always compiles the same way.
    max_circuits : int or None
        A limit for each job, on top of the one that the backend declares.
    max_shots : int or None
        A limit for each circuit and job, likewise. More shots take several jobs.
    budget : Budget or None
        The most that one call may spend.
    prices : Prices or None
        What the provider charges, in place of any prices that the device states.
    store : path, False or None
        The folder of the job store, or False for none. By default only jobs that may be remote
        are recorded, in `QXOR_JOB_STORE` or else the user's data folder.
    retries : int
        How often a transient failure of one job, or a circuit that came back short, is tried again.
    resubmit : bool or callable
        Whether a job that may have been paid for, and cannot be found, runs again. False stops with
        `JobFateUnknown`. A function is given the cause and the cost as text, and answers for you.
    adaptive_shots : bool
        Let a classifier's `predict` stop measuring each row once its class is settled. `shots` is
        then the most that a circuit gets.
    precision : float or None
        With `shots="auto"`, the standard error of each value. None leaves a QELM or VQC to judge by
        its readout, and is 1/32 for bare features, kernels, tomography and training steps.
    random_bases : int or None
        Measure in so many bases with a random axis on each qubit, as classical shadows do, each
        with `shots`. More are added for any observable that they miss.
    readout_mitigation : bool
        Undo each qubit's readout error, measured with two more circuits.
    zero_noise_factors : sequence of int or None
        Odd factors, such as (1, 3), by which gate noise is amplified before extrapolating to none.
    rows_per_circuit : int or "auto"
        How many rows run side by side on a wide device. On hardware and its rehearsals, "auto"
        fills the chip's good places, and gives every row an equal share of each.
    suppress_errors : bool
        On gate-based hardware and its rehearsals: twirl two-qubit gates and the readout, and
        decouple qubits that wait.
    progress : bool, callable or None
        True shows how far any call is that takes over three seconds, and False never does. None
        does so on a backend. A function is called with the stage, the steps done and the total.

    Examples
    --------
    >>> ExecutionOptions(readout_mitigation=True, initial_layout=[3, 4])
    ExecutionOptions(initial_layout=(3, 4), readout_mitigation=True)
    """

    optimization_level: int | None = None
    initial_layout: Sequence[int] | None = None
    pass_manager: PassManager | None = None
    seed_transpiler: int | None = None
    max_circuits: int | None = None
    max_shots: int | None = None
    budget: Budget | None = None
    prices: Prices | None = None
    store: str | os.PathLike[str] | Literal[False] | None = None
    retries: int = 2
    resubmit: bool | Callable[[str], bool] = False
    adaptive_shots: bool = False
    precision: float | None = None
    random_bases: int | None = None
    readout_mitigation: bool = False
    zero_noise_factors: Sequence[int] | None = None
    rows_per_circuit: int | Literal["auto"] = "auto"
    suppress_errors: bool = True
    progress: Progress | bool | None = None

    def __post_init__(self) -> None:
        self._check_compilation()
        self._check_jobs()
        for name in ("readout_mitigation", "adaptive_shots", "suppress_errors"):
            if not isinstance(getattr(self, name), bool):
                raise invalid(name, "True or False", getattr(self, name))
        if (
            self.precision is not None
            and not 1e-4 <= check_positive("precision", self.precision) <= 1
        ):
            raise invalid("precision", "from 1e-4 to 1", self.precision)
        if self.zero_noise_factors is not None:
            requirement = "two or more different odd positive integers, such as (1, 3)"
            factors = self._freeze("zero_noise_factors", requirement)
            if len(factors) < 2 or not all(factor % 2 for factor in factors):
                raise invalid("zero_noise_factors", requirement, factors)

    def __repr__(self) -> str:
        changed = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.changed())
        return f"ExecutionOptions({changed})"

    def changed(self) -> list[str]:
        """The names of the options that are not at their default."""
        return [field.name for field in fields(self) if getattr(self, field.name) != field.default]

    def asked(self) -> list[str]:
        """Those `changed` that ask for something, and do not just switch a default off."""
        return [name for name in self.changed() if getattr(self, name) != SWITCHED_OFF.get(name)]

    def compilation(self) -> list[object]:
        """The options that decide which circuits run. Stored keys hash this list as it is."""
        listed = [*(getattr(self, name) for name in _COMPILATION), self.pass_manager is None]
        listed += ["suppress_errors"] * self.suppress_errors
        return [*listed, self.random_bases] if self.random_bases else listed

    def described(self) -> dict[str, object]:
        """The options that decide which circuits run, by name and as JSON."""
        values = {
            name: getattr(self, name) for name in (*_COMPILATION, "suppress_errors", "random_bases")
        }
        lists = {name: list(one) for name, one in values.items() if isinstance(one, tuple)}
        return values | lists | {"pass_manager": self.pass_manager is not None}

    def refuse(self, names: Sequence[str], reason: str) -> None:
        """Raise if any of these options is set."""
        for name in self.asked():
            if name in names:
                raise ValueError(f"`{name}` cannot apply: {reason}")

    def _check_compilation(self) -> None:
        check_choice("optimization_level", self.optimization_level, (None, 0, 1, 2, 3))
        if not (isinstance(self.rows_per_circuit, str) and self.rows_per_circuit == "auto"):
            check_positive_int("rows_per_circuit", self.rows_per_circuit)
        if self.random_bases is not None:
            check_positive_int("random_bases", self.random_bases, at_most=10_000)
        if self.initial_layout is not None:
            self._freeze("initial_layout", "a list of different qubit numbers")
        if self.seed_transpiler is not None and not _is_count(self.seed_transpiler):
            raise invalid("seed_transpiler", "a non-negative integer", self.seed_transpiler)
        if self.pass_manager is not None:
            if not isinstance(self.pass_manager, PassManager):
                raise invalid("pass_manager", "a Qiskit PassManager", self.pass_manager)
            self.refuse(_PRESET_OPTIONS, "`pass_manager` decides that")

    def _check_jobs(self) -> None:
        for name in ("max_circuits", "max_shots"):
            if getattr(self, name) is not None:
                check_positive_int(name, getattr(self, name))
        if not isinstance(self.budget, Budget | None):
            raise invalid("budget", "a Budget", self.budget)
        if not isinstance(self.prices, Prices | None):
            raise invalid("prices", "a Prices", self.prices)
        if self.store is not False and not isinstance(self.store, str | os.PathLike | None):
            raise invalid("store", "a folder, None or False", self.store)
        if not _is_count(self.retries):
            raise invalid("retries", "a non-negative integer", self.retries)
        if not (isinstance(self.resubmit, bool) or callable(self.resubmit)):
            raise invalid("resubmit", "True, False or a function", self.resubmit)
        if not (isinstance(self.progress, bool | None) or callable(self.progress)):
            raise invalid("progress", "True, False or a function", self.progress)

    def _freeze(self, name: str, requirement: str) -> tuple[int, ...]:
        """Turn a list of different non-negative integers into a tuple."""
        value = getattr(self, name)
        items = list(value) if hasattr(value, "__iter__") else []
        if not items or not all(map(_is_count, items)) or len(set(items)) < len(items):
            raise invalid(name, requirement, value)
        object.__setattr__(self, name, tuple(map(int, items)))
        return getattr(self, name)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0
