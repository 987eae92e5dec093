"""Backends that take jobs: each holds one provider's limits, retrieval, errors and prices.

`base` calls any `BackendV2`, and `sampler` any V2 sampler. `ibm`, `braket`, `iqm`, `aqt`, `ionq`
and, for an NMR instrument, `ensemble` refine them. `accounts` opens a device by name. `ions` puts
a trap's stated errors into its target, and `offline` has two devices that need no account.
"""
