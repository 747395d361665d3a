"""Network cameras on loopback that can be made to fail."""

import base64
import contextlib
import hashlib
import itertools
import json
import random
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple, Self

import cv2

from edgerecog.arrays import BgrImage
from tools.testing.harness import find_free_port, wait_until

USER = "viewer"
PASSWORD = "p@ss$w0rd#+&"  # Of the characters that mediamtx allows, those that need escaping in a URL.


class Certificate(NamedTuple):
    pem_file: Path
    key_file: Path

    def compute_fingerprint(self) -> str:
        return hashlib.sha256(ssl.PEM_cert_to_DER_cert(self.pem_file.read_text())).hexdigest()


def create_certificate(directory: Path, name: str, *openssl_options: object) -> Certificate:
    """Create a certificate with the common name `name`, self-signed unless the options give a CA."""
    certificate = Certificate(directory / f"{name}.pem", directory / f"{name}.key")
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-days",
        "2",
    ]
    command += [
        "-subj",
        f"/CN={name}",
        "-out",
        str(certificate.pem_file),
        "-keyout",
        str(certificate.key_file),
    ]
    subprocess.run([*command, *map(str, openssl_options)], check=True, capture_output=True)
    return certificate


def encode_h264(path: Path, images: Iterable[BgrImage], fps: int, *options: str) -> Path:
    """Encode as a camera does: no B-frames, and a key frame every two seconds. `options` go to ffmpeg."""
    images = iter(images)
    first = next(images)
    command = (
        f"ffmpeg -v error -y -f rawvideo -pix_fmt bgr24 -s {first.shape[1]}x{first.shape[0]} -r {fps} -i - "
        f"-c:v libx264 -preset veryfast -bf 0 -g {2 * fps} -sc_threshold 0 -pix_fmt yuv420p"
    )
    with subprocess.Popen([*command.split(), *options, path], stdin=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdin
        for image in itertools.chain([first], images):
            ffmpeg.stdin.write(image.tobytes())
    if ffmpeg.returncode:
        raise RuntimeError(f"ffmpeg could not write {path}: exit status {ffmpeg.returncode}")
    return path


class RtspCamera:
    """mediamtx, to which ffmpeg publishes `clip` in a loop. It is off until `start`."""

    def __init__(
        self,
        directory: Path,
        clip: Path,
        transport: str = "tcp",
        certificate: Certificate | None = None,
        requires_password: bool = True,
    ) -> None:
        self.clip = clip
        self.port = find_free_port()
        self.url = f"rtsp://{USER}@127.0.0.1:{self.port}/gate"
        self._transport = transport
        self._processes: list[subprocess.Popen[bytes]] = []
        reader = {"user": USER, "pass": PASSWORD} if requires_password else {"user": "any"}
        rtp_port = find_free_port() & ~1
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "rtspTransports": [transport],
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                reader | {"permissions": [{"action": "read"}]},
            ],
            "paths": {"gate": {}},
        }
        if certificate:
            tls_address = f"127.0.0.1:{find_free_port()}"
            self.url = f"rtsps://{USER}@{tls_address}/gate"
            settings |= {
                "rtspEncryption": "optional",
                "rtspsAddress": tls_address,
                "rtspServerCert": str(certificate.pem_file),
                "rtspServerKey": str(certificate.key_file),
            }
        self._settings_file = directory / "mediamtx.yml"
        self._settings_file.write_text(json.dumps(settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def start(self) -> None:
        server = subprocess.Popen(["mediamtx", self._settings_file], cwd=self._settings_file.parent)
        self._processes.append(server)
        wait_until(self._is_listening)
        input_options = "ffmpeg -nostdin -v fatal -re -stream_loop -1 -i"
        output_options = (
            f"-c copy -rtsp_transport {self._transport} -f rtsp rtsp://127.0.0.1:{self.port}/gate"
        )
        self._processes.append(subprocess.Popen([*input_options.split(), self.clip, *output_options.split()]))

    def kill(self) -> None:
        while self._processes:
            process = self._processes.pop(0)
            process.kill()
            process.wait()

    def stall(self) -> None:
        """Keep the connections open, but send nothing."""
        self._processes[0].send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._processes[0].send_signal(signal.SIGCONT)

    def send_invalid_bytes(self, duration_s: float) -> None:
        """Answer on the camera's port with random bytes."""
        self.kill()
        generator = random.Random(0)
        deadline_s = time.monotonic() + duration_s
        with socket.create_server(("127.0.0.1", self.port)) as server:
            server.settimeout(0.1)
            while time.monotonic() < deadline_s:
                with contextlib.suppress(OSError), server.accept()[0] as client:
                    client.settimeout(1)
                    client.sendall(generator.randbytes(50_000))

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class MjpegCamera:
    """Serves images in a loop over HTTP: as a stream at `url`, and one per request at `snapshot_url`.

    While `hung` is true, the stream stays open but sends nothing.
    """

    def __init__(
        self,
        images: Iterable[BgrImage],
        fps: float = 10,
        password: str | None = None,
        port: int = 0,
        certificate: Certificate | None = None,
    ) -> None:
        self.show(images)
        self.hung = False
        self.refused_login_count = 0
        self.connection_count = 0
        self._is_closed = False
        self._fps = fps
        self._authorization = password and "Basic " + base64.b64encode(f"{USER}:{password}".encode()).decode()
        handler = type("Handler", (BaseHTTPRequestHandler,), {"do_GET": lambda request: self._serve(request)})
        self._server = ThreadingHTTPServer(("127.0.0.1", port), handler)
        self.port = self._server.server_port
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.pem_file, certificate.key_file)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        origin = (
            f"{'https' if certificate else 'http'}://{f'{USER}@' if password else ''}127.0.0.1:{self.port}"
        )
        self.url = f"{origin}/video"
        self.snapshot_url = f"{origin}/snapshot"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed = True
        self._server.shutdown()
        self._server.server_close()

    def show(self, images: Iterable[BgrImage], first: Iterable[BgrImage] = ()) -> None:
        """Send `first` once, and then `images` in a loop."""
        self._jpegs = itertools.chain(_encode_jpegs(first), itertools.cycle(_encode_jpegs(images)))

    def send_damaged_frame(self) -> None:
        jpeg = next(self._jpegs)
        self._jpegs = itertools.chain([random.Random(0).randbytes(len(jpeg))], self._jpegs)

    def _serve(self, request: BaseHTTPRequestHandler) -> None:
        with contextlib.suppress(OSError):
            authorization = request.headers["Authorization"]
            if self._authorization and authorization != self._authorization:
                self.refused_login_count += authorization is not None
                _send_headers(request, 401, {"WWW-Authenticate": 'Basic realm="camera"'})
            elif request.path == "/snapshot":
                jpeg = next(self._jpegs)
                _send_headers(request, 200, {"Content-Type": "image/jpeg", "Content-Length": str(len(jpeg))})
                request.wfile.write(jpeg)
            elif request.path == "/video":
                self._send_stream(request)
            elif request.path == "/":
                _send_headers(request, 200, {"Content-Type": "text/html"})
                request.wfile.write(b"<!doctype html><title>Camera</title><p>Please log in.")
            else:
                _send_headers(request, 404, {})

    def _send_stream(self, request: BaseHTTPRequestHandler) -> None:
        self.connection_count += 1
        _send_headers(request, 200, {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
        while not self._is_closed:
            if not self.hung:
                jpeg = next(self._jpegs)
                header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                request.wfile.write(header + jpeg + b"\r\n")
            time.sleep(1 / self._fps)


def _encode_jpegs(images: Iterable[BgrImage]) -> list[bytes]:
    return [cv2.imencode(".jpg", image)[1].tobytes() for image in images]


def _send_headers(request: BaseHTTPRequestHandler, status: int, headers: dict[str, str]) -> None:
    request.send_response_only(status)
    for name, value in headers.items():
        request.send_header(name, value)
    request.end_headers()
