"""Where it is computed.

`executor` is the way in. Within the scope of one of its `calls`, it hands each query to an
`engine`, which `registry` chooses:

- `exact` needs no backend, nor does `ideal`, which approximates or draws shots.
- `measurement` compiles for a `device` with `transpilation`, and runs one of the `simulators`.
- `jobs` does the same on one of the `services`, and records its jobs.
- `records` answers from what a call has measured before, which `raw` holds.

An `adapter` is what simulators and services share, and a `compiled_circuit` is their unit of work.
`noisy` is the physics of a rehearsal, and `shots` that of sampling. `fourier` measures a grid once
in place of every row. `options` and `cost` are the values that go in and out,
`by_name` opens a backend, and `fingerprint` hashes content.
"""
