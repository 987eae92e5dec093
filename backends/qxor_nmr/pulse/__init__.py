"""From native circuits to pulses.

`sequencer` turns a native circuit into a `schedule` for many rows, or into one pulse `sequence`.
"""
