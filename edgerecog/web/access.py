"""Authorize HTTP requests, and add security headers to responses.

The bearer token is sent in a header and never in a cookie, which prevents cross-site request forgery.
"""

from pathlib import Path

import msgspec
from flask import Response, abort, request
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser, ParsingError
from waitress.utilities import Error

from edgerecog.config.token import is_valid_token
from edgerecog.web.address import AUTHORITY_PATTERN, ListenAddress, is_loopback

# The page's static files and the API's description, which are the same on every gate.
PUBLIC_ENDPOINTS = ("index", "static", "api.get_openapi_document")
LOOPBACK_PUBLIC_ENDPOINTS = ("metrics", "healthz")
PROXY_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Real-IP")
TOKEN_REQUIRED_MESSAGE = "this needs the gate's token, which 'edgerecog page' prints"
MAX_UNAUTHENTICATED_BODY_BYTES = 16 << 10
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def authorize_request(address: ListenAddress, state_directory: Path) -> None:
    """Abort the current request with 403 for a foreign host or origin, or with 401 for a wrong token.

    It runs before every route, and before a 404 is reported.
    """
    authority = request.headers.get("Host", "").lower()
    match = AUTHORITY_PATTERN.fullmatch(authority)
    if not match or not address.accepts_host(match["host"]):
        abort(403, "this gate does not answer to that name; list it under 'hosts' in [web]")
    if request.endpoint in PUBLIC_ENDPOINTS:
        return

    origin = request.headers.get("Origin", f"http://{authority}").lower()
    origin_authority = origin.partition("://")[2]
    if origin_authority != authority or request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        abort(403, "requests from other sites are refused")

    is_proxied = any(name in request.headers for name in PROXY_HEADERS)
    is_local = is_loopback(request.remote_addr or "") and is_loopback(match["host"]) and not is_proxied
    if is_local and request.endpoint in LOOPBACK_PUBLIC_ENDPOINTS:
        return
    if not _has_valid_token(request.headers.get("Authorization", ""), state_directory):
        abort(401, TOKEN_REQUIRED_MESSAGE)


class _UnauthorizedError(Error):
    """The response of `authorize_request` to a wrong token, for a request that never reaches Flask."""

    def to_response(  # type: ignore[override]  # The stub has str where Waitress returns bytes.
        self, ident: str | None = None
    ) -> tuple[str, list[tuple[str, str]], bytes]:
        headers = [("Content-Type", "application/json"), ("WWW-Authenticate", "Bearer")]
        return "401 Unauthorized", headers, msgspec.json.encode({"error": self.body})


def create_guarded_channel(state_directory: Path) -> type[HTTPChannel]:
    """Return a Waitress channel class that rejects a large unauthenticated request at its header.

    Waitress buffers the whole body before any route runs, so `authorize_request` would be too late.
    """

    class GuardedParser(HTTPRequestParser):
        def received(self, data: bytes) -> int:
            consumed_count = super().received(data)
            if self.error and self.error.body == TOKEN_REQUIRED_MESSAGE:  # Waitress would respond with 400.
                self.error = _UnauthorizedError(TOKEN_REQUIRED_MESSAGE)
            return consumed_count

        def parse_header(self, header_plus: bytes) -> None:
            super().parse_header(header_plus)
            may_be_large = self.chunked or self.content_length > MAX_UNAUTHENTICATED_BODY_BYTES
            if may_be_large and not _has_valid_token(self.headers.get("AUTHORIZATION", ""), state_directory):
                raise ParsingError(TOKEN_REQUIRED_MESSAGE)

    class GuardedChannel(HTTPChannel):
        parser_class = GuardedParser

    return GuardedChannel


def _has_valid_token(authorization: str, state_directory: Path) -> bool:
    scheme, _, token = authorization.partition(" ")
    return scheme == "Bearer" and is_valid_token(state_directory, token)


def add_security_headers(response: Response) -> Response:
    """Add `SECURITY_HEADERS`, and the authentication challenge of a 401, to `response` in place."""
    response.headers.update(SECURITY_HEADERS)
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
