"""The spins and couplings of a device, as the tables of a device file describe them."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from qxor_common.checks import invalid
from qxor_nmr._util import Record

# T2* <= T2 <= 2 T1: each key, and the factor on it that bounds the next key.
RELAXATION_LIMITS = (("t1_s", 2), ("t2_s", 1), ("t2_star_s", 1))

Number = Annotated[float, Field(strict=True)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]


class Spin(Record):
    """One nucleus, as a table of a device file describes it.

    Parameters
    ----------
    nucleus : str
        Spins of one nucleus share an RF channel.
    channel : str, optional
        Names its channel, in place of the nucleus.
    larmor_hz, t_pi_s : float
        The frequency, and the width of a 180 degree pulse at full amplitude, that the controller
        believes in.
    phase_correction_rad : float, default=0
        What the controller adds to the phase of every pulse.
    detuning_hz, amplitude_error, phase_offset_rad : float, default=0
        The spin truly resonates this much higher, turns 1 + error times as fast, and sees each
        pulse at a phase that is still this far ahead.
    t1_s, t2_s, t2_star_s : float, optional
        Relaxation times, with T2* <= T2 <= 2 T1. One that is left out is as long as it can be.
    amplitude_spread : float, default=0
        Standard deviation of RF amplitude over the sample, as a fraction, up to 0.5.
    readout_error : float, default=0
        Probability that a measured bit is flipped, up to 0.5.

    Examples
    --------
    >>> Spin(nucleus="1H", larmor_hz=27e6, t_pi_s=80e-6, t1_s=4.0).coherence_time_s
    8.0
    """

    nucleus: str
    channel: str | None = None
    larmor_hz: Positive
    t_pi_s: Annotated[Positive, Field(le=1)]
    phase_correction_rad: Number = 0.0
    detuning_hz: Number = 0.0
    amplitude_error: Annotated[Number, Field(gt=-1, le=1)] = 0.0
    phase_offset_rad: Number = 0.0
    t1_s: Positive | None = None
    t2_s: Positive | None = None
    t2_star_s: Positive | None = None
    amplitude_spread: Annotated[NonNegative, Field(le=0.5)] = 0.0
    readout_error: Annotated[NonNegative, Field(le=0.5)] = 0.0

    @property
    def channel_name(self) -> str:
        """The RF channel that it is on: `channel`, or else that of its nucleus."""
        return self.channel or self.nucleus

    @property
    def coherence_time_s(self) -> float:
        """T2 as it acts: `t2_s`, or the limit that T1 sets."""
        return self.t2_s or 2 * (self.t1_s or np.inf)

    @model_validator(mode="after")
    def _check_relaxation(self) -> Self:
        if self.t1_s and self.t2_s and self.t2_s > 2 * self.t1_s:
            raise invalid(
                "t2_s", f"at most twice `t1_s` (T2 <= 2 T1 = {2 * self.t1_s:g})", self.t2_s
            )
        if self.t2_star_s and self.t2_star_s > self.coherence_time_s:
            raise invalid("t2_star_s", f"at most T2 ({self.coherence_time_s:g})", self.t2_star_s)
        return self


class Coupling(Record):
    """A scalar coupling between two spins.

    Parameters
    ----------
    spins : pair of int
    j_hz : float
        What the controller believes. It must not be zero.
    j_error_hz : float, default=0
        The true coupling is the sum of the two.

    Examples
    --------
    >>> Coupling(spins=(0, 1), j_hz=697.4).j_error_hz
    0.0
    """

    spins: tuple[int, int]
    j_hz: Number
    j_error_hz: Number = 0.0

    @model_validator(mode="after")
    def _check_coupling(self) -> Self:
        if self.spins[0] == self.spins[1]:
            raise invalid("spins", "two different spins", list(self.spins))
        if self.j_hz == 0:
            raise invalid("j_hz", "non-zero (leave the coupling out for uncoupled spins)", 0)
        return self
