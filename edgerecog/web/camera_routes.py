"""API routes for the gate's status, the live view and the lane. `access` has authorized each request."""

import msgspec
from flask import Blueprint, Response

from edgerecog.pipeline.lane_store import LaneStore, LaneUpdate
from edgerecog.web.json_api import create_json_response, decode_request_body
from edgerecog.web.live_view import LiveView
from edgerecog.web.metrics import MetricsCollector


class Alert(msgspec.Struct):
    """A condition that the page shows on every tab. If `is_critical`, vehicles are not being recognized."""

    title: str
    detail: str
    is_critical: bool = True


def find_alert(metrics: MetricsCollector) -> Alert | None:
    """Return the most serious condition of the gate, or None if it is working."""
    status = metrics.status
    if status is None or status.camera == "starting":
        return Alert("Connecting to the camera", "No vehicle is recognized yet.")
    if metrics.is_loop_stuck:
        return Alert("The gate has stopped processing", "No vehicle is recognized. Restart the gate.")
    if status.camera == "none":
        return Alert(
            "No camera is configured", "Only still images that are sent over HTTP are recognized.", False
        )
    if status.camera == "down":
        reason = status.reason or "it sends no frames"
        title = "The camera is frozen" if reason.endswith("frozen") else "The camera is down"
        return Alert(title, f"No vehicle is recognized ({reason}).")
    if status.lagging:
        return Alert("The gate is behind the camera", "Frames are dropped, so vehicles may be missed.", False)
    if status.journal_error:
        return Alert("Passages are not being saved", status.journal_error, False)
    return None


def create_camera_blueprint(
    live_view: LiveView, lane_store: LaneStore, metrics: MetricsCollector
) -> Blueprint:
    """Return the blueprint of `/api/status`, `/api/view` and `/api/lane`."""
    blueprint = Blueprint("camera", __name__, url_prefix="/api")

    @blueprint.get("/status")
    def get_status() -> Response:
        status = metrics.status
        gate = status.gate if status else None
        summary = status.format_summary() if status else "starting"
        return create_json_response({"gate": gate, "summary": summary, "alert": find_alert(metrics)})

    @blueprint.get("/view")
    def get_preview() -> Response:
        is_camera_up = metrics.status is not None and metrics.status.camera == "up"
        preview = live_view.request_preview(lane_store.lane) if is_camera_up else None
        return create_json_response(
            {"view": preview, "lane": lane_store.corners, "fixed": lane_store.is_read_only}
        )

    @blueprint.post("/lane")
    def save_lane() -> Response:
        lane_store.save_lane(decode_request_body(LaneUpdate))
        message = "the lane is saved" if lane_store.corners else "the whole picture counts"
        return create_json_response({"done": message})

    return blueprint
