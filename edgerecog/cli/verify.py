"""The `edgerecog verify` command, for still images."""

from pathlib import Path

import click

from edgerecog.cli import options
from edgerecog.config.loader import load_settings
from edgerecog.config.paths import get_state_directory
from edgerecog.errors import CredentialError, PhotoError
from edgerecog.events.schema import format_verification
from edgerecog.imaging.photos import read_photo
from edgerecog.verification.credential_list import ListRow, read_credential_list, resolve_photo_path
from edgerecog.verification.credentials import normalize_credential
from edgerecog.verification.sample import extract_sample
from edgerecog.verification.store import MAX_DELETIONS, CredentialStore
from edgerecog.verification.verifier import Verification, Verifier

JSON_KEYS = ("result", "score", "reason", "color", "expected_color", "record_id", "verification_id")


@click.command(
    epilog="""\b
Examples:
  edgerecog verify --state site --credential AB123CD monday.jpg tuesday.jpg
  edgerecog verify --state site --json --list visits.csv"""
)
@options.config
@options.state
@click.option("--credential", metavar="ID", help="The badge or plate that was presented in each of PHOTOS.")
@click.option(
    "--list",
    "list_path",
    type=options.FILE,
    metavar="FILE.csv",
    help="A list with the columns credential and file.",
)
@click.option("--no-enroll", is_flag=True, help="Do not enroll a credential on its first use.")
@options.as_json
@click.argument("photos", nargs=-1, type=click.Path(readable=False))
def verify(
    config: Path | None,
    state: Path | None,
    credential: str | None,
    list_path: Path | None,
    no_enroll: bool,
    as_json: bool,
    photos: tuple[str, ...],
) -> None:
    """Tell whether each photo shows its credential's usual vehicle, in order.

    A credential's first photo enrolls it. The exit status is 1 if a photo or a row could not be used.
    """
    if list_path and credential is None and not photos:
        rows = read_credential_list(list_path)
    elif credential is not None and photos and not list_path:
        normalize_credential(credential)
        rows = [ListRow(0, credential, photo) for photo in photos]
    else:
        raise click.UsageError("give either --credential and PHOTOS, or --list")
    settings = load_settings(config, {"state": state})
    store = CredentialStore(get_state_directory(settings))
    keep_days = settings.verification.keep_days if config else None
    while store.delete_expired(keep_days) == MAX_DELETIONS:
        pass
    verifier = Verifier(store, settings.verification.enroll_on_first_use and not no_enroll)

    has_failed = False
    for row in rows:
        try:
            verification = verify_row(verifier, row, list_path)
        except (CredentialError, PhotoError) as error:
            has_failed = True
            print_error(row, f"line {row.line}: {error}" if list_path else str(error), as_json)
        else:
            print_result(row, verification, as_json)
            verification.update_store()
    if has_failed:
        raise SystemExit(1)


def verify_row(verifier: Verifier, row: ListRow, list_path: Path | None) -> Verification:
    """Return the result for one row of `list_path`, or for a photo on the command line if that is None."""
    if row.error:
        raise CredentialError(row.error)
    photo = read_photo(resolve_photo_path(list_path, row.file) if list_path else row.file)
    return verifier.verify_sample(row.credential, extract_sample(photo.picture))


def print_result(row: ListRow, verification: Verification, as_json: bool) -> None:
    """Print one line, which does not contain the credential."""
    if as_json:
        options.print_json({"file": row.file} | {key: getattr(verification, key) for key in JSON_KEYS})
    else:
        summary = format_verification(verification.result, verification.reason, verification.score)
        click.echo(f"{click.format_filename(row.file)}: {summary}")


def print_error(row: ListRow, message: str, as_json: bool) -> None:
    """Print the line of a row that could not be used."""
    if as_json:
        options.print_json(
            {"file": row.file, **dict.fromkeys(JSON_KEYS), "result": "error", "error": message}
        )
    else:
        click.echo(f"{click.format_filename(row.file)}: error: {message.removeprefix(f'{row.file}: ')}")
