"""A webhook receiver on loopback, which checks signatures with the Standard Webhooks reference library.

As a process, it appends each accepted message to a file: python -m tools.testing.webhooks PORT FILE
"""

import json
import ssl
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple, Self

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

TEST_SECRET = "whsec_dGhlIHNlY3JldCBvZiB0aGUgdGVzdCByZWNlaXZlcg=="


class WebhookRequest(NamedTuple):
    """A request whose signature is valid. The header names are in lower case."""

    path: str
    headers: dict[str, str]
    payload: dict[str, Any]


Responder = Callable[[WebhookRequest], tuple[int, dict[str, str]]]


class WebhookServer(ThreadingHTTPServer):
    """Serve on a thread until the context ends. `respond` returns the status and headers for a request.

    `requests` has each request that was signed with `secret`. Any other gets the status 401.
    """

    def __init__(
        self, respond: Responder | None = None, port: int = 0, tls_context: ssl.SSLContext | None = None
    ) -> None:
        super().__init__(("127.0.0.1", port), _RequestHandler)
        self.respond = respond or (lambda _: (HTTPStatus.NO_CONTENT, {}))
        self.secret = TEST_SECRET
        self.requests: list[WebhookRequest] = []
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}/hook"
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.shutdown()
        self.server_close()

    def list_payloads(self) -> list[dict[str, Any]]:
        """Return the decoded body of each request, including retries."""
        return [request.payload for request in self.requests]

    def handle_error(self, request: object, client_address: object) -> None:
        """Report any exception other than the disconnection of a killed bridge."""
        if not isinstance(sys.exception(), ConnectionError):
            raise


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: WebhookServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            payload = Webhook(self.server.secret).verify(body, headers)
        except WebhookVerificationError:
            self.send_error(HTTPStatus.UNAUTHORIZED)
            return
        request = WebhookRequest(self.path, headers, payload)
        self.server.requests.append(request)
        status, response_headers = self.server.respond(request)
        self.send_response(status)
        for name, value in ({"Content-Length": "0"} | response_headers).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing."""


def main() -> None:
    """Serve until killed. Each message is written to the file before it is acknowledged."""
    port, path = sys.argv[1:]
    with Path(path).open("ab", buffering=0) as file:

        def store_message(request: WebhookRequest) -> tuple[int, dict[str, str]]:
            record = [request.headers["webhook-id"], request.payload["type"], request.payload.get("seq")]
            file.write(json.dumps(record).encode() + b"\n")
            return HTTPStatus.NO_CONTENT, {}

        WebhookServer(store_message, int(port)).serve_forever()


if __name__ == "__main__":
    main()
