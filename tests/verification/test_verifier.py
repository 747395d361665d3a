"""The verifier and the store together, on synthetic stills."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgerecog.errors import CredentialError, StateError
from edgerecog.kernels.layout import DESCRIPTOR_VERSION
from edgerecog.verification import store as store_module
from edgerecog.verification.sample import extract_sample
from edgerecog.verification.store import CredentialStore
from edgerecog.verification.templates import MAX_TEMPLATES, needs_refresh, select_replaced_template
from edgerecog.verification.verifier import Verifier
from tests.verification.samples import DAY_S, GREEN, START_S, make_sample, render_visit

PLATE = "AB123CD"


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=START_S)


@pytest.fixture
def store(tmp_path, clock):
    return CredentialStore(tmp_path / "state", lambda: clock.now_s)


def verify(store, sample, credential=PLATE, enroll_on_first_use=True):
    verification = Verifier(store, enroll_on_first_use).verify_sample(credential, sample)
    verification.update_store()
    return verification


def read_state_bytes(store):
    return b"".join(path.read_bytes() for path in store.path.parent.iterdir())


def test_verify_later_visits_match_only_the_enrolled_design_and_color(store):
    assert verify(store, make_sample(0)).result == "enrolled"
    owner = verify(store, make_sample(0, seed=1))
    other_design = verify(store, make_sample(2, seed=2))
    other_color = verify(store, make_sample(0, GREEN, seed=3))
    assert (owner.result, owner.reason) == ("match", None)
    assert (other_design.result, other_design.reason) == ("mismatch", "lines")
    assert (other_color.result, other_color.reason, other_color.color) == ("mismatch", "color", "green")
    assert owner.score > 0.5 > max(other_design.score, other_color.score)


def test_verify_repeated_mismatch_never_enrolls_until_approved(store):
    verify(store, make_sample(0))
    first = verify(store, make_sample(2, seed=2))
    assert [verify(store, make_sample(2, seed=2)).result for _ in range(2)] == ["mismatch"] * 2
    verify(store, make_sample(0, GREEN, seed=3))
    assert len(store.find_record(PLATE).templates) == 1

    assert store.approve_refusal(first.record_id, first.verification_id) == 2
    visits = [make_sample(2, seed=4), make_sample(0, seed=1), make_sample(0, GREEN, seed=3)]
    assert [verify(store, visit).result for visit in visits] == ["match", "match", "mismatch"]
    with pytest.raises(CredentialError, match="no refused vehicle"):
        store.approve_refusal(first.record_id, first.verification_id)


def test_verify_first_use_disabled_is_inconclusive_until_approved(store):
    first = verify(store, make_sample(0), enroll_on_first_use=False)
    assert (first.result, first.reason) == ("inconclusive", "not_enrolled")
    assert not store.find_record(PLATE).templates
    assert store.approve_refusal(first.record_id) == 1
    assert verify(store, make_sample(0, seed=1), enroll_on_first_use=False).result == "match"


def test_verify_no_vehicle_creates_no_file(store):
    assert verify(store, None).result == "no_vehicle"
    assert not store.path.parent.exists()


def test_verify_mostly_hidden_vehicle_neither_enrolls_nor_alarms(store):
    sample = make_sample(2, seed=2)
    features = sample.frames[0]
    mask = features.crop.mask.copy()
    mask[:110] = 0
    hidden = replace(sample, frames=[replace(features, crop=replace(features.crop, mask=mask))])
    assert verify(store, hidden).reason == "low_quality"
    assert verify(store, make_sample(0)).result == "enrolled"
    assert verify(store, hidden).result == "inconclusive"


def test_verify_monochrome_visit_matches_by_lines_and_becomes_a_template(store):
    verify(store, make_sample(0))
    night = verify(store, make_sample(0, seed=1, is_monochrome=True))
    assert (night.result, night.color, night.expected_color) == ("match", None, "gray")
    assert [stored.lighting for stored in store.find_record(PLATE).templates.values()] == [
        "bright",
        "colorless",
    ]
    assert verify(store, make_sample(0, GREEN, seed=3)).reason == "color"


def test_verify_daily_visits_keep_a_bounded_set_with_the_first(store, clock):
    for day in range(MAX_TEMPLATES + 2):
        clock.now_s += DAY_S
        verify(store, replace(make_sample(0, seed=day % 2), source=f"day {day}"))
    sources = [stored.source for stored in store.find_record(PLATE).templates.values()]
    assert sources == ["day 0", "day 3", "day 4", "day 5", "day 6"]


@given(st.lists(st.sampled_from(["bright", "dark", "colorless"]), max_size=40))
def test_refresh_policy_any_visits_keeps_the_pinned_template_and_every_lighting(lightings):
    templates = {0: SimpleNamespace(source="first", lighting="bright", created_s=0, is_pinned=True)}
    for number, lighting in enumerate(lightings, 1):
        now_s = number * DAY_S / 3
        if needs_refresh(templates, str(number), lighting, now_s):
            templates.pop(select_replaced_template(templates, lighting), None)
            templates[number] = SimpleNamespace(
                source=str(number), lighting=lighting, created_s=now_s, is_pinned=False
            )
    assert 0 in templates
    assert len(templates) <= MAX_TEMPLATES
    assert {stored.lighting for stored in templates.values()} == {"bright", *lightings}


def test_verify_other_descriptor_version_reextracts_from_the_thumbnail(store):
    record_id = verify(store, make_sample(0)).record_id
    outdated = {
        number: msgspec.structs.replace(stored, descriptor_version="0", descriptor=b"old", histogram=b"")
        for number, stored in store.find_record(PLATE).templates.items()
    }
    store.update_templates(record_id, outdated)
    assert verify(store, make_sample(2, seed=2)).result == "mismatch"
    (stored,) = store.find_record(PLATE).templates.values()
    assert stored.descriptor_version == DESCRIPTOR_VERSION
    assert verify(store, make_sample(0, seed=1)).result == "match"


def test_store_files_are_private_and_hold_no_credential(store):
    verify(store, make_sample(0))
    assert PLATE.lower().encode() not in read_state_bytes(store).lower()
    assert {path.stat().st_mode & 0o777 for path in store.path.parent.iterdir()} == {0o600}


def test_store_erase_overwrites_templates_and_refusals(store):
    record_id = verify(store, make_sample(0)).record_id
    verify(store, make_sample(2, seed=2))
    templates = [*store.find_record(PLATE).templates.values(), store.list_refusals()[0].template]
    fragments = [record_id.encode(), *(stored.thumbnail[200:230] for stored in templates)]
    assert record_id.encode() in read_state_bytes(store)
    store.erase_record(record_id)
    assert not any(fragment in read_state_bytes(store) for fragment in fragments)
    again = verify(store, make_sample(2, seed=2))
    assert again.result == "enrolled"
    assert again.record_id != record_id


@pytest.mark.parametrize("spelling", ["ab123cd", " AB 123 CD\n", "ＡＢ１２３ＣＤ", "\ufeffAB123CD"])
def test_store_equivalent_spelling_finds_the_record(store, spelling):
    assert store.create_record(PLATE).id == store.find_record(spelling).id


@pytest.mark.parametrize("credential", ["", " ", "\x02AB123CD\x03", "AB123CD" * 40, "AB123CD\udc80"])
def test_store_invalid_credential_error_omits_it(store, credential):
    with pytest.raises(CredentialError) as error:
        store.find_record(credential)
    assert PLATE not in str(error.value)


@pytest.mark.parametrize(("content", "cause"), [(None, "is missing"), (b"x" * 32, "is not the key")])
def test_store_lost_key_is_an_error_not_a_first_use(store, content, cause):
    verify(store, make_sample(0))
    key_path = store.path.with_name("credentials.key")
    key_path.write_bytes(content) if content else key_path.unlink()
    with pytest.raises(StateError, match=cause):
        verify(store, make_sample(2, seed=2))


def test_store_retention_counts_from_any_last_use(store, clock):
    verify(store, make_sample(0), "unused")
    verify(store, make_sample(0))
    clock.now_s += 20 * DAY_S
    verify(store, make_sample(2, seed=2))
    assert store.delete_expired(keep_days=30) == 0
    clock.now_s += 20 * DAY_S
    assert store.delete_expired() == 1
    assert (store.find_record("unused"), store.list_refusals(), store.count_records()) == (None, [], 1)


def test_store_clock_behind_at_boot_does_not_expire_new_records(store, clock):
    store.create_record("earlier")
    clock.now_s = 0.0
    store.create_record(PLATE)
    clock.now_s = START_S + DAY_S
    assert store.delete_expired() == 0


def test_store_limits_bound_records_and_refusals(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_REFUSALS", 2)
    for number in range(3):
        verify(store, make_sample(0), number, enroll_on_first_use=False)
    assert (len(store.list_refusals()), store.count_records()) == (2, 2)
    monkeypatch.setattr(store_module, "MAX_RECORDS", 2)
    assert verify(store, make_sample(0)).reason == "store_full"


def test_verify_sqlite_instruction_count_is_independent_of_the_credential_count(tmp_path, monkeypatch):
    connect = sqlite3.connect
    instructions = []

    def connect_with_counter(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: instructions.append(1), 1)
        return connection

    counts = []
    for credential_count in (50, 50_000):
        store = CredentialStore(tmp_path / str(credential_count), lambda: START_S)
        verify(store, make_sample(0), "first")
        with closing(connect(store.path)) as connection, connection:
            rows = [(f"{number}", b"%d" % number) for number in range(credential_count)]
            connection.executemany("INSERT INTO records VALUES (?, ?, 1)", rows)
            connection.execute("INSERT INTO templates SELECT NULL, id, x'00' FROM records")
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", connect_with_counter)
            results = [
                verify(store, make_sample(design, seed=seed)).result
                for design, seed in ((0, 0), (0, 1), (2, 2))
            ]
        assert results == ["enrolled", "match", "mismatch"]
        counts.append(len(instructions))
        instructions.clear()
    assert counts[1] == pytest.approx(counts[0], rel=0.02)


def test_extract_sample_empty_road_is_none():
    assert extract_sample(render_visit(0)[:60]) is None
