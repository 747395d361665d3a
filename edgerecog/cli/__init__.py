"""The command line. This package only parses arguments and prints results."""

import importlib
import logging
import os
from typing import Any

import click

from edgerecog.errors import EdgerecogError

# Each name is a module of this package that defines a command with the same name.
COMMANDS = (
    "bench",
    "credential",
    "demo",
    "doctor",
    "evaluate",
    "gallery",
    "identify",
    "inspect",
    "keys",
    "listen",
    "mqtt",
    "page",
    "run",
    "search",
    "teach",
    "tune",
    "verify",
    "webhook",
)


class LazyCommandGroup(click.Group):
    """A group that imports only the requested command, and prints an `EdgerecogError` as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # The thread pools of OpenBLAS and OpenCV busy-wait, and our arrays are too small to gain from them.
        # The variables must be set before the import. Child processes inherit them.
        os.environ.update(OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EdgerecogError as error:
            raise click.ClickException(str(error)) from error


@click.group(
    cls=LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="""\b
Examples:
  edgerecog demo
  edgerecog run --source rpicam --web 127.0.0.1:8080
  edgerecog listen""",
)
@click.version_option(package_name="edgerecog", prog_name="edgerecog")
def main() -> None:
    """Tell the make and model of each vehicle passing a gate."""
    logging.basicConfig(format="%(message)s", level=logging.INFO)
