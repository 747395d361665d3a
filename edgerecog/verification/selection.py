"""Choose the passage that a verification request refers to. Times are monotonic, and are passed in."""

from collections import deque
from dataclasses import dataclass, field

from edgerecog.events.schema import MAX_VERIFY_WINDOW_S, VerifyRequest
from edgerecog.verification.credentials import normalize_credential
from edgerecog.verification.sample import VehicleSample

MAX_RECENT_PASSAGES = 3  # Each holds one frame in memory.


@dataclass(frozen=True)
class GateState:
    """What the camera shows now.

    Attributes:
        sample: The vehicle at the gate, if there is one. Its `source` is the passage's ID.
        is_sample_complete: Whether more frames are unlikely to improve `sample`.
        is_occupied: Whether anything in the lane may be a vehicle, even one that is not yet confirmed.
    """

    is_camera_up: bool
    sample: VehicleSample | None = None
    is_sample_complete: bool = True
    is_stationary: bool = False
    is_occupied: bool = False


@dataclass(eq=False)
class _RecentPassage:
    sample: VehicleSample
    last_visible_at_s: float
    credential_hashes: set[int] = field(default_factory=set)  # Of the requests that used it.


class PassageSelector:
    """Assigns passages to requests, so that one passage never answers for the next vehicle.

    A passage that a request has used serves another only while its vehicle is still at the gate: for the
    same credential, or for any credential if the vehicle is stationary. A request that names the passage's
    ID is exempt.
    """

    def __init__(self) -> None:
        self.state = GateState(is_camera_up=False)
        self._passages: deque[_RecentPassage] = deque(maxlen=MAX_RECENT_PASSAGES)  # The last seen is last.
        self._has_later_vehicle = (
            False  # Whether a vehicle may have passed unobserved since the last passage.
        )

    def update_state(self, state: GateState, now_s: float) -> None:
        """Record what the camera shows at `now_s`."""
        self.state = state
        while self._passages and now_s - self._passages[0].last_visible_at_s > MAX_VERIFY_WINDOW_S:
            self._passages.popleft()
        if state.sample is None:
            self._has_later_vehicle |= not state.is_camera_up
            return
        recent = _RecentPassage(state.sample, now_s)
        previous = self._find_passage(state.sample.source)
        if previous:
            recent.credential_hashes = previous.credential_hashes
            self._passages.remove(previous)
        self._passages.append(recent)
        self._has_later_vehicle = False

    def claim_sample(
        self, request: VerifyRequest, requested_at_s: float, now_s: float
    ) -> VehicleSample | None:
        """Return the vehicle for `request` and mark its passage as used, or return None if none qualifies."""
        credential_hash = hash(normalize_credential(request.credential))
        passage = self._select_passage(request, credential_hash, requested_at_s)
        if passage is None:
            return None
        may_wait = now_s < requested_at_s + request.wait_s
        if passage.sample is self.state.sample and not self.state.is_sample_complete and may_wait:
            return None
        passage.credential_hashes.add(credential_hash)
        return passage.sample

    def _select_passage(
        self, request: VerifyRequest, credential_hash: int, requested_at_s: float
    ) -> _RecentPassage | None:
        if request.id is not None:
            return self._find_passage(request.id)
        if not self._passages:
            return None
        last = self._passages[-1]
        is_unused = not last.credential_hashes
        if self.state.sample:
            may_share = self.state.is_stationary or credential_hash in last.credential_hashes
            return last if is_unused or (may_share and not request.exclusive) else None
        is_recent = last.last_visible_at_s >= requested_at_s - request.look_back_s
        is_superseded = self._has_later_vehicle or self.state.is_occupied
        return last if is_unused and is_recent and not is_superseded else None

    def _find_passage(self, passage_id: str) -> _RecentPassage | None:
        return next((passage for passage in self._passages if passage.sample.source == passage_id), None)
