"""The web server's listen address, and the host names that it accepts."""

import ipaddress
import re
import socket
from dataclasses import dataclass

from edgerecog.errors import SettingsError

AUTHORITY_PATTERN = re.compile(r"(?P<host>[\w.-]+|\[[\da-fA-F:.]+\])(?::(?P<port>[0-9]{1,5}))?")
MAX_PORT = 65_535

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


def parse_ip(host: str) -> IpAddress | None:
    """Return the address for an IP literal or `localhost`, and None for any other host name."""
    try:
        return ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP literal."""
    ip = parse_ip(host)
    return ip is not None and ip.is_loopback


@dataclass(frozen=True, slots=True)
class ListenAddress:
    """The socket address of the server. `allowed_hosts` are additional host names, in lower case."""

    ip: IpAddress
    port: int
    allowed_hosts: frozenset[str] = frozenset()

    def accepts_host(self, host: str) -> bool:
        """Return whether a request may have `host` in its Host header.

        Unknown names are rejected to prevent DNS rebinding. An IP literal cannot be rebound.
        """
        if host in self.allowed_hosts or is_loopback(host):
            return True
        if self.ip.is_loopback:
            return False
        hostname = socket.gethostname().lower()
        return parse_ip(host) is not None or host in (hostname, f"{hostname}.local")

    @property
    def url(self) -> str:
        """The URL of the page. For a wildcard address, it has this machine's mDNS name."""
        if self.ip.is_unspecified:
            host = f"{socket.gethostname()}.local"
        else:
            host = f"[{self.ip}]" if self.ip.version == 6 else str(self.ip)
        return f"http://{host}:{self.port}/"


def parse_address(listen: str, hosts: tuple[str, ...] = ()) -> ListenAddress:
    """Parse the `listen` and `hosts` settings of [web]. Raises `SettingsError` if either is invalid."""
    match = AUTHORITY_PATTERN.fullmatch(listen)
    ip = parse_ip(match["host"]) if match else None
    port = int(match["port"] or 0) if match else 0
    if ip is None or not 0 < port <= MAX_PORT:
        raise SettingsError(f"the page cannot listen on '{listen}'; write IP:PORT, such as 127.0.0.1:8080")
    for host in hosts:
        if not re.fullmatch(r"[\w.-]+", host):
            raise SettingsError(f"'{host}' in 'hosts' must be a bare host name, such as gate.example")
    return ListenAddress(ip, port, frozenset(host.lower() for host in hosts))
