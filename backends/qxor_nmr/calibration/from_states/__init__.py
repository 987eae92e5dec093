"""Fitting a device to measured density matrices.

`measured_state` reads and predicts them, and `unknowns` lists the device keys that may change.
`fit` adjusts those keys, `held_out` cross-validates the fit, and `result` reports it.
"""
