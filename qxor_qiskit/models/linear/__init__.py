"""Linear readouts: `ridge` and `logistic` regression."""
