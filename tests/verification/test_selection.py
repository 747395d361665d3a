"""Which passage answers a request, on scripted gate states."""

from hypothesis import given
from hypothesis import strategies as st

from edgerecog.events.schema import VerifyRequest
from edgerecog.verification.sample import VehicleSample
from edgerecog.verification.selection import GateState, PassageSelector

EMPTY = GateState(is_camera_up=True)


def make_state(passage_id, **fields):
    return GateState(True, VehicleSample(passage_id, [], None), is_occupied=True, **fields)


def make_selector(*states):
    """Return a selector that saw `states` at 0 s, 1 s and so on."""
    selector = PassageSelector()
    for time_s, state in enumerate(states):
        selector.update_state(state, time_s)
    return selector


def claim(selector, requested_at_s, credential="A", now_s=None, **fields):
    request = VerifyRequest(credential=credential, **fields)
    sample = selector.claim_sample(request, requested_at_s, now_s or requested_at_s)
    return sample and sample.source


def test_claim_departed_vehicle_needs_a_long_enough_look_back():
    selector = make_selector(make_state("first"), EMPTY)
    assert claim(selector, 1.5) is None
    assert claim(selector, 1.5, look_back_s=1) is None
    assert claim(selector, 1.5, look_back_s=2) == "first"


def test_claim_used_passage_is_not_looked_back_to_even_by_its_credential():
    selector = make_selector(make_state("first"))
    assert claim(selector, 0) == "first"
    selector.update_state(EMPTY, 1)
    assert claim(selector, 1, look_back_s=10) is None
    assert claim(selector, 1, "B", id="first") == "first"


def test_claim_look_back_stops_at_an_arriving_vehicle_or_an_outage():
    arriving = GateState(True, is_occupied=True)
    assert claim(make_selector(make_state("first"), arriving), 1, look_back_s=10) is None
    assert claim(make_selector(make_state("first"), GateState(False), EMPTY), 2, look_back_s=10) is None


def test_claim_look_back_never_skips_the_latest_passage():
    selector = make_selector(make_state("first"), make_state("second"), EMPTY)
    assert [claim(selector, 2, name, look_back_s=10) for name in "AB"] == ["second", None]


def test_claim_moving_vehicle_serves_one_credential_and_the_next_waits():
    selector = make_selector(make_state("first"))
    assert [claim(selector, 0, name) for name in ("A", "a", "B")] == ["first", "first", None]
    selector.update_state(make_state("second"), 1)
    assert claim(selector, 0, "B", now_s=1) == "second"


def test_claim_stationary_vehicle_serves_a_badge_and_a_plate_unless_exclusive():
    selector = make_selector(make_state("first", is_stationary=True))
    assert [claim(selector, 0, name) for name in "AB"] == ["first", "first"]
    assert claim(selector, 0, "C", exclusive=True) is None


def test_claim_incomplete_sample_waits_until_the_timeout():
    selector = make_selector(make_state("first", is_sample_complete=False))
    assert claim(selector, 0, wait_s=2) is None
    assert claim(selector, 0, now_s=2, wait_s=2) == "first"


@given(st.lists(st.sampled_from(["arrive", "leave", "A", "B"]), max_size=30))
def test_claim_any_sequence_answers_with_the_latest_passage_and_reuses_none_that_left(actions):
    selector = PassageSelector()
    state = EMPTY
    latest_id = None
    used_ids = set()
    for time_s, action in enumerate(actions):
        if action == "arrive":
            latest_id = str(time_s)
            state = make_state(latest_id, is_stationary=True)
        elif action == "leave":
            state = EMPTY
        selector.update_state(state, time_s)
        if action in "AB" and (passage_id := claim(selector, time_s, action, look_back_s=30)):
            assert passage_id == latest_id
            assert state.sample or passage_id not in used_ids
            used_ids.add(passage_id)
