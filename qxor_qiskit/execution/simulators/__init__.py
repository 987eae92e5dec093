"""Backends that compute on this machine: `aer`, a `rehearsal` of a device, and the `nmr` model.

`ideal` draws shots where no backend is named. `device_noise` gives a device's errors to Aer and to
the noisy engine, also while qubits are `waiting`. `aer_target` keeps circuits to the gates that
have those errors. `aer_private` holds what Aer has no public way to do. `learning` takes `evidence`
from a record, and judges a `noise_fit`.
"""
