"""API routes of the Verify tab. `access` has authorized each request.

A credential is sent only in a request's body, so that no proxy logs it.
"""

from flask import Blueprint, Response, abort
from msgspec import Struct

from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.enrollment.overlay_editor import OverlayEditor
from edgerecog.events.schema import format_utc_time
from edgerecog.verification.store import CredentialStore
from edgerecog.web.json_api import create_json_response, decode_request_body


class RecordRequest(Struct):
    """A credential or the ID of its record and, for an approval, the refusal to approve."""

    credential: str | None = None
    record_id: str | None = None
    verification_id: str | None = None


class MarkRequest(Struct):
    """A label, and whether it is one particular vehicle."""

    label: str
    particular: bool


def create_verification_blueprint(
    store: CredentialStore, editor: OverlayEditor, gallery_watcher: GalleryWatcher
) -> Blueprint:
    """Return the blueprint of `/api/credentials` and `/api/mark`."""
    blueprint = Blueprint("verification", __name__, url_prefix="/api")

    @blueprint.get("/credentials")
    def get_summary() -> Response:
        refusal_by_visit: dict[tuple[str, str], dict[str, str | None]] = {}
        for refusal in store.list_refusals():
            refusal_by_visit.setdefault(
                (refusal.record_id, refusal.template.source),
                {
                    "verification_id": refusal.verification_id,
                    "record_id": refusal.record_id,
                    "time": format_utc_time(refusal.template.created_s),
                    "result": refusal.result,
                    "reason": refusal.reason,
                    "color": refusal.template.color.name,
                    "expected_color": refusal.expected_color,
                },
            )
        return create_json_response(
            {
                "count": store.count_records(),
                "refusals": list(refusal_by_visit.values()),
                "particular_labels": gallery_watcher.recognizer.gallery.particular_labels,
            }
        )

    @blueprint.get("/credentials/<record_id>/enrolled")
    def get_enrolled_thumbnail(record_id: str) -> Response:
        for template in store.get_record(record_id=record_id).templates.values():
            return Response(template.thumbnail, mimetype="image/webp")
        abort(404, "no vehicle is enrolled")

    @blueprint.get("/credentials/<record_id>/refused/<verification_id>")
    def get_refused_thumbnail(record_id: str, verification_id: str) -> Response:
        for refusal in store.list_refusals(record_id):
            if refusal.verification_id == verification_id:
                return Response(refusal.template.thumbnail, mimetype="image/webp")
        abort(404, "this vehicle is no longer stored")

    @blueprint.post("/credentials/approve")
    def approve_vehicle() -> Response:
        body = decode_request_body(RecordRequest)
        record = store.get_record(body.credential, body.record_id)
        vehicle_count = store.approve_refusal(record.id, body.verification_id)
        noun = "vehicle" if vehicle_count == 1 else "vehicles"
        return create_json_response({"done": f"approved; the credential has {vehicle_count} {noun}"})

    @blueprint.post("/credentials/erase")
    def erase_record() -> Response:
        body = decode_request_body(RecordRequest)
        store.erase_record(store.get_record(body.credential, body.record_id).id)
        return create_json_response({"done": "the credential is erased"})

    @blueprint.post("/mark")
    def mark_label() -> Response:
        body = decode_request_body(MarkRequest)
        change = editor.mark(body.label, body.particular)
        gallery_watcher.reload_overlay()
        return create_json_response({"done": change.description, "change_id": change.id})

    return blueprint
