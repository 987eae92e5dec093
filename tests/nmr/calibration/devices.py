"""Devices that the calibration tests share."""

from qxor_nmr.device import NMRDevice
from qxor_nmr.molecule import Coupling

LAB = NMRDevice.load("gemini-lab")
MISCALIBRATED = LAB.replace_spins(
    detuning_hz=[140.0, -60.0],
    amplitude_error=[0.05, -0.08],
    phase_offset_rad=[0.2, -0.1],
    amplitude_spread=0.04,
    readout_error=0.03,
).replace(couplings=[Coupling(spins=(0, 1), j_hz=697.4, j_error_hz=12.0)])
ONE_SPIN = MISCALIBRATED.replace(spins=MISCALIBRATED.spins[:1], couplings=[])
