"""Decides which clients may use the server. It imports little, so that a refusal to start comes at once."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from qtuning.errors import InputError

TOKEN_VARIABLE = "QTUNING_TOKEN"


@dataclass(frozen=True)
class Access:
    token: str | None = None
    local_only: bool = True
    """With no token, only requests addressed to loopback count. Else a web page could reach a server on a
    laptop by pointing its own host name there."""

    @classmethod
    def on(cls, host: str, token: str, anonymous: bool) -> "Access":
        """The rules for a server on this host, or an error if they are unsafe. `token` is empty where none is set."""
        token = token.strip()
        if token and anonymous:
            raise InputError(f"--allow-anonymous does not go with {TOKEN_VARIABLE}. Drop one of the two.")
        if not (token.isascii() and token.isprintable()):
            raise InputError(f"{TOKEN_VARIABLE} cannot go into an HTTP header. Use printable ASCII characters.")
        if not (token or anonymous or is_loopback(host)):
            raise InputError(
                f"Other machines could reach a server on {host!r}. Set {TOKEN_VARIABLE} to a secret that clients "
                "send as a bearer token, or pass --allow-anonymous."
            )
        return cls(token or None, local_only=not (token or anonymous))

    def accepts_token(self, token: str) -> bool:
        return self.token is None or hmac.compare_digest(token.encode(), self.token.encode())

    def accepts_host(self, header: str) -> bool:
        try:
            return not self.local_only or is_loopback(urlsplit(f"//{header}").hostname or "")
        except ValueError:
            return False


def is_loopback(host: str) -> bool:
    """Whether the host is localhost or a loopback address. No other name is looked up, since DNS can change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
