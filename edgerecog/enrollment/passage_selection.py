"""Resolve a reference typed by a user, a `seq` or a passage ID, to exactly one stored passage."""

from collections.abc import Sequence

from edgerecog.enrollment.passage_store import PassageStore
from edgerecog.enrollment.recorder_state import RecorderRun, RecorderState
from edgerecog.errors import StateError
from edgerecog.events.schema import VehicleEvent

MAX_LISTED_CHOICES = 10


def resolve_passages(store: PassageStore, references: Sequence[int | str]) -> list[str]:
    """Return the distinct passage IDs for `references`, each a `seq` (int) or a passage ID (str).

    Waits for a passage that the daemon has published but not stored yet. Raises `StateError` if a
    reference matches no passage or is ambiguous.
    """
    recorder = RecorderState(store.path.parent)
    run = recorder.read_run()

    def are_all_stored() -> bool:
        events = [record.event for record in store.list_passages()]
        return all(
            _is_conclusive(reference, _find_matches(reference, events), run) for reference in references
        )

    recorder.wait_until(are_all_stored)
    run = recorder.read_run()
    events = [record.event for record in store.list_passages()]
    passage_ids = []
    for reference in references:
        matches = _find_matches(reference, events)
        if not matches:
            raise StateError(
                f"passage {str(reference)[:40]} is not in {store.path}; "
                "'edgerecog teach list' shows the passages"
            )
        if len(matches) > 1 or not _is_conclusive(reference, matches, run):
            raise StateError(_describe_ambiguity(reference, matches))
        passage_ids.append(matches[0].id)
    return list(dict.fromkeys(passage_ids))


def _find_matches(reference: int | str, events: Sequence[VehicleEvent]) -> list[VehicleEvent]:
    return [event for event in events if reference in (event.seq, event.id)]


def _is_conclusive(reference: int | str, matches: Sequence[VehicleEvent], run: RecorderRun | None) -> bool:
    """Return whether `reference` cannot mean a passage of the latest run that `matches` lacks."""
    if isinstance(reference, str) or run is None:
        return bool(matches)
    if run.final_seq is not None and reference > run.final_seq:
        return True
    return any(event.journal == run.journal for event in matches)


def _describe_ambiguity(reference: int | str, matches: Sequence[VehicleEvent]) -> str:
    cause = (
        f"{len(matches)} stored passages have it"
        if len(matches) > 1
        else "the stored passage is from another journal than the latest run's"
    )
    choices = [
        f"  {event.id}  {event.time}  {event.label or event.outcome}"
        for event in matches[:MAX_LISTED_CHOICES]
    ]
    return "\n".join([f"seq {reference} is ambiguous: {cause}; give the passage's ID instead:", *choices])
