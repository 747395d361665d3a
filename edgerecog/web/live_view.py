"""The live view. The frame loop only copies a frame, and only while a client is polling."""

import math
import threading
import time
from dataclasses import replace

import msgspec
import numpy as np

from edgerecog.arrays import BgrImage, Float32Array
from edgerecog.capture.frame import Frame
from edgerecog.config.settings import Settings
from edgerecog.detection.geometry_check import GeometryChecker
from edgerecog.detection.plate_detector import PlateDetector
from edgerecog.features.rectification import CROP_PLATE_SCALE_PX, rectify_rear
from edgerecog.imaging.plate_detection import PlateDetection
from edgerecog.imaging.quality import find_quality_warnings
from edgerecog.imaging.redaction import redact_image
from edgerecog.imaging.transforms import resize_image
from edgerecog.kernels.layout import ANCHOR_X_PX, ANCHOR_Y_PX, CROP_HEIGHT_PX, CROP_WIDTH_PX
from edgerecog.pipeline.lane import Lane
from edgerecog.pipeline.observer import Observer
from edgerecog.web.json_api import encode_jpeg_data_url

MIN_COPY_INTERVAL_S = 0.4  # Independent of the number of clients and of their polling rate.
CLIENT_IDLE_TIMEOUT_S = 3.0
MAX_FRAME_AGE_S = 2.5
GEOMETRY_CHECK_INTERVAL_S = 1.5  # A check costs up to four plate searches.
GEOMETRY_WINDOW_IMAGES = 3
MAX_PREVIEW_SIDE_PX = 960
JPEG_QUALITY = 70
MIN_MEAN_GRAY_LEVEL = 25
# The corners of the rectified crop, relative to the plate center.
CROP_CORNERS_PLATE_UNITS = (
    np.array([[0, 0], [CROP_WIDTH_PX, 0], [CROP_WIDTH_PX, CROP_HEIGHT_PX], [0, CROP_HEIGHT_PX]])
    - (ANCHOR_X_PX, ANCHOR_Y_PX)
) / CROP_PLATE_SCALE_PX

NO_PLATE_MESSAGE = (
    "No plate in view. Stop a vehicle at the gate; if one is there, zoom in or aim at its rear."
)
TOO_DARK_MESSAGE = "Too dark to see anything: add light, or turn on the camera's night mode."
OUTSIDE_LANE_MESSAGE = "Outside the lane: this vehicle would give no event."


class VehicleOutline(msgspec.Struct):
    """The corners of a vehicle's plate (`anchor`) and crop, as [x, y] fractions of the image size."""

    anchor: list[list[float]]
    crop: list[list[float]]
    in_lane: bool


class Preview(msgspec.Struct, rename={"image_url": "picture", "warnings": "advice"}):
    """One frame of the live view. `image_url` is a data URL of the redacted frame as JPEG."""

    image_url: str
    vehicles: list[VehicleOutline]
    warnings: tuple[str, ...]


class LiveView(Observer):
    """Pass frames from the frame loop to the web server's threads, which render the previews."""

    def __init__(self, settings: Settings) -> None:
        self._detector = PlateDetector()
        self._geometry_checked_at_s = -math.inf
        self.on_reload(settings)
        self._render_lock = threading.Lock()
        self._requested_at_s = -math.inf
        self._copied_at_s = -math.inf
        self._pending_image: BgrImage | None = None
        self._preview: Preview | None = None

    @property
    def needs_frames(self) -> bool:
        """Whether a client is polling."""
        return time.monotonic() - self._requested_at_s <= CLIENT_IDLE_TIMEOUT_S

    def on_reload(self, settings: Settings) -> None:
        """Restart the geometry check, since `rotation` or `aspect_ratio` may have changed."""
        self._geometry_checker = GeometryChecker(self._detector, settings.camera, GEOMETRY_WINDOW_IMAGES)

    def on_frame(self, frame: Frame) -> None:
        """Copy the frame if a client is polling and the copy interval has elapsed."""
        now_s = time.monotonic()
        if not self.needs_frames:
            self._pending_image = None
            self._preview = None
        elif now_s - self._copied_at_s >= MIN_COPY_INTERVAL_S:
            self._pending_image = frame.image.copy()
            self._copied_at_s = now_s

    def request_preview(self, lane: Lane) -> Preview | None:
        """Return the preview of the latest copied frame, and keep the copying active.

        Returns None until a frame arrives, and if the latest one is older than `MAX_FRAME_AGE_S`.
        """
        self._requested_at_s = time.monotonic()
        with self._render_lock:
            image = self._pending_image
            self._pending_image = None
            if image is not None:
                self._preview = self._add_geometry_advice(render_preview(image, lane, self._detector), image)
            frame_age_s = self._requested_at_s - self._copied_at_s
            return self._preview if frame_age_s < MAX_FRAME_AGE_S else None

    def _add_geometry_advice(self, preview: Preview, image: BgrImage) -> Preview:
        checker = self._geometry_checker
        if time.monotonic() - self._geometry_checked_at_s >= GEOMETRY_CHECK_INTERVAL_S:
            self._geometry_checked_at_s = time.monotonic()
            checker.add_image(image)
        rotation_advice = checker.get_rotation_advice()
        aspect_advice = checker.get_aspect_advice()
        if rotation_advice:  # The other warnings assume an upright image.
            preview.warnings = (rotation_advice,)
        elif aspect_advice:
            preview.warnings += (aspect_advice,)
        return preview


def render_preview(image: BgrImage, lane: Lane, detector: PlateDetector) -> Preview:
    """Detect the plates in `image`, and return its redacted preview with outlines and quality warnings."""
    detections = _detect_plates(image, lane, detector)
    lane_detections = [detection for detection in detections if lane.contains_point(image, detection.center)]
    image_size = np.array(image.shape[1::-1], np.float32)
    outlines = [
        VehicleOutline(
            anchor=_normalize_corners(detection.corners, image_size),
            crop=_normalize_corners(detection.center + CROP_CORNERS_PLATE_UNITS @ detection.axes, image_size),
            in_lane=detection in lane_detections,
        )
        for detection in detections
    ]

    width, height = (image_size * min(1, MAX_PREVIEW_SIDE_PX / image_size.max())).round().astype(int).tolist()
    scale = np.array([width, height], np.float32) / image_size
    scaled_detections = [
        replace(detection, corners=detection.corners * scale, image_size=(width, height))
        for detection in detections
    ]
    primary_index = detections.index(lane_detections[0]) if lane_detections else 0
    primary_detection = scaled_detections[primary_index] if detections else None
    redacted = redact_image(resize_image(image, (width, height)), scaled_detections, primary_detection)

    if lane_detections:
        warnings = find_quality_warnings(rectify_rear(image, lane_detections[0]), lane_detections[0])
    elif detections:
        warnings = (OUTSIDE_LANE_MESSAGE,)
    elif redacted.mean() < MIN_MEAN_GRAY_LEVEL:
        warnings = (TOO_DARK_MESSAGE,)
    else:
        warnings = (NO_PLATE_MESSAGE,)
    return Preview(encode_jpeg_data_url(redacted, JPEG_QUALITY), outlines, warnings)


def _detect_plates(image: BgrImage, lane: Lane, detector: PlateDetector) -> list[PlateDetection]:
    """Return the plates of the lane's search region, then the other plates of the whole image."""
    image_detections = detector.detect_plates(image)
    if lane == Lane():
        return image_detections
    # The pipeline searches a lane at a higher resolution, and may find a plate that the whole image misses.
    region_detections = detector.detect_plates(image, lane.get_search_region(image))
    return region_detections + [
        detection
        for detection in image_detections
        if not any(_is_same_plate(detection, other) for other in region_detections)
    ]


def _is_same_plate(first: PlateDetection, second: PlateDetection) -> bool:
    return math.dist(first.center, second.center) < first.scale_px


def _normalize_corners(corners_px: Float32Array, image_size: Float32Array) -> list[list[float]]:
    return (corners_px / image_size).astype(float).round(4).tolist()
