"""What a call costs, and what it may cost."""

import math
from dataclasses import dataclass, field, fields, replace
from html import escape
from numbers import Real

from qxor_common.checks import check_positive, check_positive_int, invalid
from qxor_qiskit.exceptions import BudgetExceeded

_COUNTS = ("circuits", "shots", "jobs", "two_qubit_gates")
# None where they are not known.
_AMOUNTS = ("device_seconds", "cost")
# Summed job by job, an amount differs from the plan's in its last digits.
_ROUNDING = 1e-9
_UNKNOWN = {
    "device_seconds": "this backend states no gate durations: limit `circuits` or `shots` instead",
    "cost": "the cost on this backend is not known: "
    "state its prices with `ExecutionOptions(prices=Prices(...))`, or limit `shots` instead",
}


@dataclass(frozen=True, eq=False)
class Plan:
    """The work that a call asks of a backend. Plans add, and multiply by a count.

    A model's `plan_fit` and `plan_predict` return one, and its `usage_` is one.

    Attributes
    ----------
    circuits : int
        How many circuits run. One whose shots are split over two jobs counts twice.
    shots : int
        The total over all circuits.
    jobs : int
        How many submissions the circuits take.
    two_qubit_gates : int
        The total over all circuits, after compiling.
    device_seconds : float or None
        Time on the device, without queueing. None where the backend states no durations.
    cost : float or None
        The price of all this, in `currency`. None where no prices are known.
    currency : str
        That of the prices.
    simulation : tuple of str
        On a rehearsal or a `fake:` device, the methods by which it will be simulated.
    simulation_seconds : float
        Roughly how long that takes on one core. Neither counts when plans are compared.
    remarks : tuple of str
        What was chosen: the shots, the places on the chip, and the accuracy to expect.
    expected_loss : float or None
        What shot noise is expected to cost a prediction: a share of its rows, or of R².
    allowance : float or None
        The device time of the provider's free plan.
    once : Plan or None
        The part of these totals that further calls do not repeat, such as an instrument's check.

    Examples
    --------
    >>> print(3 * Plan(circuits=400, shots=1000, jobs=1, device_seconds=50, cost=1.75))
    1,200 circuits in 3 jobs, 3,000 shots, 0 two-qubit gates, about 2.5 min of device time, 5.25 USD
    """

    circuits: int = 0
    shots: int = 0
    jobs: int = 0
    two_qubit_gates: int = 0
    device_seconds: float | None = 0.0
    cost: float | None = None
    currency: str = field(default="USD", repr=False)
    once: "Plan | None" = field(default=None, repr=False)
    simulation: tuple[str, ...] = field(default=(), repr=False)
    simulation_seconds: float = field(default=0.0, repr=False)
    remarks: tuple[str, ...] = field(default=(), repr=False)
    expected_loss: float | None = field(default=None, repr=False)
    allowance: float | None = field(default=None, repr=False)

    def __add__(self, other: "Plan") -> "Plan":
        total = self._plus(other)
        if self.once and other.once:
            total = total._plus(other.once._times(-1))
        return replace(total, once=self.once or other.once)

    def __sub__(self, other: "Plan") -> "Plan":
        return self._plus(other._times(-1))

    def __mul__(self, count: int) -> "Plan":
        if count == 0:
            return Plan()
        total = self._times(int(count))
        return total._plus(self.once._times(1 - int(count))) if self.once else total

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Plan):
            return NotImplemented
        pairs = zip(self._amounts(), other._amounts(), strict=True)
        return self._counts() == other._counts() and all(
            a is b if a is None or b is None else math.isclose(a, b, abs_tol=_ROUNDING)
            for a, b in pairs
        )

    def __hash__(self) -> int:
        return hash(self._counts())

    def __str__(self) -> str:
        if not self.circuits:
            simulated = f"; simulated {self._simulated()}" if self.simulation else ""
            return f"no circuits on a backend{simulated}"
        parts = [
            f"{_count(self.circuits, 'circuit')} in {_count(self.jobs, 'job')}",
            _count(self.shots, "shot") if self.shots else "no shots",
            _count(self.two_qubit_gates, "two-qubit gate"),
        ]
        if self.device_seconds is not None:
            parts.append(f"about {_duration(self.device_seconds)} of device time")
        if self.cost is not None:
            parts.append(_money(self.cost, self.currency))
        text = ", ".join(parts) + (f"; simulated {self._simulated()}" if self.simulation else "")
        return ". ".join([text, *(one.removesuffix(".") for one in self._remarks())])

    def describe(self) -> dict[str, str]:
        """Each figure as text, with its unit.

        Returns
        -------
        dict
            From a heading, such as "Device time", to text, such as "2.5 min" or "unknown".
        """
        seconds, cost = self._amounts()
        headings = ("Circuits", "Shots", "Jobs", "Two-qubit gates")
        return (
            {name: f"{one:,}" for name, one in zip(headings, self._counts(), strict=True)}
            | {
                "Device time": "unknown" if seconds is None else _duration(seconds),
                "Cost": "unknown" if cost is None else _money(cost, self.currency),
            }
            | ({"Simulated": self._simulated()} if self.simulation else {})
            | ({"Remarks": " ".join(self._remarks())} if self._remarks() else {})
        )

    def _remarks(self) -> tuple[str, ...]:
        if not (self.allowance and (self.device_seconds or 0) > self.allowance):
            return self.remarks
        return *self.remarks, f"This exceeds the {_duration(self.allowance)} of IBM's free plan."

    def _simulated(self) -> str:
        seconds = float(f"{self.simulation_seconds:.2g}")
        time = "under a second" if seconds < 1 else f"about {_duration(seconds)}"
        return f"in {time}, with {' and '.join(self.simulation)}"

    def _repr_html_(self) -> str:
        rows = (
            f"<tr><th>{name}</th><td>{escape(text)}</td></tr>"
            for name, text in self.describe().items()
        )
        return f"<table>{''.join(rows)}</table>"

    def _counts(self) -> tuple[int, ...]:
        return tuple(getattr(self, name) for name in _COUNTS)

    def _amounts(self) -> tuple[float | None, float | None]:
        # Nothing costs nothing, at any prices.
        is_free = self.cost is None and not any(self._counts())
        return self.device_seconds, 0.0 if is_free else self.cost

    def _plus(self, other: "Plan") -> "Plan":
        if None not in (self.cost, other.cost) and self.currency != other.currency:
            raise ValueError(f"cannot add a cost in {other.currency} to one in {self.currency}")
        totals = {name: getattr(self, name) + getattr(other, name) for name in _COUNTS}
        for name, a, b in zip(_AMOUNTS, self._amounts(), other._amounts(), strict=True):
            totals[name] = None if a is None or b is None else a + b
        if self.cost is None:
            totals |= {"cost": None} if other.cost is None else {"currency": other.currency}
        totals["simulation"] = tuple(dict.fromkeys(self.simulation + other.simulation))
        totals["remarks"] = tuple(dict.fromkeys(self.remarks + other.remarks))
        for name in ("expected_loss", "allowance"):
            totals[name] = getattr(other if getattr(self, name) is None else self, name)
        totals["simulation_seconds"] = self.simulation_seconds + other.simulation_seconds
        return replace(self, **totals)

    def _times(self, count: int) -> "Plan":
        scaled = (*_COUNTS, *_AMOUNTS, "simulation_seconds")
        known = (name for name in scaled if getattr(self, name) is not None)
        return replace(self, **{name: getattr(self, name) * count for name in known})


NOTHING = Plan()
TOO_LARGE = Plan(remarks=("It is too large to simulate.",))


@dataclass(frozen=True, kw_only=True)
class Prices:
    """What a provider charges. Pass them as `ExecutionOptions(prices=...)`.

    They replace any prices that the device states.

    Parameters
    ----------
    per_job, per_circuit, per_shot : float, default=0
        The charge for each of these.
    per_second : float, default=0
        The charge for a second of device time.
    currency : str, default="USD"
        Only a label: nothing is converted.

    Examples
    --------
    >>> from qxor_qiskit import Plan
    >>> Prices(per_job=0.3, per_shot=0.001).apply(Plan(circuits=4, shots=4000, jobs=2)).cost
    4.6
    """

    per_job: float = 0.0
    per_circuit: float = 0.0
    per_shot: float = 0.0
    per_second: float = 0.0
    currency: str = "USD"

    def __post_init__(self) -> None:
        for name in ("per_job", "per_circuit", "per_shot", "per_second"):
            price = getattr(self, name)
            if isinstance(price, bool) or not (
                isinstance(price, Real) and 0 <= float(price) < math.inf
            ):
                raise invalid(name, "a price of 0 or more", price)
        if not isinstance(self.currency, str):
            raise invalid("currency", "text, such as 'EUR'", self.currency)

    def apply(self, plan: Plan) -> Plan:
        """Price a plan.

        Parameters
        ----------
        plan : Plan
            Any cost that it already has is dropped.

        Returns
        -------
        Plan
            The same work with its `cost`. That is None if time has a price, but is not known.
        """
        cost = self.per_job * plan.jobs + self.per_circuit * plan.circuits
        cost += self.per_shot * plan.shots + self.per_second * (plan.device_seconds or 0)
        is_unknown = self.per_second and plan.device_seconds is None
        once = plan.once and self.apply(plan.once)
        return replace(plan, cost=None if is_unknown else cost, currency=self.currency, once=once)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that one call, such as a whole `fit` or `predict`, may spend.

    Pass it as `ExecutionOptions(budget=...)`. A call whose plan does not fit is refused before its
    first job. One that turns out dearer than its plan stops before the job that would not fit.

    Parameters
    ----------
    circuits, shots, jobs : int or None, default=None
        Limits on these totals of a `Plan`. None is no limit.
    device_seconds : float or None, default=None
        The limit on device time.
    cost : float or None, default=None
        The limit on money, in the currency of the prices.

    Examples
    --------
    >>> from qxor_qiskit import Plan
    >>> Budget(cost=10).headroom(spent=Plan(), plan=Plan(circuits=1, cost=4))
    2.5
    """

    circuits: int | None = None
    shots: int | None = None
    jobs: int | None = None
    device_seconds: float | None = None
    cost: float | None = None

    def __post_init__(self) -> None:
        for name, limit in self._limits().items():
            (check_positive if name in _AMOUNTS else check_positive_int)(name, limit)

    def check(self, plan: Plan) -> None:
        """Refuse a plan unless it is known to fit.

        Parameters
        ----------
        plan : Plan
            All that a call has spent and will spend.

        Raises
        ------
        BudgetExceeded
            If a total is over its limit, or is limited but not known.
        """
        for name, limit in self._limits().items() if plan.circuits else ():
            needed = getattr(plan, name)
            if needed is None:
                raise BudgetExceeded(f"the budget limits `{name}`, but {_UNKNOWN[name]}")
            if needed > limit + _ROUNDING:
                raise BudgetExceeded(
                    f"the budget for `{name}` is {limit:,}, but this call needs {plan}"
                )

    def allows(self, plan: Plan) -> bool:
        """Whether `check` accepts the plan."""
        try:
            self.check(plan)
        except BudgetExceeded:
            return False
        return True

    def headroom(self, spent: Plan, plan: Plan) -> float | None:
        """How many times its planned time and cost some work may take.

        Parameters
        ----------
        spent : Plan
            What the call has spent before.
        plan : Plan
            The work to come.

        Returns
        -------
        float or None
            None if neither time nor money is limited.
        """
        ratios = (
            (limit - (getattr(spent, name) or 0)) / getattr(plan, name)
            for name, limit in self._limits().items()
            if name in _AMOUNTS and getattr(plan, name)
        )
        return min(ratios, default=None)

    def _limits(self) -> dict[str, float]:
        limits = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: limit for name, limit in limits.items() if limit is not None}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.3g} min" if seconds >= 120 else f"{seconds:.3g} s"


def _money(cost: float, currency: str) -> str:
    return f"{cost:,.2f} {currency}"
