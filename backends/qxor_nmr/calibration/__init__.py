"""Measuring a device.

`procedure` runs the `experiments` in turn, and returns a `result`. Each experiment's `analysis`
calls one of the `fits`, which `least_squares` solves. `from_states` fits to density matrices.
"""
