"""Everything that Numba compiles. Its cache is keyed on the files of this folder.

`sweeps` has the entry points, which run `bytecode`: `blocks` loads and stores states, and `passes`
changes and reads them, all on the vectors of `simd`.
"""
