"""Spin dynamics as plain array code.

`spins` holds a device's Hamiltonian and relaxation, `drift` its field over time, and `ensemble` the
molecules to average over. `evolution` plays pulses on the density matrix: `elements` solves the
delays, and `kernel` the pulses, or `splitting` on a large molecule. `sample` keeps every molecule's
state between sequences. `unitaries` gives the coherent part alone.
"""
