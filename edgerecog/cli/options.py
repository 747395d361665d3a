"""Options and output that several commands share."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from edgerecog.config.defaults import DEFAULT_FALSE_ACCEPT_RATE


class FractionRange(click.FloatRange):
    """A float range that also accepts a percentage such as "1%", and rejects NaN."""

    name = "fraction"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        fraction = click.FLOAT(text.removesuffix("%"), param, ctx) / (100 if text.endswith("%") else 1)
        if math.isnan(fraction):
            self.fail(f"{value!r} is not a number.", param, ctx)
        return super().convert(fraction, param, ctx)


FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
config = click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="A TOML file of settings."
)
state = click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The gate's state directory. [default: ~/.local/state/edgerecog/GATE]",
)
web = click.option("--web", metavar="IP:PORT", help="Where the set-up page and /metrics are served.")
clear_mark = click.option(
    "--clear", is_flag=True, help="Remove the mark, so that the label is a model again."
)
cropped = click.option("--cropped", is_flag=True, help="The photos are crops of the rear already.")
false_accept_rate = click.option(
    "--false-accept-rate",
    type=FractionRange(0, 0.5, min_open=True),
    default=DEFAULT_FALSE_ACCEPT_RATE,
    show_default=True,
    help="The fraction of vehicles outside the gallery that may be recognized.",
)


def validate_report_path(ctx: click.Context, param: click.Parameter, file: Path | None) -> Path | None:
    """Check a report's path before the evaluation runs. The suffix keeps a typo from replacing a photo."""
    if file is None:
        return None
    if file.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"the name must end in .html or .htm, got {file.name!r}")
    if not file.absolute().parent.is_dir():
        raise click.BadParameter(f"output directory {file.parent} does not exist")
    return file


def show_progress(results: Iterable[Any], count: int, title: str) -> Iterator[Any]:
    """Yield `results`, drawing a progress bar on stderr if it is a terminal."""
    with click.progressbar(
        results, count, title, hidden=not sys.stderr.isatty(), show_pos=True, file=sys.stderr
    ) as bar:
        yield from bar


def print_json(record: object) -> None:
    """Print `record` as one line of JSON."""
    click.echo(json.dumps(record))


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with its noun. `plural` defaults to `singular` with an "s"."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count} {noun}"
