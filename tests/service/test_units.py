"""The systemd units in deploy/."""

import json

import pytest

from tests.markers import needs
from tools.reliability.supervision import run_under_systemd
from tools.testing import container


def test_template_unit_hardening_matches_single_unit():
    single_unit, template_unit = (
        (container.CHECKOUT / "deploy" / name).read_text().replace("%i", "gate").splitlines()
        for name in ("edgerecog.service", "edgerecog@.service")
    )
    assert {line.partition("=")[0] for line in set(single_unit) ^ set(template_unit)} == {
        "Description",
        "Environment",
    }


@pytest.mark.parametrize("suffix", [".service", "@.service"])
def test_webhook_unit_hardening_matches_mqtt_unit(suffix):
    def read_directives(bridge_name):
        text = (container.CHECKOUT / "deploy" / f"edgerecog-{bridge_name}{suffix}").read_text()
        lines = text.replace(f"edgerecog {bridge_name} ", "edgerecog BRIDGE ").splitlines()
        return [line for line in lines if not line.startswith(("#", "Description"))]

    assert read_directives("webhook") == read_directives("mqtt")


@needs(container.is_available(), "root, and the systemd that .ci/run installs")
@pytest.mark.xdist_group("packaging")  # One container at a time.
def test_units_under_real_systemd_are_sandboxed_and_supervised(run_directory):
    observations = run_under_systemd(run_directory, watchdog_timeout_s=4)
    assert observations["exposure"] <= 2.0
    assert observations["user"] == "edgerecog"
    assert "camera up" in observations["status_text"]
    assert observations["journal_field_label"] == "design 1"
    assert observations["restarts_while_healthy"] == 0
    assert observations["restarts_while_blocked"] == 1
    assert "watchdog" in observations["log"].lower()
    assert observations["stop_result"] == "success"
    assert observations["lane_journals"] == ["gate", "north", "south"]
    assert "s3cret" not in json.dumps(observations)
