"""A stand-in for an instrument: its protocol, served by the simulated spins.

`server` speaks the Gemini Lab's protocol, and `spectrometer` simulates its tasks. `quasar_server`
does both for the Gemini Mini and the Triangulum.
"""

import os
from typing import Self

from qxor_common.checks import check_finite, invalid
from qxor_nmr.device import NMRDevice
from qxor_nmr.spinq.contact import Convention
from qxor_nmr.spinq.driver import ModelName, choose_model
from qxor_nmr.spinq.emulator.quasar_server import QuasarServer
from qxor_nmr.spinq.emulator.server import TaskServer
from qxor_nmr.spinq.tasks import RECOVERY_S


class Emulator:
    """Serves a SpinQ machine's protocol from a background thread, inside a `with` block.

    Parameters
    ----------
    device : str, path or NMRDevice, optional
        The simulated spins. By default the bundled device for `model`.
    model : {"lab", "mini", "triangulum"}, optional
        By default a Gemini Lab, or a Triangulum for three spins on one channel.
    host : str, default="127.0.0.1"
        The address to listen on. Only this computer can reach the default.
    port : int, default=0
        The TCP port, or 0 for any free one.
    password : str, optional
        What a login must give. By default any login is accepted.
    acquisition_s : float, default=0
        Seconds to wait for each acquisition, where the instrument takes 15.
    convention : Convention, optional
        The bit order, the matrix orientation and the meaning of an offset to answer with.
    seed : int, optional
        Fixes the course of the random drift and the receiver noise.

    Attributes
    ----------
    port : int
        The port that it listens on.
    tasks : list of dict
        Each task that it has accepted, as it was sent.

    Notes
    -----
    Gates are plain pulses around a J delay, or selective pulses on a shared channel. A Lab answers
    gate, pulse, tomography, decay, Rabi, T1 and T2 tasks. It refuses others, and custom gates,
    gradients, carrier shifts and sampling delays. Only decays send charts or can start from thermal
    equilibrium, and `relaxation_time` is passed over. The noise on each Pauli is the device's
    `receiver_noise`, averaged over the 10 kHz samples in half of T2*.

    Examples
    --------
    >>> from qxor_nmr import SpinQBackend
    >>> with Emulator(model="mini") as emulator:
    ...     contact = SpinQBackend("127.0.0.1", emulator.port, model="mini").first_contact()
    >>> min(contact.fidelities.values()) > 0.95
    True
    """

    def __init__(
        self,
        device: str | os.PathLike[str] | NMRDevice | None = None,
        *,
        model: ModelName | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        password: str | None = None,
        acquisition_s: float = 0.0,
        convention: Convention = Convention(),  # noqa: B008
        seed: int | None = None,
    ) -> None:
        if not 0 <= check_finite("acquisition_s", acquisition_s) <= 3600:
            raise invalid("acquisition_s", "from 0 to 3600", acquisition_s)
        if not isinstance(port, int) or not 0 <= port <= 65535:
            raise invalid("port", "an integer from 0 to 65535", port)
        if not host:
            raise invalid("host", "an address to listen on", host)
        machine, device = choose_model(model, device)
        is_lab = machine.name == "lab"
        server = TaskServer if is_lab else QuasarServer
        # A Lab waits once for each acquisition, and the others once for the whole task.
        wait_s = acquisition_s if is_lab else acquisition_s * machine.seconds_per_task / RECOVERY_S
        try:
            self._server = server((host, port), device, convention, password, wait_s, seed)
        except OSError as error:
            raise OSError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
        self.port: int = self._server.server_address[1]
        self.tasks = self._server.tasks

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()
