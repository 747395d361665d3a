"""Parse and check the ZeroMQ endpoints of the event socket and the request socket."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass
from pathlib import Path

from edgerecog.config.defaults import DEFAULT_PUBLISH_ENDPOINT
from edgerecog.errors import SettingsError

_TCP_ENDPOINT_PATTERN = re.compile(r"tcp://(?P<host>[\w.*-]+|\[[\w:.%]+\]):(?P<port>[0-9]{1,5})")


@dataclass(frozen=True, slots=True)
class Endpoints:
    """The endpoints of a gate's event (XPUB) socket and request (REP) socket."""

    publish: str
    requests: str


def parse_endpoints(publish: str = DEFAULT_PUBLISH_ENDPOINT, requests: str | None = None) -> Endpoints:
    """Validate and normalize both endpoints. Raises `SettingsError`.

    `requests` defaults to the next TCP port, or to the ipc path with the suffix ".requests".
    """
    publish = _normalize_endpoint(publish)
    if requests is None:
        tcp = _TCP_ENDPOINT_PATTERN.fullmatch(publish)
        requests = f"tcp://{tcp['host']}:{int(tcp['port']) + 1}" if tcp else f"{publish}.requests"
    requests = _normalize_endpoint(requests)
    if requests == publish:
        raise SettingsError(f"'publish' and 'requests' must be different endpoints; both are {publish}")
    return Endpoints(publish, requests)


def is_local(endpoint: str) -> bool:
    """Return whether `endpoint` is an ipc path or a loopback address. A host name counts as remote."""
    tcp = _TCP_ENDPOINT_PATTERN.fullmatch(endpoint)
    if not tcp:
        return endpoint.startswith("ipc://")
    try:
        return ipaddress.ip_address(tcp["host"].strip("[]")).is_loopback
    except ValueError:
        return False


def require_unused_endpoint(endpoint: str) -> None:
    """Raise `OSError` if the path of an ipc endpoint exists and is not a stale socket.

    Binding would delete whatever is at the path, even the socket of a running gate.
    """
    path = Path(endpoint.removeprefix("ipc://"))
    if not (endpoint.startswith("ipc://") and path.exists()):
        return
    if not path.is_socket():
        raise OSError(errno.EADDRINUSE, "the path exists and is not a socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as probe:
        is_stale = probe.connect_ex(str(path)) == errno.ECONNREFUSED
    if not is_stale:
        raise OSError(errno.EADDRINUSE, "the socket is in use")


def _normalize_endpoint(endpoint: str) -> str:
    tcp = _TCP_ENDPOINT_PATTERN.fullmatch(endpoint)
    if tcp and 0 < int(tcp["port"]) < 2**16:
        return endpoint.replace("//localhost:", "//127.0.0.1:")  # ZeroMQ cannot bind to a host name.
    if re.fullmatch(r"ipc://.+", endpoint):
        return endpoint
    raise SettingsError(f"invalid endpoint '{endpoint}'; expected tcp://HOST:PORT or ipc://PATH")
