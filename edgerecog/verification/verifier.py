"""Verify one vehicle against one credential's record, and decide what the store learns from it."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from edgerecog.colors import Color
from edgerecog.events.schema import VerificationReason, VerificationResult
from edgerecog.verification.sample import VehicleSample
from edgerecog.verification.store import SECONDS_PER_DAY, CredentialStore, Record
from edgerecog.verification.templates import (
    Refusal,
    build_known_vehicles,
    classify_lighting,
    create_stored_template,
    migrate_templates,
    needs_refresh,
    select_replaced_template,
)

USE_RECORDING_INTERVAL_S = SECONDS_PER_DAY / 24  # The resolution of a record's retention period.


@dataclass(frozen=True)
class Verification:
    """The fields of a `VerificationEvent` that do not depend on the gate.

    Call `update_store` once after reporting the result. It makes the writes that the result does not
    depend on, and raises `StateError` if they fail.
    """

    result: VerificationResult
    score: float | None = None
    reason: VerificationReason | None = None
    record_id: str | None = None
    color: Color | None = None
    expected_color: Color | None = None
    verification_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    update_store: Callable[[], None] = lambda: None


class Verifier:
    """Verifies vehicles against `store`. `enroll_on_first_use` applies to a credential with no vehicle."""

    def __init__(self, store: CredentialStore, enroll_on_first_use: bool = True) -> None:
        self._store = store
        self._enroll_on_first_use = enroll_on_first_use

    def verify_sample(
        self,
        credential: str | int,
        sample: VehicleSample | None,
        absence_reason: VerificationReason | None = None,
    ) -> Verification:
        """Return the result for `sample`, which is None if there is no vehicle. Raises `EdgerecogError`."""
        record = self._store.find_record(credential)
        if sample is None:
            if record is None:
                return Verification("no_vehicle", reason=absence_reason)
            update_store = partial(self._record_use, record)
            return Verification(
                "no_vehicle", reason=absence_reason, record_id=record.id, update_store=update_store
            )
        if record and record.templates:
            return self._compare_sample(record, sample)
        return self._handle_first_use(credential, sample)

    def _handle_first_use(self, credential: str | int, sample: VehicleSample) -> Verification:
        color = sample.color.name
        if not sample.has_sufficient_quality:
            return Verification("inconclusive", reason="low_quality", color=color)
        template = (
            create_stored_template(sample, self._store.get_time()) if self._enroll_on_first_use else None
        )
        record = self._store.create_record(credential, template)
        if record is None:
            return Verification("inconclusive", reason="store_full", color=color)
        if template in record.templates.values():
            return Verification("enrolled", record_id=record.id, color=color)
        if record.templates:  # Another process enrolled the credential meanwhile.
            return self._compare_sample(record, sample)
        verification = Verification("inconclusive", reason="not_enrolled", record_id=record.id, color=color)
        return replace(verification, update_store=partial(self._store_refusal, record, sample, verification))

    def _compare_sample(self, record: Record, sample: VehicleSample) -> Verification:
        migrated = migrate_templates(record.templates)
        comparison = build_known_vehicles(record.templates | migrated).compare_frames(sample.frames)
        verification = Verification(
            comparison.result,
            round(comparison.score, 4),
            comparison.reason,
            record.id,
            sample.color.name,
            comparison.expected_color,
        )
        if comparison.result != "match" and not sample.has_sufficient_quality:
            verification = replace(verification, result="inconclusive", reason="low_quality")

        def update_store() -> None:
            self._record_use(record)
            if migrated:
                self._store.update_templates(record.id, migrated)
            if not sample.has_sufficient_quality:
                return
            if comparison.is_strong:
                self._refresh_templates(record, int(comparison.label), sample)
            elif comparison.result != "match":
                self._store_refusal(record, sample, verification)

        return replace(verification, update_store=update_store)

    def _record_use(self, record: Record) -> None:
        """Restart the retention period. A mismatch does too, or expiry would let its vehicle enroll."""
        if self._store.get_time() - record.used_s >= USE_RECORDING_INTERVAL_S:
            self._store.mark_used(record.id)

    def _refresh_templates(self, record: Record, vehicle: int, sample: VehicleSample) -> None:
        templates = {
            number: stored for number, stored in record.templates.items() if stored.vehicle == vehicle
        }
        lighting = classify_lighting(sample)
        now_s = self._store.get_time()
        if needs_refresh(templates, sample.source, lighting, now_s):
            template = msgspec.structs.replace(
                create_stored_template(sample, now_s), vehicle=vehicle, is_pinned=False
            )
            self._store.add_template(record.id, template, select_replaced_template(templates, lighting))

    def _store_refusal(self, record: Record, sample: VehicleSample, verification: Verification) -> None:
        earlier = self._store.list_refusals(record.id)
        repeated = [refusal.template for refusal in earlier if refusal.template.source == sample.source]
        refusal = Refusal(
            verification_id=verification.verification_id,
            record_id=record.id,
            result=verification.result,
            reason=verification.reason,
            expected_color=verification.expected_color,
            template=repeated[0] if repeated else create_stored_template(sample, self._store.get_time()),
        )
        self._store.add_refusal(refusal)
