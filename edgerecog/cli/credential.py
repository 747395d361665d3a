"""The `edgerecog credential` commands, which work whether or not the gate is running."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from edgerecog.cli import options
from edgerecog.config.loader import load_settings
from edgerecog.config.paths import get_state_directory
from edgerecog.config.token import create_token, read_token
from edgerecog.errors import CredentialError, PhotoError
from edgerecog.events.schema import format_utc_time
from edgerecog.imaging.photos import read_photo
from edgerecog.verification.sample import extract_sample
from edgerecog.verification.store import MAX_RECORDS, CredentialStore
from edgerecog.verification.templates import create_stored_template

credential_argument = click.argument("credential_text", metavar="[ID]", required=False)
record_option = click.option(
    "--record", metavar="RECORD_ID", help="Select the credential by an event's record_id."
)


def pass_store(command: Callable[..., None]) -> Callable[..., None]:
    """Add --config and --state to `command`, and pass it a `CredentialStore` in their place."""

    @options.config
    @options.state
    @wraps(command)
    def invoke_command(config: Path | None, state: Path | None, **kwargs: Any) -> None:
        command(CredentialStore(get_state_directory(load_settings(config, {"state": state}))), **kwargs)

    return invoke_command


@click.group(
    epilog="""\b
Examples:
  edgerecog credential show AB123CD --state site
  edgerecog credential approve AB123CD --state site
  edgerecog credential erase AB123CD --state site"""
)
def credential() -> None:
    """Show, approve or erase the vehicles of a badge or plate."""


@credential.command("show")
@credential_argument
@record_option
@options.as_json
@pass_store
def show_record(
    store: CredentialStore, credential_text: str | None, record: str | None, as_json: bool
) -> None:
    """Print a credential's vehicles, and the refused ones that can be approved, newest first."""
    found = store.get_record(credential_text, record)
    templates = found.templates.values()
    vehicles = [
        {
            "color": pinned.color.name,
            "time": format_utc_time(pinned.created_s),
            "templates": sum(stored.vehicle == pinned.vehicle for stored in templates),
        }
        for pinned in templates
        if pinned.is_pinned
    ]
    refusals = [
        {
            "color": refusal.template.color.name,
            "time": format_utc_time(refusal.template.created_s),
            "result": refusal.result,
            "verification_id": refusal.verification_id,
        }
        for refusal in store.list_refusals(found.id)
    ]
    if as_json:
        options.print_json({"record_id": found.id, "vehicles": vehicles, "refusals": refusals})
        return
    click.echo(f"record {found.id}")
    for kind, rows in (("vehicle", vehicles), ("refused", refusals)):
        for row in rows:
            click.echo(f"{kind}  " + "  ".join(f"{key} {value or 'unknown'}" for key, value in row.items()))


@credential.command("approve")
@credential_argument
@record_option
@click.option("--verification-id", metavar="UUID", help="Approve this refusal. [default: the newest]")
@click.option("--photo", type=options.FILE, help="Approve the vehicle in this photo instead.")
@pass_store
def approve_vehicle(
    store: CredentialStore,
    credential_text: str | None,
    record: str | None,
    verification_id: str | None,
    photo: Path | None,
) -> None:
    """Add the last vehicle that was refused for a credential to its vehicles."""
    if photo is None:
        vehicle_count = store.approve_refusal(store.get_record(credential_text, record).id, verification_id)
    elif verification_id or record or credential_text is None:
        raise click.UsageError("--photo needs ID, and excludes --record and --verification-id")
    else:
        vehicle_count = approve_photo(store, credential_text, photo)
    click.echo(f"approved; the credential has {options.format_count(vehicle_count, 'vehicle')}")


def approve_photo(store: CredentialStore, credential_text: str, photo: Path) -> int:
    """Add the vehicle in `photo` to a credential, which may be new, and return its vehicle count."""
    sample = extract_sample(read_photo(photo).picture)
    if sample is None or not sample.has_sufficient_quality:
        raise PhotoError(f"{photo}: shows no vehicle that is whole and large enough; use another photo")
    template = create_stored_template(sample, store.get_time())
    record = store.create_record(credential_text, template)
    if record is None:
        raise CredentialError(f"{store.path} has {MAX_RECORDS} credentials, which is the limit")
    return store.add_vehicle(record.id, template)


@credential.command("erase")
@credential_argument
@record_option
@pass_store
def erase_record(store: CredentialStore, credential_text: str | None, record: str | None) -> None:
    """Delete all that is stored about a credential. Its next use is a first use."""
    store.erase_record(store.get_record(credential_text, record).id)
    click.echo("erased")


@credential.command("token")
@pass_store
def print_token(store: CredentialStore) -> None:
    """Print the token that approve and erase requests need, creating it if necessary. It is the page's."""
    state_directory = store.path.parent
    click.echo(read_token(state_directory) or create_token(state_directory))
