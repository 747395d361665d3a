"""Skipping quiet packets must save decoding, and must lose no frame that shows a vehicle."""

import av
import cv2
import numpy as np
import pytest

from edgerecog import synthetic
from edgerecog.capture import codec
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.selection import FrameSelector
from edgerecog.capture.source import Geometry
from edgerecog.capture.stream import StreamInfo, Timeline, get_time, set_time
from edgerecog.synthetic import AnimatedSprite, Pose
from tests.capture.support import IDLE, read_recordings, run_ffmpeg
from tests.markers import needs_ffmpeg
from tools.testing.cameras import encode_h264

pytestmark = needs_ffmpeg
FPS = 25
ENCODINGS = {
    "variable-rate": "-crf 23",
    "constant-rate": "-b:v 400k -minrate 400k -maxrate 400k -bufsize 400k -nal-hrd cbr",
    "b-frames": "-crf 23 -bf 3",
    "h265": "-c:v libx265 -preset ultrafast -x265-params log-level=none:scenecut=0:open-gop=0",
}


@pytest.fixture(scope="module")
def images():
    """Eight seconds with a clock. A vehicle crosses the left half from 4.3 to 5.5 s, between key frames."""
    path = [Pose(4.3, 0.25, 1.4, 0.08), Pose(5.5, 0.2, -0.3, 0.05)]
    vehicle = AnimatedSprite(synthetic.draw_vehicle(1, 1), path)
    images = list(synthetic.render_frames(synthetic.draw_road((480, 270)), [vehicle], 8, FPS))
    for index, image in enumerate(images):
        cv2.putText(
            image, f"12:00:0{index // FPS}", (400, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255)
        )
    return images


@pytest.fixture(scope="module")
def clip(images, tmp_path_factory):
    return encode_h264(tmp_path_factory.mktemp("clip") / "lane.mp4", images, FPS)


def load_selector(clip, max_skip_s=4.2, use_hardware=False):
    with av.open(clip) as container:
        stream = container.streams.video[0]
        info = StreamInfo.from_stream(stream)
        selector = FrameSelector(info, Geometry(), max_skip_s, lambda _: None, use_hardware)
        timeline = Timeline(stream)
        for packet in container.demux(stream):
            if packet.size:
                set_time(packet, timeline.advance(packet))
                selector.queue.append(packet)
    return selector


def select_times(selector, request):
    return [get_time(frame) for frame in iter(lambda: selector.select_frame(request), None)]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_idle_vehicle_between_key_frames_is_replayed_with_exact_images(tmp_path, images, encoding):
    clip = encode_h264(tmp_path / "lane.mp4", images, FPS, *ENCODINGS[encoding].split())
    frames, _ = read_recordings(clip, request=IDLE)
    times_s = np.array([frame.position_s for frame in frames])
    assert times_s[:3].tolist() == [0, 2, 4]
    assert np.diff(times_s[(times_s >= 4) & (times_s < 5.8)]) == pytest.approx([0.28] * 6)
    assert not any(frame.outage_s for frame in frames)

    expected = {frame.position_s: frame.image for frame in read_recordings(clip)[0]}
    assert all(np.array_equal(frame.image, expected[frame.position_s]) for frame in frames)


def test_idle_vehicle_is_noticed_within_half_a_second_of_appearing(clip):
    selector = load_selector(clip)
    packets = list(selector.queue)
    selector.queue.clear()
    for packet in packets:
        selector.queue.append(packet)
        select_times(selector, IDLE)
        if selector.wake_count:
            break
    appears_at_s = 4.4
    assert appears_at_s <= get_time(packet) <= appears_at_s + 0.5


@pytest.mark.parametrize(
    ("rotation_deg", "region", "is_noticed"),
    [
        (0, (0.6, 0, 1, 1), False),
        (0, (0, 0, 0.5, 1), True),
        (90, (0, 0, 1, 0.5), True),
        (90, (0, 0.6, 1, 1), False),
    ],
)
def test_idle_motion_counts_only_inside_the_upright_region(clip, rotation_deg, region, is_noticed):
    request = FrameRequest(0.27, is_idle=True, region=region)
    frames, _ = read_recordings(clip, request=request, geometry=Geometry(rotation_deg))
    assert any(4.3 < frame.position_s < 5.5 for frame in frames) == is_noticed


def test_idle_change_too_slow_for_the_probe_is_replayed_at_the_key_frame(tmp_path):
    road = synthetic.draw_road((480, 270))
    clip = encode_h264(tmp_path / "dawn.mp4", (cv2.add(road, index // 2) for index in range(55)), FPS)
    assert select_times(load_selector(clip), IDLE)[:3] == pytest.approx([0, 0.28, 0.56])


def test_request_that_is_not_idle_replays_the_buffer(clip):
    selector = load_selector(clip)
    while len(selector.queue) > 90:
        selector.queue.pop()
    assert select_times(selector, IDLE) == [0, 2]
    assert select_times(selector, FrameRequest(0.5)) == pytest.approx([2.52, 3.04, 3.56])


def test_key_frames_further_apart_than_the_buffer_lose_no_frame(tmp_path, clip):
    run_ffmpeg(
        "-i", clip, "-preset", "veryfast", "-g", 500, "-sc_threshold", 0, "-bf", 0, tmp_path / "long.mp4"
    )
    times_s = select_times(load_selector(tmp_path / "long.mp4", max_skip_s=2), IDLE)
    assert np.diff(times_s) == pytest.approx([0.28] * 28)


def test_hardware_decoder_that_opens_decodes_every_packet(clip, monkeypatch):
    monkeypatch.setitem(codec.HARDWARE_DECODERS, "h264", "h264")  # Stands in for the V4L2 decoder.
    assert len(select_times(load_selector(clip, use_hardware=True), IDLE)) == 29


def test_hardware_decoder_that_gives_no_frames_is_replaced_by_software(clip, monkeypatch):
    monkeypatch.setitem(codec.HARDWARE_DECODERS, "h264", "vp9")
    times_s = select_times(load_selector(clip, use_hardware=True), FrameRequest())
    assert times_s == pytest.approx(np.arange(50, 200) / FPS)
