"""QELMs that choose their own settings: the `predictors`.

`estimator` runs a search over the `candidates`. `selection` scores them on held-out rows, under
noise, and weighs those scores against cost.
"""
