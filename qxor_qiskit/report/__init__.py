"""Reports: results as one HTML `page`, with its tables as CSV files.

`models`, `studies`, `tomography`, `instrument` and `reproduction` make its sections.
"""
