"""What `qxor_qiskit` and `qxor_nmr` both need. It imports neither, and is no public interface.

`checks` validates arguments, `files` reads and writes safely, and `progress` reports on long work.
`expressions` evaluates Qiskit's parameter expressions, and `jit` compiles kernels with Numba.
"""
