"""The OpenAPI 3.1 description of `/api/v1`. Its response schemas are generated from the Python types."""

from importlib.metadata import version
from typing import Any

import msgspec

from edgerecog.events.schema import VerificationEvent
from edgerecog.recognition.verdict import Verdict

CREDENTIAL_HEADER = "X-Credential"

JsonObject = dict[str, Any]

_IMAGE_SCHEMA = {"type": "string", "format": "binary"}
_ERROR_SCHEMA = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_ERROR_DESCRIPTIONS = {
    400: "The image or the credential is missing or invalid.",
    401: "The token is missing or wrong.",
    403: "The Host header is not listed in 'hosts', or the request comes from another site.",
    404: "The picture has expired, or snapshots are disabled.",
    503: "The picture is not ready; retry later.",
}


def build_openapi_document() -> JsonObject:
    """Return the description, as JSON-compatible values."""
    (verdict_schema, verification_schema), schemas = msgspec.json.schema_components(
        (Verdict, VerificationEvent), ref_template="#/components/schemas/{name}"
    )
    for object_schema in schemas.values():
        object_schema["required"] = list(object_schema["properties"])  # A response omits no default.
    return {
        "openapi": "3.1.0",
        "info": {"title": "edgerecog", "version": version("edgerecog")},
        "security": [{"token": []}],
        "paths": {
            "/api/v1/identify": {"post": _build_identify_operation(verdict_schema)},
            "/api/v1/verify": {"post": _build_verify_operation(verification_schema)},
            "/api/v1/pictures/{id}": {"get": _build_picture_operation()},
        },
        "components": {
            "schemas": {**schemas, "Error": _ERROR_SCHEMA},
            "securitySchemes": {
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "The content of the file web-token in the gate's state directory.",
                }
            },
        },
    }


def _build_identify_operation(verdict_schema: JsonObject) -> JsonObject:
    return {
        "operationId": "identifyStill",
        "summary": "Identify the nearest vehicle in a still image. Nothing is stored or published.",
        "requestBody": _build_image_body({}),
        "responses": {
            "200": _build_json_response("The result. Boxes are in pixels of the file.", verdict_schema),
            **_build_error_responses(400, 401, 403),
            "413": {"description": "The body is larger than 32 MiB."},
        },
    }


def _build_verify_operation(verification_schema: JsonObject) -> JsonObject:
    return {
        "operationId": "verifyStill",
        "summary": "Compare the nearest vehicle in a still image with the templates of one credential.",
        "parameters": [
            {
                "name": CREDENTIAL_HEADER,
                "in": "header",
                "description": "The credential, in UTF-8. Required unless the form has one.",
                "schema": {"type": "string"},
            }
        ],
        "requestBody": _build_image_body({"credential": {"type": "string"}}),
        "responses": {
            "200": _build_json_response("The event, which is also published.", verification_schema),
            **_build_error_responses(400, 401, 403),
            "413": {"description": "The body is larger than 32 MiB."},
        },
    }


def _build_picture_operation() -> JsonObject:
    return {
        "operationId": "getPicture",
        "summary": "Get the redacted picture of a vehicle event, as soon as it is ready.",
        "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}],
        "responses": {
            "200": {"description": "The picture.", "content": {"image/jpeg": {"schema": _IMAGE_SCHEMA}}},
            **_build_error_responses(401, 403, 404, 503),
        },
    }


def _build_image_body(extra_form_fields: JsonObject) -> JsonObject:
    form_schema = {
        "type": "object",
        "properties": {"image": _IMAGE_SCHEMA, **extra_form_fields},
        "required": ["image"],
    }
    return {
        "required": True,
        "content": {"multipart/form-data": {"schema": form_schema}, "image/*": {"schema": _IMAGE_SCHEMA}},
    }


def _build_json_response(description: str, schema: JsonObject) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _build_error_responses(*statuses: int) -> JsonObject:
    error_schema = {"$ref": "#/components/schemas/Error"}
    return {
        str(status): _build_json_response(_ERROR_DESCRIPTIONS[status], error_schema) for status in statuses
    }
