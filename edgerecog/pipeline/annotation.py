"""Writes a video of the pipeline's tracks, states and results, with plates redacted."""

import math
from pathlib import Path

import cv2
import numpy as np

from edgerecog.arrays import BgrImage
from edgerecog.capture.frame import Frame
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.errors import SettingsError
from edgerecog.imaging.redaction import redact_image
from edgerecog.imaging.transforms import resize_image
from edgerecog.pipeline.observer import Observer
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.tracking.geometry import rescale_anchor
from edgerecog.tracking.track import Track, TrackState

FRAME_RATE = 15  # The pipeline's highest rate. A frame is repeated until the next one is due.
MAX_FRAME_DURATION_S = 5.0  # Limits the repetitions across an outage.
MAX_SIDE_PX = 1280
FONT_SCALE = 0.5
LINE_HEIGHT_PX = 18

Color = tuple[int, int, int]
WHITE = (255, 255, 255)
STATE_COLORS = {
    TrackState.TENTATIVE: (0, 230, 255),
    TrackState.REJECTED: (130, 130, 255),
    TrackState.CONFIRMED: (80, 255, 80),
    TrackState.COASTING: (255, 220, 80),
    TrackState.OCCLUDED: (255, 150, 255),
}


class AnnotatedVideoWriter(Observer):
    """Draws each frame that `pipeline` has processed. The MP4 file is complete after `close`."""

    def __init__(self, path: Path, pipeline: Pipeline) -> None:
        self._path = path
        self._pipeline = pipeline
        self._detector = PlateDetector()
        self._writer: cv2.VideoWriter | None = None
        self._image: BgrImage | None = None
        self._written_until_s = 0.0

    def on_frame(self, frame: Frame) -> None:
        if self._writer is None or self._image is None:
            size = _compute_output_size(frame.image)
            self._writer = cv2.VideoWriter(
                str(self._path.absolute()), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), FRAME_RATE, size
            )
            if not self._writer.isOpened():
                raise SettingsError(f"--annotate {self._path} cannot be written; choose another output path")
            self._written_until_s = frame.time_s
        else:
            size = self._image.shape[1], self._image.shape[0]
            self._written_until_s = max(self._written_until_s, frame.time_s - MAX_FRAME_DURATION_S)
            while self._written_until_s + 0.5 / FRAME_RATE < frame.time_s:
                self._writer.write(self._image)
                self._written_until_s += 1 / FRAME_RATE
        self._image = self._draw_frame(frame, size)

    def close(self) -> None:
        """Write the last frame and finish the file."""
        if self._writer is not None and self._image is not None:
            self._writer.write(self._image)
            self._writer.release()

    def _draw_frame(self, frame: Frame, size: tuple[int, int]) -> BgrImage:
        tracks = self._pipeline.tracker.get_tracks(*STATE_COLORS)
        # A plate can be visible before it has a track, or outside the lane, so the whole image is searched.
        plates = self._detector.detect_plates(frame.image)
        plates += [track.observation.plate or track.anchor for track in tracks if _may_show_plate(track)]
        image = redact_image(
            resize_image(frame.image, size), [rescale_anchor(plate, size) for plate in plates]
        )

        outline = np.rint(self._pipeline.lane.compute_outline(image)).astype(np.int32)
        cv2.polylines(image, [outline], True, WHITE, 1, cv2.LINE_AA)
        for track in reversed(tracks):
            anchor = rescale_anchor(track.anchor, size)
            x0, y0, x1, y1 = anchor.plate_box if track.state is TrackState.REJECTED else anchor.vehicle_box
            cv2.rectangle(image, (x0, y0), (x1, y1), STATE_COLORS[track.state], 2)
            _draw_text(image, self._describe_track(track), (x0, y1), STATE_COLORS[track.state])
        activity = "idle" if self._pipeline.is_idle else "active"
        time_s = frame.time_s if frame.position_s is None else frame.position_s
        _draw_text(image, [f"{time_s:.2f} s, {activity}"], (0, size[1]), WHITE)
        return image

    def _describe_track(self, track: Track) -> list[str]:
        lines = [f"track {track.id} {track.state.name}", track.reason]
        if status := self._pipeline.get_vehicle_status(track):
            verdict = status.verdict
            result = f"{verdict.label} {verdict.confidence:.0%}" if verdict.label else verdict.outcome
            lines.append(
                f"{'event sent' if status.is_settled else 'undecided'}: {result}, {status.direction}"
            )
        return lines


def _may_show_plate(track: Track) -> bool:
    return track.observation.plate is not None or track.state is TrackState.CONFIRMED


def _compute_output_size(image: BgrImage) -> tuple[int, int]:
    """Return (width, height), both even as the codec requires."""
    scale = min(MAX_SIDE_PX / max(image.shape[:2]), 1)
    return 2 * math.ceil(image.shape[1] * scale / 2), 2 * math.ceil(image.shape[0] * scale / 2)


def _draw_text(image: BgrImage, lines: list[str], origin: tuple[int, int], color: Color) -> None:
    """Draw `lines` on black, below and to the right of `origin` but inside the image."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    width_px = max(cv2.getTextSize(line, font, FONT_SCALE, 1)[0][0] for line in lines) + 6
    height_px = LINE_HEIGHT_PX * len(lines)
    x = max(min(origin[0], image.shape[1] - width_px), 0)
    y = max(min(origin[1], image.shape[0] - height_px), 0)
    cv2.rectangle(image, (x, y), (x + width_px, y + height_px), (0, 0, 0), cv2.FILLED)
    for number, line in enumerate(lines, 1):
        cv2.putText(
            image, line, (x + 3, y + number * LINE_HEIGHT_PX - 5), font, FONT_SCALE, color, 1, cv2.LINE_AA
        )
