"""The fixed dynamics of a QELM.

`settings` is the way in. `hamiltonians` gives H, and `trotter` the product formulas for exp(-iHt).
`fitted_trotter` fits their angles, with the least-squares solver of `layer_fit`.
"""
