"""What is computed.

`query` is the question that models ask. `encoding`, `preparation`, `reservoir` and `ansatz` build
its circuit, and `user_circuits` takes in a user's own. It reads `observables` or `bit_strings`.
`states` is the query of quantum inputs, among which a circuit is a row that is `written` down.
`derived_queries` builds the queries of a fidelity and of a time series. `transforms` rewrites
circuits without changing their meaning.
"""
