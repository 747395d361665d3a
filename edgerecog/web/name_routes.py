"""The API route for the make and model names that complete a typed label."""

from collections.abc import Callable, Sequence

from flask import Blueprint, Response

from edgerecog.web.json_api import create_json_response


def create_name_blueprint(load_names: Callable[[], Sequence[str]]) -> Blueprint:
    """Return a blueprint that serves the result of `load_names`, which is called for each request."""
    blueprint = Blueprint("names", __name__, url_prefix="/api")

    @blueprint.get("/model-names")
    def list_model_names() -> Response:
        return create_json_response(load_names())

    return blueprint
