"""Opens RTSP and HTTP cameras, and explains their failures.

FFmpeg's messages and PyAV's exceptions contain the URL, so only their codes are used.
"""

import errno
import socket
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from edgerecog.capture.source import Source
from edgerecog.errors import CameraAuthenticationError, CameraError

OPEN_TIMEOUT_S = 5  # With READ_TIMEOUT_S, short enough to report a hung camera within 15 s.
READ_TIMEOUT_S = 5
DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
PROBE_OPTIONS = {"analyzeduration": "500000", "fpsprobesize": "0"}  # In microseconds; the default is 5 s.
RTSP_OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # A lost datagram smears the image until the next key frame.
    "allowed_media_types": "video",
    "buffer_size": str(4 << 20),  # For UDP, which must hold a whole key frame.
}

REASONS_BY_ERRNO = {
    errno.ECONNREFUSED: "it refused the connection; check the port",
    errno.ECONNRESET: "it closed the connection",
    errno.EPIPE: "it closed the connection",
    errno.EIO: "it closed the connection, or did not send a video stream; check the scheme, port and path",
    errno.EHOSTUNREACH: "there is no route to it",
    errno.ENETUNREACH: "the network is unreachable",
    errno.EPROTONOSUPPORT: "it accepts neither TCP nor UDP transport",
}
REASONS_BY_TYPE: dict[type[Exception], str] = {
    av.error.HTTPNotFoundError: "it has no stream at that path (status 404)",
    av.error.HTTPBadRequestError: "it rejected the request (status 400); check the scheme and path",
    av.error.HTTPServerError: "it reported an internal error (status 5xx), or has too many clients",
    av.error.HTTPClientError: "it rejected the request (status 4xx); check the path and its limit on clients",
    av.error.ExitError: "it stopped answering",
    TimeoutError: "it stopped answering",
    av.error.InvalidDataError: "its reply is not a video stream or an image; check the scheme, port and path",
    EOFError: "it closed the connection",
    socket.gaierror: "its host name is unknown",
}


class NetworkCamera:
    """Opens connections to one camera. TLS trust is established once, and lasts as long as `stack`."""

    def __init__(self, source: Source, stack: ExitStack) -> None:
        self._url = source.address
        parts = urlsplit(source.name)
        self._address = (parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme])
        self._has_credentials = urlsplit(source.address).username is not None
        self._options = PROBE_OPTIONS | (RTSP_OPTIONS if parts.scheme.startswith("rtsp") else {})
        try:
            if parts.scheme in ("rtsps", "https"):
                from edgerecog.capture.tls import build_tls_options  # OpenSSL costs several megabytes.

                self._options |= build_tls_options(self._address, source.trust, OPEN_TIMEOUT_S, stack)
        except OSError as error:
            raise CameraError(explain_error(error)) from None

    def open_container(self) -> InputContainer:
        """Connect and probe the stream. Raises CameraError."""
        timeout_at_s = time.monotonic() + OPEN_TIMEOUT_S
        try:
            return av.open(self._url, "r", options=self._options, timeout=(OPEN_TIMEOUT_S, READ_TIMEOUT_S))
        except av.error.HTTPUnauthorizedError:
            if not self._has_credentials:
                raise CameraError("it requires a user and password; write SCHEME://USER@HOST/...") from None
            raise CameraAuthenticationError("it refused the user or password") from None
        except av.error.HTTPForbiddenError:
            raise CameraAuthenticationError(
                "it refused this user access to the stream (status 403), or has locked this address out"
            ) from None
        except av.FFmpegError as error:
            if time.monotonic() >= timeout_at_s and isinstance(error, av.error.InvalidDataError):
                raise CameraError(REASONS_BY_TYPE[TimeoutError]) from None  # RTSP reports a timeout this way.
            raise CameraError(self._explain_open_error(error)) from None

    def _explain_open_error(self, error: av.FFmpegError) -> str:
        if error.errno == errno.EIO:  # FFmpeg's code for a failed name lookup, among other things.
            try:
                socket.getaddrinfo(*self._address)
            except socket.gaierror as lookup_error:
                return explain_error(lookup_error)
        return explain_error(error)


def explain_error(error: av.FFmpegError | OSError) -> str:
    """Return the cause of a failure to open or read a stream, without the URL."""
    for error_type, reason in REASONS_BY_TYPE.items():
        if isinstance(error, error_type):
            return reason
    return REASONS_BY_ERRNO.get(error.errno or 0, f"the stream failed: {error.strerror}")
