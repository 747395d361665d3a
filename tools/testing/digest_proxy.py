"""A loopback proxy that adds Digest authentication (RFC 7616) to an RTSP or HTTP server."""

import contextlib
import hashlib
import re
import select
import socket
import socketserver
import threading
from collections.abc import Sequence
from typing import Self
from urllib.request import parse_http_list, parse_keqv_list

from tools.testing.cameras import PASSWORD, USER

REALM = "camera"
NONCE = "6f1d3c0a9b"


class DigestProxy:
    """Offers one challenge for each of `algorithms`, and relays a connection once it has answered one."""

    def __init__(self, target_port: int, algorithms: Sequence[str]) -> None:
        self._target_port = target_port
        self._algorithms = algorithms
        methods = {"handle": lambda handler: self._serve(handler.request)}
        handler_class = type("Handler", (socketserver.BaseRequestHandler,), methods)
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler_class)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while request := client.recv(65536).decode():
                if self._is_authorized(request):
                    self._relay(client, re.sub(r"Authorization: .*\r\n", "", request).encode())
                    return
                client.sendall(self._format_challenge(request).encode())

    def _is_authorized(self, request: str) -> bool:
        header = re.search(r"Authorization: Digest (.*)\r\n", request)
        if not header:
            return False
        fields = parse_keqv_list(parse_http_list(header[1]))
        algorithm = fields.get("algorithm", "MD5")
        if algorithm not in self._algorithms:
            return False

        def compute_digest(*parts: str) -> str:
            return hashlib.new(algorithm.replace("-", ""), ":".join(parts).encode()).hexdigest()

        method = request.split()[0]
        expected = compute_digest(
            compute_digest(USER, REALM, PASSWORD), NONCE, compute_digest(method, fields["uri"])
        )
        return fields["response"] == expected

    def _format_challenge(self, request: str) -> str:
        protocol = request.splitlines()[0].split()[-1]
        lines = [f"{protocol} 401 Unauthorized", *re.findall(r"CSeq: \d+", request), "Content-Length: 0"]
        for algorithm in self._algorithms:
            lines.append(
                f'WWW-Authenticate: Digest realm="{REALM}", nonce="{NONCE}", algorithm="{algorithm}"'
            )
        return "\r\n".join(lines) + "\r\n\r\n"

    def _relay(self, client: socket.socket, first_request: bytes) -> None:
        with socket.create_connection(("127.0.0.1", self._target_port)) as server:
            server.sendall(first_request)
            while True:
                for sender in select.select([client, server], [], [])[0]:
                    data = sender.recv(65536)
                    if not data:
                        return
                    (server if sender is client else client).sendall(data)
