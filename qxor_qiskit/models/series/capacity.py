"""What a reservoir remembers: its information processing capacity (Dambre et al., 2012)."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import eval_legendre

from qxor_common.checks import check_positive_int
from qxor_qiskit._typing import FloatArray
from qxor_qiskit.models.linear.ridge import fit_moments

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TARGETS = 6_000
_STEPS_AT_ONCE = 1_000


@dataclass(frozen=True, eq=False)
class Capacity:
    """How well a linear readout recalls functions of past random inputs.

    Each function scores its R^2 on steps that the readout was not fitted to, or 0 if that is
    within chance. The functions are orthogonal, so the total is at most the number of features.

    Attributes
    ----------
    by_delay : ndarray
        The score for the input itself, 0, 1, 2, ... steps ago, summed over the inputs.
    by_degree : ndarray
        The summed scores of the products of Legendre polynomials of degree 1, 2, ...

    Examples
    --------
    >>> found = Capacity(np.array([1.0, 0.5]), np.array([1.5, 0.25]))
    >>> found.memory, found.nonlinear
    (1.5, 0.25)
    """

    by_delay: FloatArray
    by_degree: FloatArray

    @property
    def memory(self) -> float:
        """The linear memory capacity."""
        return float(self.by_degree[0])

    @property
    def nonlinear(self) -> float:
        """The capacity for degrees of 2 and more."""
        return float(self.by_degree[1:].sum())

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the score for each delay.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw. By default, a new figure.

        Returns
        -------
        Axes
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        ax.bar(range(len(self.by_delay)), self.by_delay)
        ax.set(xlabel="Steps since the input", ylabel="$R^2$ of its recall", title=str(self))
        return ax

    def __str__(self) -> str:
        return f"Memory capacity {self.memory:.1f}, nonlinear capacity {self.nonlinear:.1f}"

    def _repr_html_(self) -> str:
        return f"<p>{self}</p>"


def list_products(n_inputs: int, max_delay: int, max_degree: int) -> list[tuple[int, ...]]:
    """The products of past inputs to recall. A factor is numbered delay * `n_inputs` + input."""
    n_factors = (check_positive_int("max_delay", max_delay) + 1) * n_inputs
    degrees = range(1, check_positive_int("max_degree", max_degree, at_most=10) + 1)
    if (count := comb(n_factors + max_degree, max_degree) - 1) > MAX_TARGETS:
        raise ValueError(
            f"A capacity is found for at most {MAX_TARGETS:,} functions, but these settings give"
            f" {count:,}: lower `max_delay` or `max_degree`"
        )
    return [one for d in degrees for one in combinations_with_replacement(range(n_factors), d)]


def find_capacity(
    features: FloatArray, inputs: FloatArray, products: list[tuple[int, ...]]
) -> Capacity:
    """Score the recall of each of the `products` of `inputs`, which are uniform from -1 to 1.

    `features` are those of the last steps of `inputs`. Their final quarter is held out.
    """
    n_inputs, lead = inputs.shape[1], len(inputs) - len(features)
    degrees = np.array([len(one) for one in products])
    n_delays = np.count_nonzero(degrees == 1) // n_inputs
    powers = [Counter(one).items() for one in products]
    polynomials = eval_legendre(np.arange(degrees.max() + 1)[:, None, None], inputs.T)

    def blocks(first: int, last: int) -> Iterator[tuple[FloatArray, FloatArray]]:
        for start in range(first, last, _STEPS_AT_ONCE):
            stop = min(last, start + _STEPS_AT_ONCE)
            targets = np.ones((len(products), stop - start))
            for target, factors in zip(targets, powers, strict=True):
                for factor, power in factors:
                    delay, column = divmod(factor, n_inputs)
                    target *= polynomials[power, column, lead - delay :][start:stop]
            yield features[start:stop], targets.T

    n_fitted = len(features) * 3 // 4
    moments, penalties = fit_moments(blocks(0, n_fitted), n_fitted)
    weights, intercepts = moments.solve(penalties)
    errors, totals = np.zeros((2, len(products)))
    for values, targets in blocks(n_fitted, len(features)):
        errors += np.sum((values @ weights + intercepts - targets) ** 2, axis=0)
        totals += np.sum(targets**2, axis=0)
    scores = 1 - errors / totals
    # By chance, n times R^2 is at most about a chi-squared variable with one degree of freedom.
    scores[scores < 12 / (len(features) - n_fitted)] = 0
    by_delay = scores[degrees == 1].reshape(n_delays, n_inputs).sum(axis=1)
    return Capacity(by_delay, np.bincount(degrees - 1, scores).astype(float))
