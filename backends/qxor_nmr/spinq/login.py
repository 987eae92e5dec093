"""The account and password, which stay in this process's memory."""

import getpass
import os
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pydantic import SecretStr

from qxor_nmr.spinq.client import Client, Endpoint, connect
from qxor_nmr.spinq.errors import LoginRefused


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
    def session(self, endpoint: Endpoint) -> Iterator[Client]:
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
