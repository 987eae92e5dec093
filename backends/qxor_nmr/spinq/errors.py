"""What can go wrong between a client and the instrument."""


class InstrumentError(RuntimeError):
    """The instrument could not be reached, refused something, or gave an unusable answer."""


class ProtocolError(InstrumentError):
    """The other side sent something that the protocol does not allow."""


class LoginRefused(InstrumentError):
    """The instrument did not accept the account and password."""


class TaskLost(InstrumentError):
    """A task was sent, and whether it ran is unknown."""
