"""Shaped pulses for any gate, by optimal control.

`design` checks the request and chooses durations and starting guesses. `problem` optimises each.
"""
