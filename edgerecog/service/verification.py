"""Connect the verification service to the pipeline, its own journal and the event socket."""

import logging
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from edgerecog.config.paths import get_state_directory
from edgerecog.config.settings import Settings
from edgerecog.config.token import is_valid_token
from edgerecog.events.journal import Journal
from edgerecog.events.publisher import Publisher
from edgerecog.events.schema import VerificationEvent, format_utc_time
from edgerecog.pipeline.passage import MIN_FRAME_COUNT
from edgerecog.pipeline.pipeline import Pipeline
from edgerecog.verification.sample import VehicleSample
from edgerecog.verification.selection import GateState
from edgerecog.verification.service import VerificationService
from edgerecog.verification.store import CredentialStore
from edgerecog.verification.verifier import Verification

log = logging.getLogger(__name__)


def start_verification(
    settings: Settings, journal_path: Path | None, publisher: Publisher, resources: ExitStack
) -> tuple[VerificationService, Journal]:
    """Return the service and its journal, which is beside the vehicle journal at `journal_path`.

    Closing `resources` stops both.
    """
    path = journal_path and journal_path.with_name(f"{journal_path.stem}-verifications{journal_path.suffix}")
    journal = Journal(path, settings.events.keep)
    resources.callback(journal.close)
    state_directory = get_state_directory(settings)
    service = VerificationService(
        CredentialStore(state_directory),
        settings.verification,
        partial(_publish_result, settings.gate, journal, publisher),
        partial(is_valid_token, state_directory),
    )
    resources.callback(service.close)
    return service, journal


def read_gate_state(pipeline: Pipeline, is_camera_up: bool, frame_age_s: float) -> GateState:
    """Return the vehicle that a `now` request would report, with its best frames."""
    status = pipeline.get_current_vehicle(frame_age_s) if is_camera_up else None
    if status is None or status.image is None:
        return GateState(is_camera_up, is_occupied=pipeline.has_unconfirmed_vehicle())
    sample = VehicleSample(status.passage_id, [frame.features for frame in status.frame_scores], status.image)
    has_enough_frames = len(sample.frames) >= MIN_FRAME_COUNT and sample.has_sufficient_quality
    return GateState(
        is_camera_up,
        sample,
        is_sample_complete=has_enough_frames or status.is_settled,
        is_stationary=status.is_stationary,
        is_occupied=True,
    )


def _publish_result(
    gate_name: str, journal: Journal, publisher: Publisher, verification: Verification, passage_id: str | None
) -> VerificationEvent:
    event = journal.append(
        VerificationEvent(
            gate=gate_name,
            journal="",  # `Journal.append` assigns `journal` and `seq`.
            seq=0,
            time=format_utc_time(time.time()),
            verification_id=verification.verification_id,
            id=passage_id,
            result=verification.result,
            score=verification.score,
            reason=verification.reason,
            record_id=verification.record_id,
            color=verification.color,
            expected_color=verification.expected_color,
        )
    )
    publisher.publish(event)
    log.info("verification %d: %s", event.seq, event.format_summary())
    return event
