"""Decides which requests the server answers.

Other users of the machine can reach a loopback port, and so can any site that the user has open.
The token keeps out both. It travels in a header and never in a cookie, since a browser sends its
cookies to every port of a host, and so to other users' servers. The checks of `Host` and `Origin`
refuse other sites a second time, even one whose name has been pointed at this machine.
"""

import ipaddress
import secrets
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit


class Access:
    """The rules of one server, which listens on `host`."""

    def __init__(self, host: str) -> None:
        self.token = secrets.token_urlsafe(32)
        self._names = {"localhost", host.lower(), socket.gethostname().lower()}

    def is_from_our_page(self, headers: Mapping[str, str]) -> bool:
        """Whether `Host` and `Origin` are ours. Any port will do, as a tunnel may use another."""
        host = headers.get("Host", "")
        if headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
            return False
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name not in self._names:
                # Another site can point its name at this machine, but cannot own its address.
                ipaddress.ip_address(name)
        except ValueError:
            return False
        return True

    def has_token(self, headers: Mapping[str, str]) -> bool:
        given = headers.get("Authorization", "").encode(errors="replace")
        return secrets.compare_digest(given, f"Bearer {self.token}".encode())
