"""Answering a query with a backend's measurements.

`engine` is the way in. A `program` holds a query's circuits, one for each basis. A `combiner`
turns their results into values, with `mitigation` if asked. `parameter_shift` gives gradients.
`batching` cuts the circuits into jobs, prices them, and adds up what comes back.
"""
