"""Transpiler `plugins` that choose how a circuit is played.

`passes` rewrites gates as rectangular pulses, and `trimming` corrects those for the J coupling.
For robust gates, and for spins that share a channel, `designing` uses shaped pulses instead, which
`cache` keeps. `routing` goes round weak bonds.
"""
