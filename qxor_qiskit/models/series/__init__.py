"""Quantum reservoir computing: estimators for time series.

`features` and `regressor` are the estimators, and `base` what they share. `step` builds the circuit
of one step, and `sequences` checks the series, with `times` for their dates. `capacity` measures
what a reservoir remembers.
"""
