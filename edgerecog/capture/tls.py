"""Chooses the FFmpeg options that verify a camera's certificate, and explains why one is refused."""

import hashlib
import socket
import ssl
import tempfile
from contextlib import ExitStack
from typing import Any

from edgerecog.capture.source import TlsTrust
from edgerecog.errors import CameraError

SYSTEM_CA_FILE = "/etc/ssl/certs/ca-certificates.crt"


def build_tls_options(
    address: tuple[str, int], trust: TlsTrust, timeout_s: float, stack: ExitStack
) -> dict[str, str]:
    """Return options with which FFmpeg accepts only a trusted certificate. They are valid within `stack`.

    FFmpeg reports every TLS failure as an I/O error, so a handshake of our own comes first.
    Raises CameraError, or OSError if the camera is unreachable.
    """
    try:
        if trust.fingerprint:
            return _pin_certificate(address, trust.fingerprint, timeout_s, stack)
        return _verify_chain(address, trust, timeout_s)
    except ssl.SSLError as error:
        raise CameraError(
            f"the TLS handshake failed ({error.reason}); check that the port serves TLS 1.2 or later"
        ) from None


def _verify_chain(address: tuple[str, int], trust: TlsTrust, timeout_s: float) -> dict[str, str]:
    ca_file = str(trust.ca_file or ssl.get_default_verify_paths().cafile or SYSTEM_CA_FILE)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(ca_file)
    except OSError:
        raise CameraError(
            f"{ca_file} is not a readable PEM file of certificates; check 'ca' in [camera]"
        ) from None
    try:
        _fetch_certificate(address, context, timeout_s)
    except ssl.SSLCertVerificationError as error:
        certificate, _ = _fetch_certificate(address, _create_unverified_context(), timeout_s)
        fingerprint = hashlib.sha256(certificate).hexdigest()
        raise CameraError(
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}); in [camera], set 'ca' to "
            f'its issuer\'s PEM file, or pin it with fingerprint = "{fingerprint}"'
        ) from None
    return {"tls_verify": "1", "ca_file": ca_file}


def _pin_certificate(
    address: tuple[str, int], fingerprint: bytes, timeout_s: float, stack: ExitStack
) -> dict[str, str]:
    """Make the pinned certificate FFmpeg's only trust anchor, under the name that it was issued to."""
    certificate, _ = _fetch_certificate(address, _create_unverified_context(), timeout_s)
    actual = hashlib.sha256(certificate)
    if actual.digest() != fingerprint:
        raise CameraError(
            f"its certificate's fingerprint is {actual.hexdigest()}, not the pinned 'fingerprint'"
        )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=certificate)
    try:
        _, fields = _fetch_certificate(address, context, timeout_s)
    except ssl.SSLCertVerificationError as error:
        raise CameraError(
            f"its pinned certificate is refused ({error.verify_message}); check this machine's date, "
            "or create a new certificate on the camera"
        ) from None
    names = [name for kind, name in fields.get("subjectAltName", ()) if kind in ("DNS", "IP Address")]
    names += [value for part in fields.get("subject", ()) for key, value in part if key == "commonName"]

    pem_file = stack.enter_context(tempfile.NamedTemporaryFile("w", suffix=".pem"))  # noqa: SIM115
    pem_file.write(ssl.DER_cert_to_PEM_cert(certificate))
    pem_file.flush()
    return {"tls_verify": "1", "ca_file": pem_file.name, "verifyhost": names[0] if names else address[0]}


def _create_unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def _fetch_certificate(
    address: tuple[str, int], context: ssl.SSLContext, timeout_s: float
) -> tuple[bytes, Any]:
    """Return the server's certificate in DER, and its fields if `context` verified it. No data is sent."""
    with (
        socket.create_connection(address, timeout_s) as connection,
        context.wrap_socket(connection, server_hostname=address[0]) as tls,
    ):
        return tls.getpeercert(binary_form=True) or b"", tls.getpeercert()
