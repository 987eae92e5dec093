"""Reports: results as one HTML `page`, with its tables as CSV files.

`models`, `tomography` and `instrument` make the sections on a user's own runs. `reproduction` and
`paper` make those of `qxor reproduce`.
"""
