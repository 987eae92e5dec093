"""Shot noise for circuits whose outcomes would take too long to draw one by one.

Each observable's count is exactly binomial around its true value, at any number of shots. A
Gaussian copula ties the counts together. Its correlations are those that the observables have on
stand-in outcomes, which share the true means and covariances of the bits.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from qxor_qiskit._typing import BoolArray, FloatArray, IndexArray
from qxor_qiskit.circuits.bit_strings import BitStrings, Readable
from qxor_qiskit.execution.noisy.channels import FACTORS, SIGN, Product
from qxor_qiskit.execution.shots import draw_shares

STAND_INS = 192
_ENTRIES_AT_ONCE = 2**21
# Covariances come from rough means, so eigenvalues below this are raised to it.
_LEAST_VARIANCE = 2e-3


class ProductTable:
    """Evaluates products on outcomes."""

    def __init__(self, products: Sequence[Product]) -> None:
        # Shorter products are filled up with the constant factor of bit 0.
        places = np.zeros((len(products), max(map(len, products))), dtype=np.intp)
        for row, product in zip(places, products, strict=True):
            row[: len(product)] = [bit * len(FACTORS) + kind for bit, kind in product]
        used, inverse = np.unique(places, return_inverse=True)
        self._bits, kinds = np.divmod(used, len(FACTORS))
        self._factors = FACTORS[kinds].astype(np.int8)
        self._places = inverse.reshape(places.shape)
        self.size = places.size
        # A product of signs is -1 or 1, and any other is 0 or 1.
        self.is_signed = np.array([all(kind == SIGN for _, kind in one) for one in products])

    def __len__(self) -> int:
        return len(self._places)

    def values(self, outcomes: BoolArray) -> NDArray[np.int8]:
        """From (bits, outcomes) to (products, outcomes)."""
        zero, one = self._factors[:, :1], self._factors[:, 1:]
        factors = zero + (one - zero) * outcomes[self._bits].view(np.int8)
        values = factors[self._places[:, 0]]
        for places in self._places.T[1:]:
            values *= factors[places]
        return values


def normals_like(
    table: ProductTable,
    means: FloatArray,
    pairs: IndexArray,
    products: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Normals for `measured`, given each bit's mean sign, and the mean `products` of some pairs."""
    normals, (first, second) = np.empty((len(means), len(table))), pairs.T
    step = max(1, _ENTRIES_AT_ONCE // (max(len(table), means.shape[1]) * STAND_INS))
    for start in range(0, len(means), step):
        own = means[rows := slice(start, start + step)]
        covariances = np.eye(own.shape[1]) * (1 - own**2)[:, None]
        linked = products[rows] - own[:, first] * own[:, second]
        covariances[:, first, second] = covariances[:, second, first] = linked
        normals[rows] = correlated_normals(table, stand_in_outcomes(own, covariances, rng), rng)
    return normals


def stand_in_outcomes(
    means: FloatArray, covariances: FloatArray, rng: np.random.Generator
) -> BoolArray:
    """Outcomes shaped (bits, rows x STAND_INS), whose signs have these moments in each row.

    Each sign is drawn around its linear regression on the earlier ones (Qaqish, 2003).
    """
    variances, axes = np.linalg.eigh(covariances)
    scaled = axes * np.maximum(variances, _LEAST_VARIANCE)[:, None]
    factor = np.linalg.cholesky(scaled @ axes.swapaxes(1, 2)).astype(np.float32)
    n_rows, n_bits = means.shape
    surprises = np.empty((n_rows, n_bits, STAND_INS), dtype=np.float32)
    outcomes = np.empty((n_bits, n_rows, STAND_INS), dtype=bool)
    for bit, mean in enumerate(means.T.astype(np.float32)):
        expected = mean[:, None] + (factor[:, bit, None, :bit] @ surprises[:, :bit])[:, 0]
        outcomes[bit] = 2 * rng.random(expected.shape, np.float32) - 1 >= expected
        signs = 1 - 2 * outcomes[bit].astype(np.float32)
        surprises[:, bit] = (signs - expected) / factor[:, bit, bit, None]
    return outcomes.reshape(n_bits, -1)


def correlated_normals(
    table: ProductTable, outcomes: BoolArray, rng: np.random.Generator
) -> FloatArray:
    """Standard normals shaped (rows, products), correlated as the products are on the outcomes."""
    values = table.values(outcomes).reshape(len(table), -1, STAND_INS).astype(np.float32)
    values -= values.mean(axis=2, keepdims=True)
    lengths = np.sqrt(np.einsum("prs,prs->rp", values, values))
    sums = np.einsum("prs,rs->rp", values, rng.standard_normal(values.shape[1:], np.float32))
    # A product that never varied is left independent.
    return np.divide(sums, lengths, out=rng.standard_normal(sums.shape), where=lengths > 0)


def are_exclusive(read: Readable) -> bool:
    """Whether these are different outcomes of the same bits, whose counts are multinomial."""
    if not (isinstance(read, BitStrings) and (read.z == read.z[0]).all()):
        return False
    return len(np.unique(read.ones, axis=0)) == len(read)


def counted(chances: FloatArray, shots: int, rng: np.random.Generator) -> FloatArray:
    """The shares of `shots` that fall on outcomes which exclude one another."""
    others = 1 - np.maximum(chances, 0).sum(axis=1)
    return draw_shares(np.column_stack([chances, others]), shots, rng)[:, :-1]


def measured(means: FloatArray, table: ProductTable, normals: FloatArray, shots: int) -> FloatArray:
    """The means as `shots` would find them: the binomial's quantiles at these normals."""
    chances = np.clip(np.where(table.is_signed, (1 + means) / 2, means), 0, 1)
    levels = np.clip(special.ndtr(normals), 1e-12, 1 - 1e-12)
    shares = stats.binom.ppf(levels, shots, chances) / shots
    return np.where(table.is_signed, 2 * shares - 1, shares)
