"""The HTTP endpoint that a webhook bridge posts to. No message contains more of its URL than the host."""

import contextlib
import logging
import ssl
import time
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, NewConnectionError, SSLError

from edgerecog.errors import SettingsError, WebhookError
from edgerecog.events.tls import create_tls_context
from edgerecog.events.webhook.signature import build_signature_headers

REQUEST_TIMEOUT_S = 15.0


class Receiver:
    """Post signed JSON bodies to `url`. Redirects are not followed.

    `key` is the HMAC key, `ca` is the PEM file of a private certificate authority, and `authorization` is the
    value of the Authorization header. The constructor raises `SettingsError`, and does not connect.
    """

    def __init__(
        self, url: str, key: bytes, ca: Path | None = None, authorization: str | None = None
    ) -> None:
        # urllib3 logs the URL of a malformed response, and a webhook's URL often contains a secret.
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        self._url = _parse_url(url)
        self._key = key
        self._headers = {
            # Events can be hours apart, and a router that has dropped an idle connection causes a timeout.
            "Connection": "close",
            "Content-Type": "application/json",
            "User-Agent": f"edgerecog/{version('edgerecog')}",
            **_build_authorization_header(self._url, authorization),
        }
        self.is_encrypted = self._url.scheme == "https"
        if ca and not self.is_encrypted:
            raise SettingsError(f"'ca' is configured, but http:// is not encrypted; use https://{self}")
        self._pool = urllib3.PoolManager(
            timeout=REQUEST_TIMEOUT_S, retries=False, ssl_context=create_tls_context(ca)
        )

    def __str__(self) -> str:
        return self._url.netloc or ""

    def post_body(self, message_id: str, body: bytes) -> None:
        """Make one attempt. Raises `WebhookError` unless the response has a 2xx status."""
        signature_headers = build_signature_headers(self._key, message_id, time.time(), body)
        headers = {**self._headers, **signature_headers, "Idempotency-Key": message_id}
        try:
            response = self._pool.request(
                "POST", self._url.url, body, headers=headers, preload_content=False, redirect=False
            )
        except HTTPError as error:
            raise WebhookError(f"{self}: {_describe_failure(error)}") from None
        response.close()  # The status alone is the acknowledgment, so the body is not read.
        response.release_conn()

        if not 200 <= response.status < 300:
            remedy = ", a redirect; configure its target as the URL" if 300 <= response.status < 400 else ""
            raise WebhookError(
                f"{self} responded with status {response.status}{remedy}",
                response.status,
                _parse_retry_after(response.headers),
            )


def _parse_url(url: str) -> urllib3.util.Url:
    with contextlib.suppress(ValueError):  # The exception's text contains the URL.
        parts = urllib3.util.parse_url(url.strip())
        if parts.scheme in ("http", "https") and parts.host and parts.host.encode("idna"):
            return parts
    raise SettingsError("invalid webhook URL; expected https://HOST/PATH or http://HOST:PORT/PATH")


def _build_authorization_header(url: urllib3.util.Url, authorization: str | None) -> dict[str, str]:
    """Return the configured header, or else basic authentication with the user and password of `url`."""
    if authorization:
        authorization = authorization.strip()
        if not (authorization.isascii() and authorization.isprintable()):
            raise SettingsError("'authorization' in [webhook] must be one line of ASCII text")
        return {"Authorization": authorization}
    if url.auth:
        user, _, password = url.auth.partition(":")
        login = f"{unquote(user)}:{unquote(password)}"
        return urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
    return {}


def _describe_failure(error: HTTPError) -> str:
    """Return the cause of `error` without urllib3's own text, which may contain the URL."""
    cause = error.args[0] if isinstance(error, SSLError) else error.__cause__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({cause.verify_message}); pass its CA certificate with --ca, "
            "and use the host name that is in its certificate"
        )
    if isinstance(error, SSLError):
        return "the TLS connection failed; check that this port serves https://"
    if isinstance(error, NewConnectionError):
        return getattr(cause, "strerror", None) or "cannot connect"
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return f"no response within {REQUEST_TIMEOUT_S:.0f} s"
    return "the connection ended without a valid response"


def _parse_retry_after(headers: Mapping[str, str]) -> float:
    """Return the seconds that the Retry-After header requests, or 0 if it is absent or invalid."""
    try:
        return urllib3.Retry().parse_retry_after(headers.get("Retry-After", "0"))
    except (InvalidHeader, ValueError, OverflowError):
        return 0.0
