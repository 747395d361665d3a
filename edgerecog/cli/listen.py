"""The `edgerecog listen` command."""

import contextlib
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import get_args

import click
import msgspec

from edgerecog.cli.options import FILE
from edgerecog.config.defaults import DEFAULT_PUBLISH_ENDPOINT
from edgerecog.errors import RequestError
from edgerecog.events import spreadsheet
from edgerecog.events.date_range import DateRange, filter_messages, parse_date_range
from edgerecog.events.schema import (
    Event,
    Gap,
    JournalledEvent,
    StatusEvent,
    Topic,
    VehicleEvent,
    VerificationEvent,
)
from edgerecog.events.subscriber import Subscriber

# A gate sends its status to a new subscriber immediately, so a hint is printed after this long without one.
FIRST_MESSAGE_TIMEOUT_S = 3.0
# The further wait with --once. It includes the next heartbeat, which retries a failed replay.
CATCH_UP_TIMEOUT_S = 7.0


@click.command(
    epilog="""\b
Examples:
  edgerecog listen --since 0 --json
  edgerecog listen --since 0 --once --csv > log.csv
  edgerecog listen --day today --once
  edgerecog listen --from 2027-01-01 --to 2027-01-31 --once --csv > january.csv"""
)
@click.argument("endpoint", default=DEFAULT_PUBLISH_ENDPOINT)
@click.option("--topic", type=click.Choice(get_args(Topic)), default="vehicle", show_default=True)
@click.option(
    "--since", type=click.IntRange(min=0), metavar="SEQ", help="First replay the events after this one."
)
@click.option(
    "--from", "first_day", metavar="DAY", help="Replay from this local day: YYYY-MM-DD, today or yesterday."
)
@click.option("--to", "last_day", metavar="DAY", help="Replay up to and including this local day.")
@click.option("--day", metavar="DAY", help="The same as --from DAY --to DAY.")
@click.option("--journal", metavar="UUID", help="The journal that --since refers to.")
@click.option("--since-id", metavar="UUID", help="The id of event --since, to detect a restored disk image.")
@click.option("--requests", metavar="ENDPOINT", help="The gate's request socket. [default: the next port]")
@click.option("--key", type=FILE, metavar="FILE", help="This client's .key_secret file, for CURVE.")
@click.option("--gate-key", type=FILE, metavar="FILE", help="The gate's .key file, for CURVE.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, heartbeats included.")
@click.option("--csv", "as_csv", is_flag=True, help="Print vehicles as CSV that is safe in a spreadsheet.")
@click.option("--once", is_flag=True, help="Stop after catching up, instead of waiting for more.")
def listen(
    endpoint: str,
    topic: Topic,
    since: int | None,
    first_day: str | None,
    last_day: str | None,
    day: str | None,
    journal: str | None,
    since_id: str | None,
    requests: str | None,
    key: Path | None,
    gate_key: Path | None,
    as_json: bool,
    as_csv: bool,
    once: bool,
) -> None:
    """Print a gate's events, each once and in order."""
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    if as_csv and topic != "vehicle":
        raise click.UsageError(f"--csv prints only vehicles; use --json with --topic {topic}")
    dates = parse_date_options(first_day, last_day, day)
    if dates and since is None:
        since = 0
    if dates and dates.last < date.today():  # No later event can match.
        once = True
    subscriber: Subscriber[JournalledEvent] = Subscriber(
        endpoint,
        topic=topic,
        since=since,
        journal=journal,
        since_id=since_id,
        requests=requests,
        key=key,
        gate_key=gate_key,
    )
    last_status_summary = None
    if as_csv:
        click.echo(spreadsheet.format_header().encode(), nl=False)
    with subscriber, contextlib.suppress(KeyboardInterrupt):
        messages = receive_messages(subscriber, endpoint, once)
        for message in filter_messages(messages, dates) if dates else messages:
            if as_json:
                click.echo(msgspec.json.encode(message))
            elif as_csv:
                if isinstance(message, VehicleEvent | Gap):
                    click.echo(spreadsheet.format_row(message).encode(), nl=False)
            elif not isinstance(message, StatusEvent):
                click.echo(format_message(message))
            elif message.format_summary() != last_status_summary:
                last_status_summary = message.format_summary()
                click.echo(format_message(message))


def parse_date_options(first_day: str | None, last_day: str | None, day: str | None) -> DateRange | None:
    """Return the range that --from, --to and --day select, or None if none of them is given."""
    if day and (first_day or last_day):
        raise click.UsageError("choose either --day, or --from and --to")
    if not (day or first_day or last_day):
        return None
    try:
        return parse_date_range(day or first_day, day or last_day)
    except RequestError as error:
        raise click.UsageError(str(error)) from error


def receive_messages(
    subscriber: Subscriber[JournalledEvent], endpoint: str, once: bool
) -> Iterator[Event | Gap]:
    """Yield the gate's messages, and print a hint if the first one is late.

    With `once`, stop at the first status that has no undelivered event before it, or raise `RequestError` if
    none arrives in time.
    """
    has_received = False
    for timeout_s in (FIRST_MESSAGE_TIMEOUT_S, CATCH_UP_TIMEOUT_S if once else None):
        for message in subscriber.messages(timeout_s):
            has_received = True
            yield message
            if once and isinstance(message, StatusEvent) and subscriber.has_reached(message):
                return
        if not has_received and timeout_s == FIRST_MESSAGE_TIMEOUT_S:
            click.echo(
                f"no message from {endpoint} yet; check that the gate is running and accepts these keys",
                err=True,
            )
    raise RequestError(f"{endpoint} did not send all its events, so this output is incomplete")


def format_message(message: Event | Gap) -> str:
    """Return the line of text that is printed for `message` without --json or --csv."""
    if isinstance(message, Gap):
        return f"{message.gate}: events {message.first} to {message.last} are no longer in the journal"
    if isinstance(message, StatusEvent):
        return f"{message.time}  {message.gate}  {message.format_summary()}"
    if isinstance(message, VerificationEvent):
        notes = [message.format_summary()]
    else:
        result = (
            f"recognized {message.label} ({message.confidence:.0%})" if message.label else message.outcome
        )
        notes = [result, message.direction]
    if message.replayed:
        notes.append("replayed")
    if not message.journalled:
        notes.append("not journalled")
    return f"{message.time}  {message.gate}  #{message.seq}  {', '.join(notes)}"
