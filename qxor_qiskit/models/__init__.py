"""The scikit-learn estimators.

`qelm` and `vqc` are the two families, and `presets` the published experiments. `series` holds the
reservoirs with memory, and `kernel` the quantum kernels.

All share `base`, which runs a fitted circuit through `measuring`; `validation`; and `width`, which
fits the columns to the qubits with `scaling`. `linear` has the readouts.
"""
