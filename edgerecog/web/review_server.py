"""Serve the review page of `edgerecog gallery discover`, with the access control of the set-up page."""

from collections.abc import Callable, Sequence
from functools import partial

from flask import Blueprint, Response, abort
from msgspec import Struct

from edgerecog.config.token import TOKEN_FILE_NAME, create_token
from edgerecog.footage.review import ClusterStatus, Review
from edgerecog.web.address import ListenAddress
from edgerecog.web.json_api import MAX_JSON_BODY_BYTES, create_json_response, decode_request_body
from edgerecog.web.name_routes import create_name_blueprint
from edgerecog.web.server import create_guarded_app, create_wsgi_server


class ConfirmRequest(Struct):
    """The label that the operator chose, and the members to enroll under it."""

    label: str
    members: list[str]


class ResetRequest(Struct):
    """Whether the cluster becomes skipped, or else pending."""

    skipped: bool


def serve_review(
    review: Review, names: Sequence[str], address: ListenAddress, on_listening: Callable[[str], None]
) -> None:
    """Serve the page until Ctrl-C. `on_listening` receives its link, whose token lasts for this call."""
    app = create_guarded_app(address, review.directory)
    app.add_url_rule("/", "index", partial(app.send_static_file, "review.html"))
    app.register_blueprint(create_name_blueprint(lambda: names))
    app.register_blueprint(_create_review_blueprint(review))
    server = create_wsgi_server(app, address, review.directory, MAX_JSON_BODY_BYTES)
    try:
        on_listening(f"{address.url}#token={create_token(review.directory)}")
        server.run()  # It returns on KeyboardInterrupt, after the running requests.
    finally:
        (review.directory / TOKEN_FILE_NAME).unlink(missing_ok=True)


def _create_review_blueprint(review: Review) -> Blueprint:
    blueprint = Blueprint("review", __name__, url_prefix="/api")

    @blueprint.get("/clusters")
    def list_clusters() -> Response:
        clusters = [_serialize_status(status) for status in review.list_clusters()]
        return create_json_response({"clusters": clusters, "gallery": review.gallery_path.name})

    @blueprint.get("/vehicles/<member>")
    def get_thumbnail(member: str) -> Response:
        try:
            entry = review.get_entry(member)
        except KeyError:
            abort(404, "this picture is not in the review")
        return Response(entry.read_thumbnail(), mimetype="image/webp")

    @blueprint.post("/clusters/<int:cluster_id>/confirm")
    def confirm_cluster(cluster_id: int) -> Response:
        body = decode_request_body(ConfirmRequest)
        review.confirm_cluster(cluster_id, body.label, body.members)
        return list_clusters()

    @blueprint.post("/clusters/<int:cluster_id>/reset")
    def reset_cluster(cluster_id: int) -> Response:
        review.reset_cluster(cluster_id, decode_request_body(ResetRequest).skipped)
        return list_clusters()

    return blueprint


def _serialize_status(status: ClusterStatus) -> dict[str, object]:
    cluster = status.cluster
    return {
        "id": cluster.id,
        "size": len(cluster.members),
        "members": cluster.shown_members,
        "suggestions": cluster.suggestions,
        "skipped": cluster.skipped,
        "label": status.label,
        "enrolled": status.enrolled,
    }
