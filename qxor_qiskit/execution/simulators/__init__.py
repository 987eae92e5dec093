"""Backends that compute on this machine: `aer`, a `rehearsal` of a device, and the `nmr` model.

`device_noise` gives a device's errors to Aer and to the noisy engine, and `aer_target` keeps
circuits to the gates that have those errors. `aer_private` holds what Aer has no public way to do.
"""
