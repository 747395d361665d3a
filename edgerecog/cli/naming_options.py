"""Options for name suggestions, which `gallery discover` and `teach suggest` share."""

import click

from edgerecog.cli import options
from edgerecog.naming.suggestions import DEFAULT_MODEL

model = click.option(
    "--model",
    metavar="NAME|DIR",
    help=f"A SigLIP model on the hub, or its directory. [default: {DEFAULT_MODEL}]",
)
names = click.option(
    "--names",
    "name_files",
    type=options.FILE,
    multiple=True,
    help="A text file of further makes and models, one on each line; may be repeated.",
)
