import dataclasses
import re
import socket
import time
from contextlib import ExitStack, closing

import av
import pytest

from edgerecog import synthetic
from edgerecog.capture import network
from edgerecog.capture.camera import Camera
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.network import NetworkCamera
from edgerecog.capture.receiver import PacketReceiver
from edgerecog.capture.source import TlsTrust, parse_source
from edgerecog.errors import CameraAuthenticationError, CameraError
from tests.capture.support import (
    open_camera,
    poll_camera,
    render_empty_road,
    wait_for_failure,
    wait_for_frame,
)
from tests.markers import needs_rtsp
from tools.testing.cameras import PASSWORD, USER, MjpegCamera, RtspCamera, create_certificate, encode_h264
from tools.testing.digest_proxy import DigestProxy
from tools.testing.harness import find_free_port, wait_until


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return encode_h264(tmp_path_factory.mktemp("clip") / "road.mp4", render_empty_road(), 25, "-g", "5")


@pytest.fixture(scope="module")
def open_rtsp_server(tmp_path_factory, clip):
    with RtspCamera(tmp_path_factory.mktemp("server"), clip, requires_password=False) as server:
        server.start()
        read_first_packet(server.url)
        yield server


def read_first_packet(url, password=PASSWORD, trust=None):
    """Connect in this process. A 404 is retried, since ffmpeg may not have started to publish."""
    source = dataclasses.replace(
        parse_source(url, password if "@" in url else None), trust=trust or TlsTrust()
    )

    def try_reading():
        with ExitStack() as stack:
            try:
                container = stack.enter_context(NetworkCamera(source, stack).open_container())
            except CameraError as error:
                if re.search(r"\b404\b", str(error)) and url.endswith("/gate"):
                    return None
                raise
            return next(container.demux(video=0)).size

    return wait_until(try_reading, 20)


def pin(certificate):
    return TlsTrust(fingerprint=bytes.fromhex(certificate.compute_fingerprint()))


@needs_rtsp
def test_rtsp_server_offering_only_udp_gives_frames(tmp_path, clip):
    with RtspCamera(tmp_path, clip, transport="udp") as server, open_camera(server.url, PASSWORD) as camera:
        server.start()
        assert wait_for_frame(camera).image.shape == (240, 320, 3)


@needs_rtsp
@pytest.mark.parametrize("algorithms", [["SHA-256"], ["SHA-256", "MD5"], ["MD5", "SHA-256"]])
def test_rtsp_digest_offering_sha256_gives_packets(open_rtsp_server, algorithms):
    with DigestProxy(open_rtsp_server.port, algorithms) as proxy:
        url = f"rtsp://{USER}@127.0.0.1:{proxy.port}/gate"
        assert read_first_packet(url)
        with pytest.raises(CameraAuthenticationError, match="refused the user or password"):
            read_first_packet(url, "wrong")


def test_http_digest_offering_sha256_gives_packets():
    with MjpegCamera(render_empty_road(), fps=100) as server, DigestProxy(server.port, ["SHA-256"]) as proxy:
        assert read_first_packet(f"http://{USER}@127.0.0.1:{proxy.port}/video")


@pytest.fixture(params=["https", pytest.param("rtsps", marks=needs_rtsp)])
def start_tls_camera(request, tmp_path):
    with ExitStack() as stack:

        def start(certificate):
            if request.param == "https":
                return stack.enter_context(MjpegCamera(render_empty_road(), 100, certificate=certificate)).url
            server = stack.enter_context(
                RtspCamera(tmp_path, request.getfixturevalue("clip"), "tcp", certificate)
            )
            server.start()
            return server.url

        yield start


def test_tls_self_signed_certificate_is_refused_until_pinned(tmp_path, start_tls_camera):
    certificate = create_certificate(tmp_path, "IPC")
    url = start_tls_camera(certificate)
    expected = f'self.signed certificate.*fingerprint = "{certificate.compute_fingerprint()}"'
    with pytest.raises(CameraError, match=expected):
        read_first_packet(url)
    with pytest.raises(CameraError, match="IP address mismatch"):
        read_first_packet(url, trust=TlsTrust(ca_file=certificate.pem_file))
    with pytest.raises(CameraError, match="not the pinned"):
        read_first_packet(url, trust=pin(create_certificate(tmp_path, "other")))
    assert read_first_packet(url, trust=pin(certificate))


def test_tls_issued_certificate_is_verified_by_ca_system_or_pin(tmp_path, start_tls_camera, monkeypatch):
    authority = create_certificate(tmp_path, "authority")
    certificate = create_certificate(
        tmp_path,
        "camera",
        *("-CA", authority.pem_file, "-CAkey", authority.key_file),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
    )
    url = start_tls_camera(certificate)
    with pytest.raises(CameraError, match="not trusted"):
        read_first_packet(url)
    assert read_first_packet(url, trust=TlsTrust(ca_file=authority.pem_file))
    assert read_first_packet(url, trust=pin(certificate))
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.pem_file))
    assert read_first_packet(url)


def test_tls_certificate_swapped_after_our_handshake_is_refused_by_ffmpeg(
    tmp_path, start_tls_camera, monkeypatch
):
    (tmp_path / "other").mkdir()
    trusted = create_certificate(tmp_path / "other", "IPC")
    url = start_tls_camera(create_certificate(tmp_path, "IPC"))
    with MjpegCamera(render_empty_road(), certificate=trusted) as trusted_server:
        connect = socket.create_connection
        monkeypatch.setattr(
            socket, "create_connection", lambda _, timeout: connect(("127.0.0.1", trusted_server.port))
        )
        with pytest.raises(CameraError, match="closed the connection"):
            read_first_packet(url, trust=pin(trusted))


def test_snapshot_url_is_polled_at_the_requested_interval():
    with (
        MjpegCamera(render_empty_road(), password=PASSWORD) as server,
        open_camera(server.snapshot_url, PASSWORD) as camera,
    ):
        frames = [wait_for_frame(camera, FrameRequest(0.2)) for _ in range(4)]
        assert frames[-1].image.shape == (240, 320, 3)
        assert frames[-1].time_s - frames[0].time_s >= 0.59
        assert camera.health.state == "up"


def test_open_failures_each_give_their_cause_without_the_password(monkeypatch):
    monkeypatch.setattr(network, "OPEN_TIMEOUT_S", 0.5)
    with (
        MjpegCamera(render_empty_road(), password=PASSWORD) as server,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        origin = f"{USER}@127.0.0.1:{server.port}"
        expected_reasons = {
            f"http://{origin}/absent": "no stream at that path",
            f"http://{origin}/": "a video stream; check",
            f"https://{origin}/video": "TLS handshake failed",
            f"http://127.0.0.1:{server.port}/video": "requires a user and password",
            f"rtsp://{USER}@127.0.0.1:{find_free_port()}/1": "refused the connection",
            f"rtsps://{USER}@127.0.0.1:{find_free_port()}/1": "refused the connection",
            f"rtsp://{USER}@127.0.0.1:{silent.getsockname()[1]}/1": "stopped answering",
        }
        for url, reason in expected_reasons.items():
            with pytest.raises(CameraError, match=reason) as failure:
                read_first_packet(url)
            assert "w0rd" not in str(failure.value)


def test_open_with_failed_name_lookup_says_the_host_is_unknown(monkeypatch):
    def fail_lookup(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(av, "open", lambda *arguments, **options: av.error.err_check(-5))
    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    with pytest.raises(CameraError, match="host name is unknown"):
        read_first_packet("rtsp://localhost/1")


def test_password_refused_backs_off_for_minutes_until_reconfigured(capfd):
    clock_offset_s = 0
    password = "a@b/c%40 d:é"
    with MjpegCamera(render_empty_road(), password=password) as server:
        source = parse_source(server.url, "wrong-s3cret")
        with closing(Camera(source, lambda: time.monotonic() + clock_offset_s)) as camera:
            assert "refused the user or password; the next attempt is in 5 minutes" in wait_for_failure(
                camera
            )
            clock_offset_s = 280
            for _ in range(5):
                poll_camera(camera)
            assert server.refused_login_count == 1

            clock_offset_s = 301
            wait_until(lambda: poll_camera(camera) or "in 10 minutes" in camera.health.reason)
            camera.reconfigure(source)
            wait_until(lambda: poll_camera(camera) or "in 20 minutes" in camera.health.reason)
            assert server.refused_login_count == 3

            camera.reconfigure(parse_source(server.url, password))
            wait_for_frame(camera)
            assert camera.health.state == "up"
    assert "s3cret" not in str(capfd.readouterr())


@needs_rtsp
def test_rtsp_server_that_stalls_is_reported_as_not_answering(tmp_path, clip, monkeypatch):
    monkeypatch.setattr(network, "READ_TIMEOUT_S", 1)
    with RtspCamera(tmp_path, clip) as server:
        server.start()
        read_first_packet(server.url)
        with closing(PacketReceiver(parse_source(server.url, PASSWORD))) as receiver:
            wait_until(lambda: receiver.packets)
            server.stall()
            assert "stopped answering" in str(wait_until(lambda: receiver.error))
            server.kill()


@needs_rtsp
def test_rtsp_camera_absent_then_invalid_then_larger_recovers_with_an_outage(tmp_path, clip):
    with RtspCamera(tmp_path, clip) as server, open_camera(server.url, PASSWORD) as camera:
        assert "refused the connection" in wait_for_failure(camera)
        server.start()
        before = wait_for_frame(camera)
        server.send_invalid_bytes(0.6)
        wait_for_failure(camera)
        server.clip = encode_h264(tmp_path / "large.mp4", render_empty_road((640, 360), 1), 25, "-g", "5")
        server.start()
        after = wait_for_frame(camera)
        assert (before.image.shape, after.image.shape) == ((240, 320, 3), (360, 640, 3))
        assert after.outage_s > 0.6
        assert camera.health.state == "up"


def test_mjpeg_stream_with_a_damaged_frame_stays_connected():
    with MjpegCamera(render_empty_road(), fps=20) as server, open_camera(server.url) as camera:
        wait_for_frame(camera)

        def count_damage():
            server.send_damaged_frame()
            for _ in range(5):
                wait_for_frame(camera)
            return camera.statistics.damaged_frame_count

        wait_until(count_damage)
        assert (camera.health.state, server.connection_count) == ("up", 1)


def test_mjpeg_stream_that_changes_size_gives_the_new_size():
    with MjpegCamera(render_empty_road()) as server, open_camera(server.url) as camera:
        assert wait_for_frame(camera).image.shape == (240, 320, 3)
        server.show([synthetic.render_photo(design=1, seed=1)])
        wait_until(lambda: wait_for_frame(camera).image.shape == (480, 640, 3))
        assert camera.health.state == "up"
