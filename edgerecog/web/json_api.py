"""Decode JSON request bodies and encode JSON responses."""

import base64
from typing import TypeVar

import cv2
import msgspec
from flask import Response, abort, request

from edgerecog.arrays import BgrImage

MAX_JSON_BODY_BYTES = 16 << 10

Body = TypeVar("Body")


def create_json_response(value: object) -> Response:
    """Return a response with `value`, which may contain msgspec structs and dataclasses, as JSON."""
    return Response(msgspec.json.encode(value), mimetype="application/json")


def encode_jpeg_data_url(image: BgrImage, quality: int) -> str:
    """Return `image` as the data URL of a JPEG, for a JSON response."""
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


def decode_request_body(body_type: type[Body]) -> Body:
    """Decode the current request's JSON body. Aborts with 400 if it is invalid, or 413 if too large."""
    request.max_content_length = MAX_JSON_BODY_BYTES
    try:
        return msgspec.json.decode(request.get_data(), type=body_type)
    except (ValueError, RecursionError) as error:
        abort(400, f"the request is not valid: {error}")
