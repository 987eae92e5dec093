"""How a model gets its values from a backend.

A `meter` is the only thing that measures. On a noisy backend it also measures reference rows, fits
the backend's `response` to them, and applies the `correction`. `signal` says how much is left. With
adaptive shots it measures in `rounds`. A time series is read through its meter by a reader of
`series`, or of `molecule`.
"""
