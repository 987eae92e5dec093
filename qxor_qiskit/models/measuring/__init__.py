"""How a model gets its values from a backend.

A `meter` is the only thing that measures, and `bare` is its plain half. On a noisy backend it also
measures reference rows, fits the backend's `response` to them, and applies the `correction`. It
does without `bad_qubits`, and `signal` says how much is left. A `schedule` has its shots, which may
come in `rounds`. A time series is read through its meter by a reader of `series` or `molecule`.
"""
