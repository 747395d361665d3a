"""The TLS context with which a bridge connects to its destination."""

import ssl
from pathlib import Path

from edgerecog.errors import SettingsError


def create_tls_context(
    ca: Path | None, certificate: Path | None = None, key: Path | None = None
) -> ssl.SSLContext:
    """Return a client context that trusts `ca`, or else the system's CAs. Raises `SettingsError`.

    `certificate` and `key` are the PEM files of an optional client certificate.
    """
    current_path = ca  # The file to name in an error.
    try:
        context = ssl.create_default_context(cafile=ca)
        # Python 3.13 sets this flag, which rejects a CA with no keyUsage extension, as mosquitto-tls(7)
        # makes them. The chain, the validity period and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        current_path = certificate or key
        if current_path:
            context.load_cert_chain(current_path, key, password="")
    except ssl.SSLError as error:
        raise SettingsError(
            f"{current_path}: not a PEM certificate, or its key is missing, mismatched or encrypted"
        ) from error
    except OSError as error:
        raise SettingsError(f"{current_path}: {error.strerror}") from error
    return context
