"""Select events by their calendar day in a time zone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo

from edgerecog.errors import RequestError
from edgerecog.events.schema import Event, Gap, StatusEvent

DAYS_AGO_BY_WORD = {"today": 0, "yesterday": 1}


@dataclass(frozen=True, slots=True)
class DateRange:
    """The days from `first` to `last`, inclusive. Raises `RequestError` if `first` is after `last`."""

    first: date = date.min
    last: date = date.max

    def __post_init__(self) -> None:
        if self.first > self.last:
            raise RequestError(f"the first day, {self.first}, is after the last day, {self.last}")


def convert_to_local_time(utc_time: str, zone: tzinfo | None = None) -> datetime:
    """Convert an event's `time` to `zone`, by default the time zone of this machine."""
    return datetime.fromisoformat(utc_time).astimezone(zone)


def parse_date_range(first: str | None, last: str | None, zone: tzinfo | None = None) -> DateRange:
    """Parse two days, each YYYY-MM-DD, "today", "yesterday" or empty for no limit. Raises `RequestError`."""
    today = datetime.now(zone).date()
    return DateRange(
        _parse_day(first, today) if first else date.min, _parse_day(last, today) if last else date.max
    )


def _parse_day(text: str, today: date) -> date:
    word = text.strip().lower()
    if word in DAYS_AGO_BY_WORD:
        return today - timedelta(DAYS_AGO_BY_WORD[word])
    try:
        return datetime.strptime(word, "%Y-%m-%d").date()
    except ValueError:
        raise RequestError(
            f"{text[:40]!r} is not a valid day; write YYYY-MM-DD, 'today' or 'yesterday'"
        ) from None


def filter_messages(messages: Iterable[Event | Gap], dates: DateRange) -> Iterator[Event | Gap]:
    """Yield the events within `dates` in this machine's time zone, and every status.

    A gap has no time. It is yielded if the events around it show that it may overlap `dates`.
    """
    pending_gaps: list[Gap] = []
    previous_day = date.min
    for message in messages:
        if isinstance(message, Gap):
            pending_gaps.append(message)
            continue
        day = convert_to_local_time(message.time).date()
        if previous_day <= dates.last and day >= dates.first:
            yield from pending_gaps
        pending_gaps.clear()
        if isinstance(message, StatusEvent):
            yield message
            continue
        previous_day = day
        if dates.first <= day <= dates.last:
            yield message
