"""Measured values with their uncertainty."""

from typing import NamedTuple

from qxor_qiskit.execution.query import FloatArray


class Estimate(NamedTuple):
    """Expectation values and their standard errors, both shaped (rows, observables).

    The errors are statistical only: zero without shots, and NaN on an ensemble instrument, which
    does not report its noise.
    """

    values: FloatArray
    standard_errors: FloatArray
