"""Recent motion in the lane, which decides whether and where the detectors run."""

import math
from collections.abc import Sequence

import numpy as np

from edgerecog.arrays import Box, UInt8Array
from edgerecog.capture.frame import Frame
from edgerecog.detection.motion import MotionDetector
from edgerecog.pipeline.lane import Lane
from edgerecog.tracking.track import Track, TrackState

MOTION_HOLD_S = 1.0  # Detection continues this long after the last motion.
REGION_WINDOW_S = 0.3  # Motion within this window is merged, so that a region covers a whole vehicle.
LARGE_MOTION_FRACTION = 0.05  # Of the lane: possibly a vehicle whose plate is about to come into view.
HIGH_RATE_WINDOW_S = 2.0  # Large motion raises the frame rate for this long, so lasting rain does not.

OCCUPYING_STATES = (TrackState.CONFIRMED, TrackState.COASTING, TrackState.OCCLUDED)


class ActivityMonitor:
    """Call `update` with every frame; the other members describe the latest one."""

    def __init__(self) -> None:
        self._detector = MotionDetector((0, 0, 0, 0))
        self._masks: list[tuple[float, UInt8Array]] = []
        self._time_s = -math.inf
        self._large_motion_at_s = -math.inf
        self._high_rate_until_s = -math.inf

    @property
    def has_motion(self) -> bool:
        """Whether anything moved within `MOTION_HOLD_S`."""
        return bool(self._masks)

    @property
    def has_large_motion(self) -> bool:
        """Whether something as large as a vehicle moved within `MOTION_HOLD_S`."""
        return self._time_s - self._large_motion_at_s < MOTION_HOLD_S

    @property
    def needs_high_rate(self) -> bool:
        """Whether the latest frame has large motion that began within `HIGH_RATE_WINDOW_S`."""
        return self._large_motion_at_s == self._time_s < self._high_rate_until_s

    def update(self, frame: Frame, lane: Lane, tracks: Sequence[Track]) -> None:
        """Detect the motion in `frame`. Rejected lettering, such as a burnt-in clock, is ignored."""
        interval_s = min(frame.time_s - self._time_s, MOTION_HOLD_S)
        self._time_s = frame.time_s
        region = lane.get_search_region(frame.image)
        if region != self._detector.region:
            self._detector = MotionDetector(region)
        lettering = [
            track for track in tracks if track.state is TrackState.REJECTED and track.observation.plate
        ]
        mask = self._detector.detect_motion(frame.image, [track.anchor.plate_box for track in lettering])
        vehicle_boxes = [track.anchor.vehicle_box for track in tracks if track.state in OCCUPYING_STATES]
        self._detector.update_background(interval_s, vehicle_boxes)

        self._masks = [
            (time_s, mask) for time_s, mask in self._masks if frame.time_s - time_s < MOTION_HOLD_S
        ]
        if mask is not None and mask.mean() > LARGE_MOTION_FRACTION:
            if not self.has_large_motion:
                self._high_rate_until_s = frame.time_s + HIGH_RATE_WINDOW_S
            self._large_motion_at_s = frame.time_s
        if frame.outage_s and vehicle_boxes:
            mask = self._detector.create_full_mask()  # Each vehicle has to be found and verified again.
        if mask is not None:
            self._masks.append((frame.time_s, mask))

    def find_moving_regions(self) -> list[Box]:
        """Return the image boxes of the latest motion, largest first."""
        if not self._masks:
            return []
        window_start_s = self._masks[-1][0] - REGION_WINDOW_S
        masks = [mask for time_s, mask in self._masks if time_s >= window_start_s]
        return self._detector.find_moving_regions(np.maximum.reduce(masks))

    def is_occupied(self, track: Track) -> bool:
        """Return whether the track's last position differs from the empty scene."""
        return self._detector.is_occupied(track.anchor.vehicle_box)
