"""The tracker's parameters."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TrackerConfig:
    """Distances are in plate units (the square root of the plate's area), so they hold at any range."""

    jitter: float = 0.6
    """The detector's localization error. A larger displacement is motion."""
    position_tolerance: float = 1.0
    """Two anchors within this distance are at the same position. Also the smallest gating radius."""
    max_initial_speed: float = 14.0
    """Growth of the gating radius per second while the velocity is unknown: 12 km/h across the image."""
    max_velocity_change: float = 4.0
    """Growth of the gating radius per second once the velocity is known."""
    coast_timeout_s: float = 0.6
    """How long a track is extrapolated without an observation."""
    max_frame_interval_s: float = 2.5
    """After a longer outage, a track is continued at once only if its vehicle is standing where it was."""
    min_stationary_s: float = 0.6
    """Time without motion after which a track is stationary."""

    min_plate_similarity: float = 0.65
    """Lower values confuse more plates that share a prefix; higher values split tracks in rain."""
    min_body_similarity: float = 0.5
    """Exceeded by consecutive frames of one vehicle, and by under 1% of pairs of different vehicles."""
    conclusive_plate_similarity: float = 0.8
    """Plates this similar identify a vehicle even if its body is occluded."""

    min_hit_count: int = 3
    """Detections needed for confirmation. Higher values miss fast vehicles at low frame rates."""
    min_moving_probabilities: tuple[float, float] = (0.3, 0.6)
    """Classifier thresholds for a track that has moved: with a certain plate, and without."""
    min_stationary_probabilities: tuple[float, float] = (0.7, 0.85)
    """The same for one that has not. They are higher, because most lettering that never moves is a sign."""
    min_reliable_plate_score: float = 0.93
    """A plate with a lower detector score may be a lamp or partly hidden, so it cannot decide identity."""
    min_certain_plate_score: float = 0.985
    """A plate with a lower score may be a lamp, so it gives way to a much larger anchor on its vehicle."""
    min_scale_px: float = 14.0
    """A plate 30 px wide. A more distant vehicle cannot be recognized."""
    min_stationary_relative_scale: float = 0.025
    """Relative to the image's mean side. A smaller vehicle that never moves is parked in the background."""
    min_plateless_travel: float = 1.0
    """Displacement needed to confirm a track without a plate, since a wall can resemble a rear."""

    min_scale_ratio: float = 0.7
    """Two anchors of one vehicle have at least this ratio of scales. A smaller one is a lamp or a sticker."""
    max_continuation_distance: float = 4.0
    """Within this distance of a vanished vehicle, a track without a reliable plate may be that vehicle."""
    reversal_timeout_s: float = 2.0
    """How long a track that retraces an occluded vehicle's path is given to match it."""
    lost_timeout_s: float = 120.0
    """How long a lost or rejected track is kept without an observation."""
    max_track_count: int = 32
    """Occluded tracks have no timeout, so the least recently observed track is evicted."""
