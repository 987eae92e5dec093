"""Answering a query with a backend's measurements.

`engine` is the way in. A `program` holds a query's circuits. `programs` keeps those, each in the
`arrangement` of places and twirls that suits it. A `combiner` turns their results into values, with
`mitigation` if asked. `parameter_shift` gives gradients. `batching` cuts the circuits into jobs,
prices them, and adds up what comes back.
"""
