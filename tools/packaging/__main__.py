"""Builds a .deb from each wheel in DIST, for each Debian release: python -m tools.packaging DIST [--try]"""

import itertools
import tempfile
from pathlib import Path

import click

from tools.packaging.debian_package import MACHINES, PYTHON_VERSIONS, VERSION, Target, build_package
from tools.packaging.lifecycle_test import run_lifecycle_test


@click.command(help=__doc__)
@click.argument("dist", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--suite", "suites", type=click.Choice(PYTHON_VERSIONS), multiple=True, default=list(PYTHON_VERSIONS)
)
@click.option(
    "--architecture", "architectures", type=click.Choice(MACHINES), multiple=True, default=list(MACHINES)
)
@click.option("--try", "should_test", is_flag=True, help="Install, run, upgrade and remove each. Needs root.")
def main(dist: Path, suites: tuple[str, ...], architectures: tuple[str, ...], should_test: bool) -> None:
    for target in itertools.starmap(Target, itertools.product(suites, architectures)):
        (wheel,) = dist.glob(f"edgerecog-{VERSION}-*_{target.machine}.whl")
        package = build_package(target, wheel, dist)
        click.echo(package)
        if should_test:
            with tempfile.TemporaryDirectory() as directory:
                mismatches = run_lifecycle_test(target, package, Path(directory))
            if mismatches:
                raise click.ClickException(f"{package}: {mismatches}")
            click.echo("  installs, runs, upgrades and is removed")


main()
