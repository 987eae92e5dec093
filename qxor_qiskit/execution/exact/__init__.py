"""The exact engine: a compiler from Qiskit circuits to vectorised state-vector kernels.

`engine` is the way in, and keeps a `program` for each query. To compile one, `lowering` reduces the
circuit to four kinds of gate, `cones` splits it into light cones, `scheduling` orders each cone's
gates, and `assembly` writes them as bytecode. `cone_simulator` runs that with `kernels`, spread
over `threads`, and `shortcuts` saves work on repeated or wide cones. `warm_up` compiles the kernels
ahead of their first use.

`fidelity` gives the overlaps of states, and `carry` takes a density matrix through a time series.
"""
