"""Variational models.

`circuit` and `readout` say what is computed. The `predictors` are fitted by `estimator`. In
`training`, `optimizers` descend an `objective`.
"""
