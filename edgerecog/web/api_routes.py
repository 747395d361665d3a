"""The versioned HTTP API for other programs. `access` has authorized each request.

docs/http-api.md and `openapi` describe the routes, which later releases must keep compatible.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import IO

from flask import Blueprint, Response, abort, request

from edgerecog.arrays import BgrImage
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.events import schema
from edgerecog.imaging.photos import Photo, read_photo
from edgerecog.web.json_api import create_json_response
from edgerecog.web.openapi import CREDENTIAL_HEADER, build_openapi_document
from edgerecog.web.uploads import MAX_UPLOAD_MEGAPIXELS

PICTURE_TIMEOUT_S = 3.0

PictureSource = Callable[[str], Future[schema.Response] | schema.ErrorResponse]
ImageVerifier = Callable[[str, BgrImage], schema.VerificationEvent]


def create_api_blueprint(
    gallery_watcher: GalleryWatcher, request_picture: PictureSource, verify_image: ImageVerifier
) -> Blueprint:
    """Return the blueprint of `/api/v1`. Both functions are called on the server's worker threads."""
    blueprint = Blueprint("api", __name__, url_prefix="/api/v1")
    still_lock = threading.Lock()  # One still at a time bounds the memory and CPU taken from the pipeline.

    @blueprint.post("/identify")
    def identify_still() -> Response:
        with still_lock:
            photo = _read_request_photo()
            verdict = gallery_watcher.recognizer.recognize(photo.picture)
        return create_json_response(
            replace(verdict, box=photo.in_file(verdict.box), plate=photo.in_file(verdict.plate))
        )

    @blueprint.post("/verify")
    def verify_still() -> Response:
        credential = _read_request_credential()
        with still_lock:
            return create_json_response(verify_image(credential, _read_request_photo().picture))

    @blueprint.get("/pictures/<passage_id>")
    def get_picture(passage_id: str) -> Response:
        pending_response = request_picture(passage_id)
        if isinstance(pending_response, schema.ErrorResponse):
            abort(503, pending_response.error)
        try:
            response = pending_response.result(PICTURE_TIMEOUT_S)
        except TimeoutError:
            abort(503, f"the picture is not ready after {PICTURE_TIMEOUT_S:g} s; retry later")
        if not isinstance(response, schema.PictureResponse) or response.jpeg is None:
            abort(404, "no picture has this id; it has expired, or 'folder' in [snapshots] is not set")
        return Response(response.jpeg, mimetype="image/jpeg")

    @blueprint.get("/openapi.json")
    def get_openapi_document() -> Response:
        return create_json_response(build_openapi_document())

    return blueprint


def _is_multipart_request() -> bool:
    """Any other body is the image itself, even with the form type that curl sends by default."""
    return request.mimetype == "multipart/form-data"


def _read_request_photo() -> Photo:
    """Decode the request's body, or the only file of its form. Aborts with 400, or raises `PhotoError`."""
    stream: IO[bytes] = request.stream
    if _is_multipart_request():
        uploads = [upload for _, upload in request.files.items(multi=True)]
        if len(uploads) != 1:
            abort(400, f"the form must have exactly one file, such as the field 'image'; got {len(uploads)}")
        stream = uploads[0].stream
    return read_photo(stream, "image", MAX_UPLOAD_MEGAPIXELS)


def _read_request_credential() -> str:
    """Return the credential from the form or the header. Aborts with 400 unless there is exactly one."""
    credentials = request.form.getlist("credential") if _is_multipart_request() else []
    if CREDENTIAL_HEADER in request.headers:
        try:  # WSGI decodes a header's bytes as Latin-1.
            credentials.append(request.headers[CREDENTIAL_HEADER].encode("latin-1").decode())
        except UnicodeError:
            abort(400, f"the header {CREDENTIAL_HEADER} must be UTF-8")
    if len(credentials) != 1:
        abort(
            400,
            f"send one credential, in the form field 'credential' or the header {CREDENTIAL_HEADER}; "
            "it is not read from the URL, which proxies log",
        )
    return credentials[0]
