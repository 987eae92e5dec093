"""Clients for SpinQ's machines, and an `emulator` of them.

`backend` hands circuits to a `driver`, which does the `login` and the first-`contact` check. The
drivers are `gemini_lab`, and `quasar` for the Gemini Mini and the Triangulum. Both send built-in
`gates`. Only the Lab has `tasks` framed for the `wire`, a `calibration` and a `pulse_file`.
"""
