"""Running work as jobs on a service, without losing or repeating any.

`engine` is the way in. A `submission` runs the jobs of one request, and `job` follows each. `store`
records them, and `resuming` joins several calls into one run. `recognition` knows a request whose
last bits have changed. `version_1` holds all that reads the store's first format.
`tasks` records what an NMR instrument runs that is no circuit of a model.
"""
