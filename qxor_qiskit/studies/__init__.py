"""Experiments made of many runs.

`ablation`, `accuracy` and `transpile` study a user's model, on the machinery of `sweep`.
The first sets it against `rivals`, and gives a `comparison`. `series` does so for a time series.
`noise_aware`, `rotation_axis` and `instrument` study the NMR machine. `paper` and `tutorial`
reproduce the `published` values.
"""
