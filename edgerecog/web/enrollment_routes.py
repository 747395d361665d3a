"""API routes for stored passages and on-device enrollment. `access` has authorized each request."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

from flask import Blueprint, Response, abort, request, send_file
from msgspec import Meta, Struct

from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.enrollment.overlay_editor import (
    Change,
    GallerySummary,
    OverlayEditor,
    find_hidden_digests,
    summarize_gallery,
)
from edgerecog.enrollment.passage_selection import resolve_passages
from edgerecog.enrollment.passage_store import (
    MAX_RECENT_PASSAGES,
    PassageRecord,
    PassageStore,
    get_suggestions,
    list_pending_clusters,
)
from edgerecog.errors import StateError
from edgerecog.gallery.file import write_gallery
from edgerecog.gallery.model import validate_label
from edgerecog.recognition.templates import assemble_gallery
from edgerecog.web.explanation import get_plausible_label
from edgerecog.web.json_api import create_json_response, decode_request_body
from edgerecog.web.uploads import UploadBuffer

MAX_UPLOAD_ID_LENGTH = 64


class PassagesRequest(Struct):
    """The IDs of stored passages."""

    ids: Annotated[list[str], Meta(min_length=1, max_length=MAX_RECENT_PASSAGES)]


class EnrollRequest(PassagesRequest):
    """Stored passages, and the label to enroll them under."""

    label: str


class LabelRequest(Struct):
    """A label to delete or restore."""

    label: str


class RenameRequest(LabelRequest):
    """A label and its new name."""

    to: str


class EntryRequest(Struct):
    """The digest of a gallery entry, in hexadecimal."""

    digest: Annotated[str, Meta(pattern=r"^([0-9a-f]{2})+$")]


class UndoRequest(Struct):
    """The change to undo. Without `change_id`, the latest change is undone, whichever it is."""

    change_id: str | None = None


class EnrollmentRoutes:
    """The handlers of `blueprint`. A change is acknowledged only after the recognizer has loaded it."""

    def __init__(self, gallery_watcher: GalleryWatcher, editor: OverlayEditor, store: PassageStore) -> None:
        self._gallery_watcher = gallery_watcher
        self._editor = editor
        self._store = store
        self._uploads = UploadBuffer()
        self._cached_summary: tuple[int, GallerySummary] | None = None

        self.blueprint = Blueprint("enrollment", __name__, url_prefix="/api")
        self.blueprint.get("/passages")(self._list_passages)
        self.blueprint.get("/passages/<passage_id>/picture")(self._get_passage_image)
        self.blueprint.get("/labels")(self._list_labels)
        self.blueprint.get("/entries")(self._list_entries)
        self.blueprint.get("/entries/<digest>/picture")(self._get_entry_image)
        self.blueprint.get("/download/<any(whole, taught):scope>")(self._download_gallery)
        self.blueprint.post("/teach")(self._enroll_passages)
        self.blueprint.post("/upload")(self._enroll_uploads)
        self.blueprint.post("/rename")(self._rename_label)
        self.blueprint.post("/delete")(self._delete_label)
        self.blueprint.post("/restore")(self._restore_label)
        self.blueprint.post("/remove-entry")(self._remove_entry)
        self.blueprint.post("/restore-entries")(self._restore_entries)
        self.blueprint.post("/undo")(self._undo_change)
        self.blueprint.post("/forget")(self._delete_passages)

    def _list_passages(self) -> Response:
        records = self._store.list_passages()
        label_by_digest = self._get_summary().overlay_label_by_digest

        def serialize_record(record: PassageRecord) -> dict[str, object]:
            enrolled_label = label_by_digest.get(record.digest)
            return {"event": record.event, "advice": record.quality_warnings, "taught": enrolled_label}

        recent = list(map(serialize_record, records[:MAX_RECENT_PASSAGES]))
        clusters = [
            {
                "number": cluster_id,
                "passages": list(map(serialize_record, members)),
                "suggestions": get_suggestions(members),
            }
            for cluster_id, members in list_pending_clusters(records, label_by_digest).items()
        ]
        return create_json_response({"recent": recent, "groups": clusters})

    def _get_passage_image(self, passage_id: str) -> Response:
        content = self._store.read_image(passage_id, "picture")
        if not content:
            abort(404, "this picture is no longer kept")
        return Response(content, mimetype="image/webp")

    def _list_labels(self) -> Response:
        summary = self._get_summary()
        last_change = self._editor.get_last_change()
        return create_json_response(
            {
                "labels": summary.label_counts,
                "hidden": summary.hidden_labels,
                "undo": last_change,
                "near_misses": self._count_near_misses(),
            }
        )

    def _count_near_misses(self) -> dict[str, int]:
        """Return, for each label, the number of untaught unknown passages that plausibly had it."""
        try:
            records = self._store.list_passages()
        except StateError:  # The Teach tab reports it, and labels remain editable.
            return {}
        clusters = list_pending_clusters(records, self._get_summary().overlay_label_by_digest)
        labels = (get_plausible_label(record.event) for members in clusters.values() for record in members)
        return Counter(filter(None, labels))

    def _download_gallery(self, scope: str) -> Response:
        gallery = self._editor.load_combined_gallery() if scope == "whole" else self._editor.load_overlay()
        stream = tempfile.TemporaryFile()  # noqa: SIM115 - the server closes it after sending it.
        write_gallery(gallery, stream)
        stream.seek(0)
        return send_file(
            stream, "application/octet-stream", as_attachment=True, download_name=f"{scope}.gallery"
        )

    def _enroll_passages(self) -> Response:
        body = decode_request_body(EnrollRequest)
        templates = self._store.load_templates(resolve_passages(self._store, body.ids))
        return self._activate_change(self._editor.enroll(body.label, templates))

    def _enroll_uploads(self) -> Response:
        """Add a request's photos to its upload. Unless `is_partial` is set, enroll the whole upload."""
        label = validate_label(request.form.get("label", ""))
        upload_id = request.form.get("upload_id", "")[:MAX_UPLOAD_ID_LENGTH] or uuid.uuid4().hex
        previous_count = request.form.get("previous_count", 0, int)
        photos = request.files.getlist("photos")
        skip_reasons = self._uploads.add_photos(upload_id, previous_count, photos, label)
        if request.form.get("is_partial"):
            return create_json_response({"skipped": skip_reasons})
        templates = self._uploads.pop_templates(upload_id)
        if not templates:
            abort(400, "; ".join(skip_reasons) or "the upload has no photos")
        change = self._editor.enroll(label, assemble_gallery(templates), may_empty_labels=False)
        return self._activate_change(change, skip_reasons)

    def _list_entries(self) -> Response:
        watcher = self._gallery_watcher
        gallery = watcher.recognizer.gallery
        label = request.args.get("label", "")
        entries = [gallery.entries[index] for index in gallery.find_indices([label])]
        return create_json_response(
            {
                "entries": [{"digest": entry.digest.hex(), "source": entry.source} for entry in entries],
                "removed_count": len(find_hidden_digests(watcher.base, watcher.overlay, label)),
            }
        )

    def _get_entry_image(self, digest: str) -> Response:
        entries = self._gallery_watcher.recognizer.gallery.entries
        entry = next((entry for entry in entries if entry.digest.hex() == digest), None)
        if entry is None:
            abort(404, "this picture is no longer in the gallery")
        return Response(entry.read_thumbnail(), mimetype="image/webp")

    def _remove_entry(self) -> Response:
        body = decode_request_body(EntryRequest)
        return self._activate_change(self._editor.remove_entry(bytes.fromhex(body.digest)))

    def _restore_entries(self) -> Response:
        body = decode_request_body(LabelRequest)
        return self._activate_change(self._editor.restore_entries(body.label))

    def _rename_label(self) -> Response:
        body = decode_request_body(RenameRequest)
        return self._activate_change(self._editor.rename(body.label, body.to))

    def _delete_label(self) -> Response:
        body = decode_request_body(LabelRequest)
        return self._activate_change(self._editor.delete(body.label))

    def _restore_label(self) -> Response:
        body = decode_request_body(LabelRequest)
        return self._activate_change(self._editor.restore(body.label))

    def _undo_change(self) -> Response:
        body = decode_request_body(UndoRequest)
        description = self._editor.undo(body.change_id)
        self._gallery_watcher.reload_overlay()
        return create_json_response({"done": description})

    def _delete_passages(self) -> Response:
        body = decode_request_body(PassagesRequest)
        self._store.delete_passages(resolve_passages(self._store, body.ids))
        return create_json_response({"done": "the pictures are erased"})

    def _activate_change(self, change: Change, skip_reasons: Sequence[str] = ()) -> Response:
        """Load the saved overlay into the recognizer, and return the response for `change`."""
        self._gallery_watcher.reload_overlay()
        return create_json_response(
            {"done": change.description, "change_id": change.id, "skipped": skip_reasons}
        )

    def _get_summary(self) -> GallerySummary:
        """Return the summary, cached per generation because computing it competes for the GIL."""
        watcher = self._gallery_watcher
        generation = watcher.generation
        if self._cached_summary is not None:
            cached_generation, summary = self._cached_summary
            if cached_generation == generation:
                return summary
        summary = summarize_gallery(watcher.recognizer.gallery, watcher.overlay)
        self._cached_summary = (generation, summary)
        return summary
