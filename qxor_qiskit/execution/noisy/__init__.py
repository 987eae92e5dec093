"""The noisy engine: a transpiled circuit under a noise model, at any width.

`simulation` is the way in, and chooses a method by `timings`. `lowering` turns a circuit and its
noise into `channels`. `sweep` runs them exactly on a density matrix, and differentiates it.
`backward` carries each observable back to the data once, as a `pauli_chain`. `windows` follows
each run of a few qubits, with a `window_kernel`. `shots` adds sampling noise to exact values.
"""
