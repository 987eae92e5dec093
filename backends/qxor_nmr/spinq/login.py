"""Where an instrument is, and the account and password, which stay in this process's memory."""

import getpass
import os
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from pydantic import SecretStr

from qxor_nmr.instrument import LoginRefused

LOGIN_S = 10.0
WRONG_MODEL = "If it is not a {}, name its model: lab, mini or triangulum"
_Client = TypeVar("_Client")


@dataclass(frozen=True)
class Endpoint:
    """Where the instrument is, and how many seconds to wait for it.

    `timeout` bounds silence, and `task_timeout` a whole task with its time in the queue.
    """

    host: str
    port: int
    timeout: float
    task_timeout: float

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def login_refused(endpoint: Endpoint) -> LoginRefused:
    # The server's own words are left out, as they could repeat the password.
    return LoginRefused(
        f"{endpoint} refused the login: "
        "give the account and password in SPINQ_ACCOUNT and SPINQ_PASSWORD"
    )


class Login:
    """Credentials from arguments, else SPINQ_ACCOUNT and SPINQ_PASSWORD, else a hidden prompt.

    A pickle holds none, so another process reads its own environment.
    """

    def __init__(self, account: str | None = None, password: str | None = None) -> None:
        if not isinstance(account, str | None) or not isinstance(password, str | None):
            raise ValueError("`account` and `password` must be text")
        self._account = account
        self._password = None if password is None else SecretStr(password)
        # A name of its own, since the instrument lets an account in only once at a time.
        self._guest = f"qxor-{secrets.token_hex(4)}"
        self._turn = threading.Lock()

    def __reduce__(self) -> tuple[type["Login"], tuple[()]]:
        return Login, ()

    @contextmanager
    def session(
        self,
        endpoint: Endpoint,
        connect: Callable[[Endpoint, str, SecretStr], AbstractContextManager[_Client]],
    ) -> Iterator[_Client]:
        """A logged-in client. Threads take turns."""
        with self._turn, ExitStack() as stack:
            account = self._account or os.environ.get("SPINQ_ACCOUNT")
            password = self._password
            if password is None:
                password = SecretStr(os.environ.get("SPINQ_PASSWORD", ""))
            try:
                client = stack.enter_context(connect(endpoint, account or self._guest, password))
            except LoginRefused:
                if password or not (sys.stdin and sys.stdin.isatty()):
                    raise
                if not account:
                    print(f"Account on {endpoint}: ", end="", file=sys.stderr, flush=True)
                    account = sys.stdin.readline().strip() or self._guest
                password = SecretStr(getpass.getpass(f"Password on {endpoint}: "))
                client = stack.enter_context(connect(endpoint, account, password))
                self._account, self._password = account, password
            yield client
