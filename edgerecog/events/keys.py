"""Create and read CURVE key files, and authenticate clients by their public keys."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.utils import z85

from edgerecog.errors import SettingsError

KEY_BYTES = 32
# libzmq sends authentication requests to this endpoint: https://rfc.zeromq.org/spec/27/
ZAP_ENDPOINT = "inproc://zeromq.zap.01"

Socket = zmq.Socket[bytes]


@dataclass(frozen=True, slots=True)
class KeyPair:
    """A CURVE public key and secret key, both Z85-encoded."""

    public: bytes
    secret: bytes = field(repr=False)


def create_key_files(stem: Path) -> tuple[Path, Path]:
    """Write a new key pair to STEM.key (mode 0644) and STEM.key_secret (0600), and return both paths.

    Raises `SettingsError` if either file exists or cannot be written.
    """
    from zmq import auth  # It imports asyncio, which would slow the startup of a gate without keys.

    public_path = stem.with_name(f"{stem.name}.key")
    secret_path = stem.with_name(f"{stem.name}.key_secret")
    if public_path.exists() or secret_path.exists():
        raise SettingsError(f"{stem}: key files with this name exist; choose another name, or delete them")
    previous_umask = os.umask(0o077)
    try:
        auth.create_certificates(stem.parent, stem.name)
        public_path.chmod(0o644)
    except OSError as error:
        raise SettingsError(f"{public_path}: {error.strerror}") from error
    finally:
        os.umask(previous_umask)
    return public_path, secret_path


def read_public_key(path: Path) -> bytes:
    """Return the Z85 public key of a .key or .key_secret file. Raises `SettingsError`."""
    public_key, _ = _read_key_file(path)
    return public_key


def read_key_pair(path: Path) -> KeyPair:
    """Return both keys of a .key_secret file. Raises `SettingsError`."""
    public_key, secret_key = _read_key_file(path)
    if secret_key is None:
        raise SettingsError(f"{path}: contains no secret key; specify the .key_secret file")
    return KeyPair(public_key, secret_key)


def _read_key_file(path: Path) -> tuple[bytes, bytes | None]:
    from zmq import auth

    try:
        keys = auth.load_certificate(path)
        if any(key is not None and len(z85.decode(key)) != KEY_BYTES for key in keys):
            raise ValueError(f"a key is not {KEY_BYTES} bytes long")
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror or 'no such key file'}") from error
    except Exception as error:  # pyzmq raises ValueError, KeyError, IndexError or struct.error.
        raise SettingsError(f"{path}: not a key file; create one with 'edgerecog keys'") from error
    return keys


class ZapAuthenticator:
    """A ZAP handler that accepts only CURVE clients whose Z85 public key is in `client_keys`.

    It has no thread. The owner polls `socket`, and calls `handle_request` when it is readable.
    """

    def __init__(self, context: zmq.Context[Socket], client_keys: Iterable[bytes]) -> None:
        self._client_keys = frozenset(client_keys)
        self.socket = context.socket(zmq.REP)
        self.socket.bind(ZAP_ENDPOINT)

    def handle_request(self) -> None:
        """Accept or reject one connecting peer."""
        frames = self.socket.recv_multipart()
        version, request_id, _domain, _address, _identity, mechanism, *credentials = frames
        is_authorized = mechanism == b"CURVE" and z85.encode(credentials[0]) in self._client_keys
        status_code = b"200" if is_authorized else b"400"
        self.socket.send_multipart([version, request_id, status_code, b"", b"", b""])
