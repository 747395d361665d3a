"""Run the Flask application on Waitress threads.

Waitress buffers requests and responses, so a stalled client never blocks a worker thread.
"""

import logging
import socket
import threading
from functools import partial
from pathlib import Path

from flask import Flask, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from waitress.server import BaseWSGIServer, create_server
from werkzeug.exceptions import HTTPException

from edgerecog.config.paths import get_journal_path, get_state_directory
from edgerecog.config.settings import Settings
from edgerecog.config.token import TOKEN_FILE_NAME, create_token, read_token
from edgerecog.enrollment.gallery_watcher import GalleryWatcher
from edgerecog.enrollment.overlay_editor import OverlayEditor
from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.errors import EdgerecogError, SettingsError
from edgerecog.model_names import load_model_names
from edgerecog.pipeline.lane_store import LaneStore
from edgerecog.pipeline.observer import SHUTDOWN_TIMEOUT_S, Observer
from edgerecog.verification.service import VerificationService
from edgerecog.web.access import add_security_headers, authorize_request, create_guarded_channel
from edgerecog.web.address import ListenAddress, parse_address
from edgerecog.web.api_routes import PictureSource, create_api_blueprint
from edgerecog.web.camera_routes import create_camera_blueprint
from edgerecog.web.enrollment_routes import EnrollmentRoutes
from edgerecog.web.history import History
from edgerecog.web.history_routes import HistoryRoutes
from edgerecog.web.json_api import create_json_response
from edgerecog.web.live_view import LiveView
from edgerecog.web.metrics import MetricsCollector
from edgerecog.web.name_routes import create_name_blueprint
from edgerecog.web.uploads import MAX_REQUEST_PHOTOS
from edgerecog.web.verification_routes import create_verification_blueprint

log = logging.getLogger(__name__)

MAX_UPLOAD_BYTES = 32 << 20
MAX_HEADER_BYTES = 16 << 10
WORKER_THREAD_COUNT = 4  # One each for an upload, an export, the live view and all other requests.
MAX_CONNECTIONS = 64
IDLE_TIMEOUT_S = 20
CLEANUP_INTERVAL_S = IDLE_TIMEOUT_S // 4


class WebServer:
    """Serve /metrics, /healthz and, if enabled, the page and the API, from construction until `close`.

    The daemon must pass its frames and events to `observers`.
    """

    def __init__(
        self,
        settings: Settings,
        gallery_watcher: GalleryWatcher,
        lane_store: LaneStore,
        verification: VerificationService,
        request_picture: PictureSource,
    ) -> None:
        state_directory = get_state_directory(settings)
        address = parse_address(settings.web.listen or "", settings.web.hosts)
        if not read_token(state_directory):
            create_token(state_directory)

        metrics = MetricsCollector()
        self.observers: list[Observer] = [metrics]
        app = _create_app(address, state_directory, metrics)
        if settings.web.page:
            live_view = LiveView(settings)
            history = History(get_journal_path(settings))
            self.observers += [live_view, history]
            store = PassageStore(state_directory)
            editor = OverlayEditor(state_directory, lambda: gallery_watcher.base)
            enrollment_routes = EnrollmentRoutes(gallery_watcher, editor, store)
            app.add_url_rule("/", "index", partial(app.send_static_file, "index.html"))
            app.register_blueprint(create_camera_blueprint(live_view, lane_store, metrics))
            app.register_blueprint(enrollment_routes.blueprint)
            app.register_blueprint(create_verification_blueprint(verification.store, editor, gallery_watcher))
            app.register_blueprint(create_name_blueprint(load_model_names))
            app.register_blueprint(HistoryRoutes(history, gallery_watcher, store).blueprint)
        if settings.web.serves_api:
            app.register_blueprint(
                create_api_blueprint(gallery_watcher, request_picture, verification.verify_image)
            )

        max_body_bytes = MAX_UPLOAD_BYTES if settings.web.page or settings.web.serves_api else 1
        server = create_wsgi_server(app, address, state_directory, max_body_bytes)
        self._task_dispatcher = server.task_dispatcher
        threading.Thread(target=server.run, name="web", daemon=True).start()
        if settings.web.page:
            log.info("the page is at %s, and its token in %s", address.url, state_directory / TOKEN_FILE_NAME)
        if not address.ip.is_loopback:
            log.warning(
                "%s is not encrypted; on an untrusted network, use SSH or a TLS proxy", settings.web.listen
            )

    def close(self) -> None:
        """Stop the worker threads, waiting up to `SHUTDOWN_TIMEOUT_S` for running requests."""
        self._task_dispatcher.shutdown(timeout=SHUTDOWN_TIMEOUT_S)  # type: ignore[arg-type]


def create_guarded_app(address: ListenAddress, state_directory: Path) -> Flask:
    """Return an application with access control, JSON error responses and the static files."""
    app = Flask(__name__)
    app.config.update(MAX_FORM_PARTS=2 * MAX_REQUEST_PHOTOS)
    app.before_request(partial(authorize_request, address, state_directory))
    app.after_request(add_security_headers)

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> tuple[Response, int]:
        return create_json_response({"error": error.description}), error.code or 500

    @app.errorhandler(EdgerecogError)
    def handle_application_error(error: EdgerecogError) -> tuple[Response, int]:
        return create_json_response({"error": str(error)}), 400

    return app


def _create_app(address: ListenAddress, state_directory: Path, metrics: MetricsCollector) -> Flask:
    """Return a guarded application with /metrics and /healthz."""
    app = create_guarded_app(address, state_directory)

    @app.get("/metrics", endpoint="metrics")
    def get_metrics() -> Response:
        return Response(metrics.format_metrics(), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/healthz", endpoint="healthz")
    def get_health() -> Response:
        health_error = metrics.get_health_error()
        return Response(f"{health_error or 'ok'}\n", 503 if health_error else 200, mimetype="text/plain")

    return app


def create_wsgi_server(
    app: Flask, address: ListenAddress, state_directory: Path, max_body_bytes: int
) -> BaseWSGIServer:
    """Bind a server for `app`, which its `run` method then serves. Raises `SettingsError`."""
    # A page of thumbnails always exceeds the thread count, so queue depth warnings are noise.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        app,
        sockets=[_bind_socket(address)],
        threads=WORKER_THREAD_COUNT,
        connection_limit=MAX_CONNECTIONS,
        channel_timeout=IDLE_TIMEOUT_S,
        cleanup_interval=CLEANUP_INTERVAL_S,
        max_request_body_size=max_body_bytes,
        max_request_header_size=MAX_HEADER_BYTES,
        clear_untrusted_proxy_headers=False,  # Their values are never trusted; their presence marks a proxy.
        asyncore_loop_timeout=CLEANUP_INTERVAL_S,
        ident="edgerecog",
    )
    assert isinstance(server, BaseWSGIServer)  # Waitress returns another type only for several sockets.
    server.channel_class = create_guarded_channel(state_directory)
    return server


def _bind_socket(address: ListenAddress) -> socket.socket:
    family = socket.AF_INET6 if address.ip.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(address.ip), address.port), family=family)
    except OSError as error:
        raise SettingsError(
            f"the page cannot listen on {address.ip} port {address.port}: {error.strerror}; "
            "choose another address with --web, or with 'listen' in [web]"
        ) from error
