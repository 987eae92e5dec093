"""Variational models.

`circuit` and `readout` say what is computed, and `interactions` which products are read. The
`predictors` are fitted by `estimator`. In `training`, `optimizers` descend an `objective`.
"""
