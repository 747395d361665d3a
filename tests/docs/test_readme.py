"""The README's subscriber, and the links between all pages."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgerecog.config.defaults import DEFAULT_PUBLISH_ENDPOINT
from tools.testing.brokers import SimulatedGate
from tools.testing.harness import wait_until

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "models/README.md"]


def test_pyzmq_example_receives_vehicle_event(run_directory):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert len(program.splitlines()) == 5
    output_path = run_directory / "heard"
    with SimulatedGate(run_directory) as gate, output_path.open("w") as output:
        command = [sys.executable, "-u", "-c", program.replace(DEFAULT_PUBLISH_ENDPOINT, gate.endpoint)]
        with subprocess.Popen(command, stdout=output) as child:
            try:
                wait_until(lambda: gate.add_passages("Alder") or output_path.read_text())
            finally:
                child.kill()
    assert "'label': 'Alder'" in output_path.read_text()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in list_anchors(target)), f"{file}#{anchor}"
