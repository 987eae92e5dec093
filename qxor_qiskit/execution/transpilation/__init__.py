"""From a logical circuit to one that a device can run.

`transpiler` is the way in. `placement` finds a line of qubits, `targets` keeps circuits to the
device's gates and angles, and `splicing` builds all bases from one circuit.
"""
