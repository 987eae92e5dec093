"""The exact engine: a compiler from Qiskit circuits to vectorised state-vector kernels.

`lowering` reduces a circuit to four kinds of gate, `cones` keeps what each observable needs,
`stages` cuts wide cones into cache-sized work, `scheduling` fuses gates into passes, and `sweeps`
runs them. `engine` is the way in.
"""
