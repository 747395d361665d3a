"""Measure what decoding a camera's stream costs, and decide whether this machine can sustain a gate on it."""

from contextlib import closing
from dataclasses import dataclass

from edgerecog.capture.camera import Camera
from edgerecog.capture.frame import FrameRequest
from edgerecog.capture.source import Source
from edgerecog.errors import CameraError
from edgerecog.pipeline.pipeline import ACTIVE_FRAME_INTERVAL_S

WARM_UP_S = 1.0  # Covers connecting, and the frames that the camera has buffered.


@dataclass(frozen=True)
class StreamTiming:
    """The cost of a stream while a vehicle moves. The field names are keys of `edgerecog bench --json`.

    Attributes:
        fps: The frames a second that a gate takes from it.
        decoding_cores: The CPU time of the capture process for each second of the stream.
        is_lagging: Whether the capture process alone fell behind the stream.
    """

    width: int
    height: int
    fps: float
    decoding_cores: float
    is_lagging: bool

    def is_sustainable(self, recognition_cores: float, core_count: int) -> bool:
        """Return whether decoding and the single-threaded `recognition_cores` both fit in `core_count`."""
        fits_cores = recognition_cores <= 1 and self.decoding_cores + recognition_cores <= core_count
        return fits_cores and not self.is_lagging


def time_stream(source: Source, duration_s: float) -> StreamTiming:
    """Read `duration_s` of `source` as a busy gate does. Raises `CameraError` if it fails or is too short."""
    times_s: list[float] = []
    cpu_times_s: list[float] = []
    is_lagging = False
    with closing(Camera(source)) as camera:
        measured_from_s = None
        for frame in camera.read_frames(FrameRequest(ACTIVE_FRAME_INTERVAL_S)):
            if measured_from_s is None:
                measured_from_s = frame.time_s + WARM_UP_S
            height, width = frame.image.shape[:2]
            if frame.time_s >= measured_from_s:
                times_s.append(frame.time_s)
                cpu_times_s.append(camera.read_cpu_time())
                is_lagging |= camera.health.is_lagging
                if frame.time_s - times_s[0] >= duration_s:
                    break
    if len(times_s) < 2:
        raise CameraError(f"{source.name} is too short to time; use at least {WARM_UP_S + 1:g} s of video")
    elapsed_s = times_s[-1] - times_s[0]
    decoding_cores = (cpu_times_s[-1] - cpu_times_s[0]) / elapsed_s
    return StreamTiming(width, height, (len(times_s) - 1) / elapsed_s, decoding_cores, is_lagging)
