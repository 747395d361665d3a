"""Plays each real clip after minutes of quiet, with and without idle decoding, and compares the events.

Usage: python -m tools.reliability idle [--count CLIPS]
"""

import itertools
import math
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edgerecog.capture.frame import Frame, FrameRequest
from edgerecog.capture.live import MAX_SKIP_S
from edgerecog.capture.selection import FrameSelector
from edgerecog.capture.source import Geometry
from edgerecog.capture.stream import get_time
from edgerecog.capture.video_file import VideoFile
from edgerecog.gallery import Gallery
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.recognition.recognizer import Recognizer

DATA = Path("../shared/data")
QUIET_S = 120
QUIET_SEGMENT_S = 4
FILTERS = "scale=-2:'min(ih,720)',fps=25,setsar=1,format=yuv420p"
ENCODER_OPTIONS = "-an -c:v libx264 -preset veryfast -bf 0 -g 50 -sc_threshold 0"
RATE_OPTIONS = {"variable": "-crf 23", "constant": "-b:v 2M -minrate 2M -maxrate 2M -bufsize 2M -nal-hrd cbr"}


def compare_idle_passages(directory: Path, clip_count: int, clips: Sequence[Path] = ()) -> dict[str, Any]:
    """Return the event times in seconds from each clip's start, for decoding everything and for idling.

    Events during the quiet, for a vehicle that is in the first frame, are given the time zero.
    """
    clips = clips or sorted([*DATA.glob("gate-video/*.mp4"), DATA / "video/gate-front.mp4"])
    recognizer = Recognizer(Gallery())
    results = {}
    for clip, rate in itertools.product(clips[:clip_count], RATE_OPTIONS):
        quiet, traffic = _encode_segments(clip, RATE_OPTIONS[rate])
        event_times_s = []
        for may_idle, quiet_s in ((False, QUIET_SEGMENT_S), (True, QUIET_S)):
            (directory / "joined.ts").write_bytes(quiet * (quiet_s // QUIET_SEGMENT_S) + traffic)
            times_s = _list_event_times(directory / "joined.ts", recognizer, may_idle)
            event_times_s.append([round(max(time_s - quiet_s, 0), 2) for time_s in times_s])
        results[f"{clip.name}, {rate} bit rate"] = event_times_s

    delays_s = [
        actual_s - expected_s
        for expected, actual in results.values()
        if len(expected) == len(actual)
        for expected_s, actual_s in zip(expected, actual, strict=True)
    ]
    return {
        "streams": {name: f"{expected} -> {actual}" for name, (expected, actual) in results.items()},
        "events_without_idling": sum(len(expected) for expected, _ in results.values()),
        "events_with_idling": sum(len(actual) for _, actual in results.values()),
        "streams_whose_counts_differ": sum(
            len(expected) != len(actual) for expected, actual in results.values()
        ),
        "max_delay_s": max(delays_s, default=None),
    }


def _encode_segments(clip: Path, rate_options: str) -> tuple[bytes, bytes]:
    """Encode as a camera would, in MPEG-TS: the clip's first frame held with sensor noise, and the clip."""

    def encode(filter_options: str) -> bytes:
        options = f"{ENCODER_OPTIONS} {rate_options} -vf {filter_options} -f mpegts -"
        return subprocess.check_output(["ffmpeg", "-nostdin", "-v", "error", "-i", clip, *options.split()])

    hold = f"trim=end_frame=1,loop=-1:1,setpts=N/25/TB,noise=alls=3:allf=t -t {QUIET_SEGMENT_S}"
    return encode(f"{FILTERS},{hold}"), encode(FILTERS)


def _list_event_times(path: Path, recognizer: Recognizer, may_idle: bool) -> list[float]:
    """Return when a daemon would publish each event if every packet arrived on time.

    The simulated clock advances by the CPU time of decoding and processing, so it includes each replay.
    """
    video = VideoFile(path, on_warning=lambda message: None)
    selector = FrameSelector(video.info, Geometry(), MAX_SKIP_S, video.report_damage)
    pipeline = Pipeline(recognizer)
    event_times_s = []
    clock_s = -math.inf
    for packet in video.read_packets():
        packet.is_corrupt = False  # The joins break MPEG-TS continuity counters.
        selector.queue.append(packet)
        origin_s = max(clock_s, get_time(packet)) - time.process_time()
        while decoded := selector.select_frame(
            FrameRequest(pipeline.frame_interval_s, may_idle and pipeline.is_idle)
        ):
            frame = Frame(selector.converter.convert_frame(decoded).copy(), get_time(decoded), 0)
            event_times_s += [origin_s + time.process_time() for _ in pipeline.process_frame(frame)]
        clock_s = origin_s + time.process_time()
    video.close()
    return event_times_s + [clock_s for _ in pipeline.flush()]
