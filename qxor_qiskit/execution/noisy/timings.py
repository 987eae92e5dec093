"""The costs by which the noisy engine chooses its method, in seconds on one core.

The rule: take the first of drawing outcomes, exact means, windows and truncated means, unless it
needs more than `NEGLIGIBLE` seconds and a later one is `LEAST_GAIN` times quicker.

The costs are rough and fixed, so that a seed gives the same result on every machine.
"""

NEGLIGIBLE = 0.1
# Judging the truncated method takes about this long, so anything quicker is not compared with it.
PILOT = 1.5
LEAST_GAIN = 2.0
# Truncated means that miss the tolerance are replaced by exact ones, if those take less than this.
PATIENCE = 600
# Where counts are asked for, outcomes are drawn if a job's rows of one circuit take less.
FOR_COUNTS = 60

# A pass over one entry of a density matrix, or of a table of outcomes.
ENTRY = 1e-9
# One binomial draw that splits a branch of outcomes.
DRAW = 1.5e-7
# Shot noise from means, for one row and one observable or bit.
COUNT = 3e-6
# Carrying an observable back: one truncation, and one arithmetic operation in it or in a table.
TRUNCATION = 45e-6
OPERATION = 0.5e-9
# Evaluating one coefficient of that observable in one row.
COEFFICIENT = 6e-11
# Python's overhead in the backward method, for one channel or one evaluation.
CALL = 1e-4
# Windows take so many rows at once. Their costs: one multiplication in a row, and loading Numba.
LANES = 8
WINDOW_OPERATION, WINDOW_SETUP = 5e-11, 0.3
