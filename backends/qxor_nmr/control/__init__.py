"""Shaped pulses for any gate, by optimal control.

`design` checks the request and chooses durations and starting guesses, some of them from
`echoes`. `problem` optimises each.
"""
