"""API routes for the history of passages. `access` has authorized each request."""

import io
import tempfile
import threading
from collections.abc import Iterator, Mapping
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import cv2
import msgspec
import numpy as np
from flask import Blueprint, Response, abort, request, send_file

from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.enrollment.passage_store import PassageStore, compute_passage_digest
from edgerecog.events import spreadsheet
from edgerecog.events.date_range import parse_date_range
from edgerecog.events.schema import VehicleEvent
from edgerecog.labels import normalize_label
from edgerecog.web.explanation import list_reasons, split_explanation
from edgerecog.web.history import History
from edgerecog.web.history_index import HistoryFilter, HistoryOutcome
from edgerecog.web.json_api import create_json_response

PAGE_EVENTS = 25
CSV_COLUMNS = (
    "local_time", "gate", "seq", "outcome", "label", "corrected_label", "best_candidate", "confidence",
    "color", "direction", "id", "journal", "utc_time",
)  # fmt: skip

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class HistoryQuery(
    msgspec.Struct, rename={"first_day": "from", "last_day": "to"}, forbid_unknown_fields=True
):
    """The query string of both history routes. `zone` is an IANA name; `offset` counts from the newest."""

    zone: Annotated[str, msgspec.Meta(max_length=64)] = "UTC"
    first_day: str | None = None
    last_day: str | None = None
    label: str | None = None
    color: str | None = None
    outcome: HistoryOutcome | None = None
    through_seq: Count | None = None
    offset: Count = 0

    def build_filter(self) -> HistoryFilter:
        """Return the filter. Aborts with 400 for an unknown zone, and raises `RequestError` for a bad day."""
        try:
            zone = ZoneInfo(self.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            abort(400, f"zone {self.zone!r} is not a known time zone, such as Europe/Berlin")
        dates = parse_date_range(self.first_day, self.last_day, zone)
        return HistoryFilter(zone, dates, self.label, self.color, self.outcome, self.through_seq)


class HistoryRoutes:
    """The handlers of `blueprint`. A passage counts as corrected while it is enrolled under another label."""

    def __init__(self, history: History, gallery_watcher: GalleryWatcher, store: PassageStore) -> None:
        self._history = history
        self._gallery_watcher = gallery_watcher
        self._store = store
        self._export_lock = threading.Lock()  # A second export would take another server thread.
        self._cached_labels: tuple[int, dict[bytes, str]] | None = None

        self.blueprint = Blueprint("history", __name__, url_prefix="/api")
        self.blueprint.get("/history")(self._get_page)
        self.blueprint.get("/history.csv")(self._export_csv)
        self.blueprint.get("/passages/<passage_id>/explanation")(self._get_explanation)

    def _get_page(self) -> Response:
        query = _decode_query()
        label_by_digest = self._get_label_by_digest()
        selection = self._history.select_events(query.build_filter(), label_by_digest)
        total_count = len(selection.seqs)
        last_page_offset = max(total_count - 1, 0) // PAGE_EVENTS * PAGE_EVENTS
        offset = min(query.offset, last_page_offset)
        warnings_by_id = {record.event.id: record.quality_warnings for record in self._store.list_passages()}
        rows = [
            {
                "event": event,
                "taught": label_by_digest.get(compute_passage_digest(event.id)),
                "corrected": _find_corrected_label(event, label_by_digest),
                "is_stored": event.id in warnings_by_id,
                "reasons": list_reasons(event),
                "advice": warnings_by_id.get(event.id, ()),
            }
            for event in self._history.iterate_events(selection.seqs[::-1][offset : offset + PAGE_EVENTS])
        ]
        return create_json_response(
            {
                "rows": rows,
                "offset": offset,
                "page_size": PAGE_EVENTS,
                "total_count": total_count,
                "newest_seq": int(selection.seqs[-1]) if total_count else 0,
                "newer_count": selection.newer_count,
                "hours": selection.hours,
                "models": selection.models,
                "labels": selection.labels,
                "colors": selection.colors,
            }
        )

    def _export_csv(self) -> Response:
        conditions = _decode_query().build_filter()
        if not self._export_lock.acquire(blocking=False):
            abort(429, "another export is running; try again when it has finished")
        try:
            # A file, unlike a streamed response, frees the thread however slowly the client reads.
            stream = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115
            stream.write(spreadsheet.format_header(CSV_COLUMNS))
            spreadsheet.write_rows(stream, CSV_COLUMNS, self._iterate_cells(conditions))
            file = stream.detach()
        except OSError as error:
            abort(507, f"the export cannot be written to {tempfile.gettempdir()}: {error.strerror}")
        finally:
            self._export_lock.release()
        file.seek(0)
        return send_file(file, "text/csv", as_attachment=True, download_name="history.csv")

    def _iterate_cells(self, conditions: HistoryFilter) -> Iterator[spreadsheet.Cells]:
        label_by_digest = self._get_label_by_digest()
        selection = self._history.select_events(conditions, label_by_digest)
        for event in self._history.iterate_events(selection.seqs):
            cells = spreadsheet.build_cells(event, conditions.zone)
            cells["corrected_label"] = spreadsheet.escape_cell(
                _find_corrected_label(event, label_by_digest) or ""
            )
            cells["utc_time"] = cells["time"]
            yield cells

    def _get_explanation(self, passage_id: str) -> Response:
        content = self._store.read_image(passage_id, "overlay")
        events = [record.event for record in self._store.list_passages() if record.event.id == passage_id]
        image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR) if content else None
        columns = (
            split_explanation(np.asarray(image, np.uint8), events[0]) if events and image is not None else []
        )
        return create_json_response({"columns": columns})

    def _get_label_by_digest(self) -> dict[bytes, str]:
        """Return the label of each entry of the active gallery, cached per generation."""
        generation = self._gallery_watcher.generation
        cached = self._cached_labels
        if cached is None or cached[0] != generation:
            entries = self._gallery_watcher.recognizer.gallery.entries
            cached = (generation, {entry.digest: entry.label for entry in entries})
            self._cached_labels = cached
        return cached[1]


def _decode_query() -> HistoryQuery:
    parameters = {name: value for name, value in request.args.items() if value}
    try:
        return msgspec.convert(parameters, HistoryQuery, strict=False)
    except msgspec.ValidationError as error:
        abort(400, f"the query is not valid: {error}")


def _find_corrected_label(event: VehicleEvent, label_by_digest: Mapping[bytes, str]) -> str | None:
    """Return the label that the passage is enrolled under, if that differs from the label of `event`."""
    label = label_by_digest.get(compute_passage_digest(event.id))
    return label if label and normalize_label(label) != normalize_label(event.label or "") else None
