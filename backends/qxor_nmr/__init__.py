"""A Qiskit provider for desktop NMR machines: a pulse-level model, and the instruments themselves.

Each line builds on those below it:

    spinq                          clients for SpinQ's machines, and their emulators
    calibration                    experiments and fits
    backend, compiler              `NMRBackend`; the transpiler plugins that choose its pulses
    target, outcomes               what the transpiler is told; counts
    control                        designed pulses
    plots                          figures
    dynamics, preparation, spectra what a pulse sequence does, and what the receiver records
    physics                        spin dynamics as array code
    pulse                          pulse sequences, and how native circuits become them
    device, gates, instrument      the machine as a value; its own gates; what an instrument offers
    molecule                       the machine's spins and couplings
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
