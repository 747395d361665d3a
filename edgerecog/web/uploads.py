"""Decode uploaded photos, and hold their templates until the last request of the upload."""

import threading
from collections import OrderedDict

from flask import abort
from werkzeug.datastructures import FileStorage

from edgerecog.detection.plate_detector import get_thread_detector
from edgerecog.enrollment.builder import enroll_image
from edgerecog.errors import PhotoError
from edgerecog.imaging.photos import read_photo
from edgerecog.recognition.templates import Template

MAX_REQUEST_PHOTOS = 20
MAX_UPLOAD_PHOTOS = 200  # Over all requests of one upload. Their templates take about 2 MB.
MAX_PENDING_UPLOADS = 4
MAX_UPLOAD_MEGAPIXELS = 64  # Decoding a larger photo would take memory that the pipeline needs.
MAX_UPLOAD_NAME_LENGTH = 100


class UploadBuffer:
    """The templates of unfinished uploads, by a client's upload ID. The least recently used is evicted.

    Nothing reaches the gallery before the last request, so an upload is one change, or none if it is cut off.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Also limits memory use to one decoded photo.
        self._templates_by_id: OrderedDict[str, list[Template]] = OrderedDict()

    def add_photos(
        self, upload_id: str, previous_count: int, photos: list[FileStorage], label: str
    ) -> list[str]:
        """Add the usable `photos` to an upload, and return the reason that each other one was skipped.

        Aborts with 409 unless the upload has `previous_count` templates, as after a restart or an eviction.
        """
        if len(photos) > MAX_REQUEST_PHOTOS:
            abort(400, f"send at most {MAX_REQUEST_PHOTOS} photos in a request, not {len(photos)}")
        skip_reasons = []
        with self._lock:
            templates = self._templates_by_id.pop(upload_id, [])
            if len(templates) != previous_count:
                abort(409, "the upload was interrupted, and nothing was taught; upload the photos again")
            if len(templates) + len(photos) > MAX_UPLOAD_PHOTOS:
                abort(400, f"upload at most {MAX_UPLOAD_PHOTOS} photos at a time")
            for photo in photos:
                try:
                    templates.append(_create_template(photo, label))
                except PhotoError as error:
                    skip_reasons.append(str(error))
            self._templates_by_id[upload_id] = templates
            if len(self._templates_by_id) > MAX_PENDING_UPLOADS:
                self._templates_by_id.popitem(last=False)
        return skip_reasons

    def pop_templates(self, upload_id: str) -> list[Template]:
        """Remove and return the templates of an upload."""
        with self._lock:
            return self._templates_by_id.pop(upload_id, [])


def _create_template(photo: FileStorage, label: str) -> Template:
    """Decode and enroll one uploaded photo. Raises `PhotoError` if it is unusable."""
    name = (photo.filename or "photo").rpartition("/")[2][-MAX_UPLOAD_NAME_LENGTH:]
    image = read_photo(photo.stream, name, MAX_UPLOAD_MEGAPIXELS).picture
    template = enroll_image(image, label, name, cropped=False, detector=get_thread_detector())
    if template is None:
        raise PhotoError(f"{name}: no vehicle found")
    return template
