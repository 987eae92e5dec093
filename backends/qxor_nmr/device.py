"""The machine as a value: what its controller believes, how the truth differs, and its noise."""

import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
import tomli_w
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, field_validator, model_validator

from qxor_common.checks import invalid
from qxor_common.files import FileKind, write_atomically
from qxor_nmr._util import Record, html_table, read_toml
from qxor_nmr.molecule import Coupling, NonNegative, Number, Positive, Spin

FORMAT_VERSION = 1
DEVICE_FILE = FileKind("a device file", r"(?m)^\s*(?:\[\[spins]]|spins\s*=\s*\[\s*\{)")
MAX_SPINS = 9
# A larger molecule must be weakly coupled, and takes only delays and one-spin pulses.
MAX_GATE_SPINS = 5
# Weak coupling, by the textbook rule: J is at most this share of the difference in frequency.
_WEAK = 0.1
# No chemical shift is as large a share of the Larmor frequency as this.
_LARGEST_SHIFT = 2e-3
_ORIGINS = ("published", "assumed", "fitted")
_BUNDLED = files(__package__) / "devices"


def _refuse_device_keys(table: object) -> object:
    # In TOML, a key added at the end of the file lands in the last table.
    for key in table if isinstance(table, dict) else ():
        if key in NMRDevice.model_fields and key not in Coupling.model_fields:
            raise ValueError(f"`{key}` belongs at the top of the file, above [[spins]]")
    return table


_Table = BeforeValidator(_refuse_device_keys)


class Provenance(Record):
    """Which keys were published, assumed, or fitted to data."""

    published: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    fitted: tuple[str, ...] = ()
    note: str = ""


class ParameterRow(NamedTuple):
    key: str
    where: str
    value: float
    origin: str


class NMRDevice(Record):
    """A machine of one to nine spins. Spin k is qubit k. Its fields are the keys of a device file.

    Parameters
    ----------
    name : str
    spins : list of Spin
    couplings : list of Coupling, optional
    drift_hz_per_s : float, default=0
        Linear drift of the field on spin 0. The others follow in proportion to their frequencies.
    random_drift_hz, random_drift_time_s : float, optional
        Standard deviation on spin 0, and correlation time, of a random drift.
    preparation_error : float, default=0
        Population outside 0...0 at the start, shared equally by the other states.
    receiver_noise : float, default=0
        Standard deviation of each quadrature at each point of a decay, whose full signal is 1.
    dead_time_s : float, default=0
        Wait between a sequence and the first point of its decay.
    recovery_s : float, default=15
        Wait between acquisitions.
    provenance : dict, optional
        A `note`, and the lists of keys that are `published`, `assumed` and `fitted`.

    Examples
    --------
    >>> lab = NMRDevice.load("gemini-lab")
    >>> lab.j_hz(0, 1), lab.channels, NMRDevice.load("triangulum").channels
    (697.4, [[0], [1]], [[0, 1, 2]])
    """

    name: str
    drift_hz_per_s: Number = 0.0
    random_drift_hz: NonNegative = 0.0
    random_drift_time_s: Positive | None = None
    preparation_error: Annotated[NonNegative, Field(le=1)] = 0.0
    receiver_noise: NonNegative = 0.0
    dead_time_s: NonNegative = 0.0
    recovery_s: NonNegative = 15.0
    spins: tuple[Annotated[Spin, _Table], ...]
    couplings: tuple[Annotated[Coupling, _Table], ...] = ()
    provenance: Annotated[Provenance, _Table] = Provenance()

    @field_validator("spins")
    @classmethod
    def _separate_labels(cls, spins: tuple[Spin, ...]) -> tuple[Spin, ...]:
        # At one frequency no pulse could tell two spins apart, and far apart they are not one
        # nucleus. Either way `nucleus` is only a label, so each gets a channel of its own.
        separated: list[Spin] = []
        for index, spin in enumerate(spins):
            ratios = [
                spin.larmor_hz / s.larmor_hz
                for s in separated
                if s.channel_name == spin.channel_name
            ]
            if not (spin.channel or all(0 < abs(ratio - 1) < _LARGEST_SHIFT for ratio in ratios)):
                spin = spin.replace(channel=f"{spin.nucleus} of spin {index}")
            separated.append(spin)
        return tuple(separated)

    @model_validator(mode="after")
    def _check_device(self) -> Self:
        if not 1 <= self.n_spins <= MAX_SPINS:
            raise ValueError(f"`spins` must list 1 to {MAX_SPINS} spins, but lists {self.n_spins}")
        pairs = [sorted(coupling.spins) for coupling in self.couplings]
        for index, pair in enumerate(pairs):
            if pair[0] < 0 or pair[1] >= self.n_spins:
                raise invalid(f"couplings[{index}].spins", f"from 0 to {self.n_spins - 1}", pair)
            if pair in pairs[:index]:
                raise invalid(f"couplings[{index}].spins", "a pair not listed before", pair)
            a, b = (self.spins[spin] for spin in pair)
            j, most = self.couplings[index].j_hz, _WEAK * abs(a.larmor_hz - b.larmor_hz)
            if self.is_large and a.channel_name == b.channel_name and abs(j) > most:
                raise ValueError(
                    f"with over {MAX_GATE_SPINS} spins, coupling on a channel must be weak: "
                    f"`couplings[{index}].j_hz` must be within {most:.3g}, a tenth of its spins' "
                    f"difference in frequency, but is {j:g}. Leave out a J between equivalent spins"
                )
        if self.random_drift_hz and self.random_drift_time_s is None:
            raise ValueError("`random_drift_hz` needs its correlation time, `random_drift_time_s`")
        return self

    @classmethod
    def load(cls, source: "str | os.PathLike[str] | NMRDevice") -> "NMRDevice":
        """The device with this bundled name or in this TOML file. A device is returned as it is.

        Parameters
        ----------
        source : str, path or NMRDevice

        Returns
        -------
        NMRDevice
        """
        if isinstance(source, NMRDevice):
            return source
        if not isinstance(source, str | os.PathLike):
            raise invalid("device", "a bundled name, a path or an NMRDevice", source)
        file = _BUNDLED / f"{source}.toml" if source in bundled_devices() else Path(source)
        if not file.is_file():
            names = ", ".join(bundled_devices())
            raise invalid("device", f"a device file or one of {names}", os.fspath(source))
        return read_toml(cls, file, "device file", FORMAT_VERSION)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a device file at `path`, whole or not at all. Only a device file is replaced.

        Parameters
        ----------
        path : str or path
        """
        keys = {"format_version": FORMAT_VERSION, **self.model_dump(exclude_defaults=True)}
        DEVICE_FILE.check_output(path)
        write_atomically(path, tomli_w.dumps(keys))

    @property
    def n_spins(self) -> int:
        """The number of spins, and so of qubits."""
        return len(self.spins)

    @property
    def is_large(self) -> bool:
        """Whether it has over five spins, so that only delays and one-spin pulses are simulated."""
        return self.n_spins > MAX_GATE_SPINS

    @property
    def channels(self) -> list[list[int]]:
        """The spins on each RF channel."""
        names = [spin.channel_name for spin in self.spins]
        return [[k for k, own in enumerate(names) if own == name] for name in dict.fromkeys(names)]

    @property
    def shares_channels(self) -> bool:
        """Whether a pulse for one spin also acts on another."""
        return len(self.channels) < self.n_spins

    @property
    def spin_names(self) -> list[str]:
        """Each spin's nucleus, or "spin 0" and so on if two have the same."""
        nuclei = [spin.nucleus for spin in self.spins]
        is_clear = len(set(nuclei)) == len(nuclei)
        return nuclei if is_clear else [f"spin {index}" for index in range(len(nuclei))]

    def j_hz(self, a: int, b: int) -> float:
        """The coupling that the controller believes in; 0 for uncoupled spins.

        Parameters
        ----------
        a, b : int
            The two spins.

        Returns
        -------
        float
        """
        return next((c.j_hz for c in self.couplings if set(c.spins) == {a, b}), 0.0)

    def check_width(self, width: int, what: str = "the circuit has {} qubits") -> None:
        """Refuse something that needs more spins than there are."""
        if width > self.n_spins:
            spins = f"device {self.name!r} has only {self.n_spins} spins"
            raise ValueError(f"{what.format(width)}, but {spins}")

    def check_small(self, what: str) -> None:
        """Refuse something that a large molecule cannot do.

        Parameters
        ----------
        what : str
            What the error calls it.
        """
        if self.is_large:
            raise ValueError(
                f"{what} needs at most {MAX_GATE_SPINS} spins, but device {self.name!r} has "
                f"{self.n_spins}. It takes delays and hard pulses, and gives states and spectra"
            )

    def replace(self, **keys: object) -> Self:
        """A validated copy with these keys changed. Its provenance forgets the changed numbers.

        Parameters
        ----------
        **keys
            Arguments of the class.

        Returns
        -------
        NMRDevice
        """
        new = super().replace(**keys)
        changed = {row.key for row in set(self.parameter_table()) ^ set(new.parameter_table())}
        labels = self.provenance.model_dump(include=set(_ORIGINS))
        kept = {
            name: tuple(key for key in old if key.partition("[")[0] not in changed)
            for name, old in labels.items()
        }
        if "provenance" in keys or kept == labels:
            return new
        return new.replace(provenance=kept)

    def replace_spins(self, **keys: ArrayLike | None) -> Self:
        """A copy with these spin keys, each given once for all spins or as one value per spin.

        Parameters
        ----------
        **keys
            Arguments of `Spin`.

        Returns
        -------
        NMRDevice
        """
        columns = {key: self._per_spin(key, value) for key, value in keys.items()}
        return self.replace(
            spins=[
                spin.replace(**{key: column[index] for key, column in columns.items()})
                for index, spin in enumerate(self.spins)
            ]
        )

    def recalibrated(
        self,
        *,
        larmor_hz: Sequence[float] | None = None,
        t_pi_s: Sequence[float] | None = None,
        phase_correction_rad: Sequence[float] | None = None,
        j_hz: Mapping[tuple[int, int], float] | None = None,
    ) -> Self:
        """The same machine under a controller with new beliefs. The errors become what is left.

        Parameters
        ----------
        larmor_hz, t_pi_s, phase_correction_rad : list of float, optional
            One value for each spin.
        j_hz : dict, optional
            A value for each pair of spins that it names.

        Returns
        -------
        NMRDevice
        """

        def now(key: str) -> np.ndarray:
            return np.array([getattr(spin, key) for spin in self.spins])

        def new(key: str, values: Sequence[float] | None) -> np.ndarray:
            return now(key) if values is None else np.array(self._per_spin(key, values))

        larmor, t_pi = new("larmor_hz", larmor_hz), new("t_pi_s", t_pi_s)
        correction = new("phase_correction_rad", phase_correction_rad)
        couplings = {frozenset(coupling.spins): coupling for coupling in self.couplings}
        for pair, j in (j_hz or {}).items():
            if (old := couplings.get(frozenset(pair))) is None:
                raise invalid("j_hz", "keyed by pairs of coupled spins", pair)
            couplings[frozenset(pair)] = old.replace(
                j_hz=j, j_error_hz=old.j_error_hz + (old.j_hz - j)
            )
        stretch = t_pi / now("t_pi_s")
        return self.replace(couplings=list(couplings.values())).replace_spins(
            larmor_hz=larmor,
            t_pi_s=t_pi,
            phase_correction_rad=correction,
            detuning_hz=now("detuning_hz") + (now("larmor_hz") - larmor),
            amplitude_error=now("amplitude_error") * stretch + (stretch - 1),
            phase_offset_rad=now("phase_offset_rad") + (correction - now("phase_correction_rad")),
        )

    def nominal(self) -> "NMRDevice":
        """The machine as its controller believes it to be: no errors and no noise.

        Returns
        -------
        NMRDevice
        """
        beliefs = {"nucleus", "channel", "larmor_hz", "t_pi_s", "phase_correction_rad"}
        return NMRDevice(
            name=self.name,
            recovery_s=self.recovery_s,
            spins=tuple(Spin(**spin.model_dump(include=beliefs)) for spin in self.spins),
            couplings=tuple(Coupling(spins=c.spins, j_hz=c.j_hz) for c in self.couplings),
        )

    def parameter_table(self) -> list[ParameterRow]:
        """Every number that the device states, and whether it is published, assumed or fitted.

        Returns
        -------
        list of (key, where, value, origin)
        """
        origins = {key: origin for origin in _ORIGINS for key in getattr(self.provenance, origin)}
        names = [spin.nucleus for spin in self.spins]
        if len(set(names)) < len(names):
            names = [f"{name} ({index})" for index, name in enumerate(names)]
        parts: list[tuple[str, str, Record]] = [
            *((names[index], f"[{index}]", spin) for index, spin in enumerate(self.spins)),
            *(("-".join(names[k] for k in c.spins), "", c) for c in self.couplings),
            ("device", "", self),
        ]
        return [
            ParameterRow(key, where, value, origins.get(key + index, origins.get(key, "")))
            for where, index, part in parts
            for key, value in part.model_dump(exclude_unset=True).items()
            if isinstance(value, float)
        ]

    def _repr_html_(self) -> str:
        title = f"NMR device {self.name}: {self.n_spins} spins on {len(self.channels)} channels"
        return html_table(title, self.parameter_table(), [self.provenance.note])

    def _per_spin(self, key: str, value: ArrayLike | None) -> list[float]:
        if np.asarray(value).shape not in ((), (self.n_spins,)):
            raise invalid(key, f"one value, or one for each of the {self.n_spins} spins", value)
        return np.broadcast_to(np.asarray(value), self.n_spins).tolist()


def bundled_devices() -> list[str]:
    """The names that `NMRDevice.load` knows.

    Returns
    -------
    list of str

    Examples
    --------
    >>> "gemini-lab" in bundled_devices()
    True
    """
    return sorted(file.name.removesuffix(".toml") for file in _BUNDLED.iterdir())
