"""The commands demo, doctor, keys and listen."""

import json
import re
import signal
import subprocess

from click.testing import CliRunner

from edgerecog import synthetic
from edgerecog.cli import main
from edgerecog.cli.demo import ARRIVALS, IMPOSTOR
from tools.testing.cameras import MjpegCamera
from tools.testing.harness import COMMAND, RunningDaemon, build_synthetic_gallery, wait_until


def run_doctor(*arguments):
    """Return the exit code, and the detail of each failed check by its name."""
    result = CliRunner().invoke(main, ["doctor", "--json", *map(str, arguments)])
    diagnostics = map(json.loads, result.stdout.splitlines())
    return result.exit_code, {
        diagnostic["check"]: diagnostic["detail"] for diagnostic in diagnostics if not diagnostic["ok"]
    }


def test_demo_synthetic_scene_recognizes_each_design_and_rejects_impostor(tmp_path):
    output = subprocess.run(
        [*COMMAND, "demo"], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    outcomes = re.findall(r"#\d +away +(unknown|recognized +\w+)", output)
    assert [outcome.split()[-1] for outcome in outcomes] == [
        {IMPOSTOR: "unknown"}.get(name, name) for name in ARRIVALS
    ]
    assert "synthetic" in output
    assert not list(tmp_path.iterdir())


def test_doctor_valid_and_invalid_settings_reports_only_failed_checks(tmp_path):
    config_path = tmp_path / "gate.toml"
    gallery = build_synthetic_gallery(tmp_path, range(2))
    with MjpegCamera(synthetic.render_frames(synthetic.draw_road(), [], 1), password="s3cret") as camera:
        config_path.write_text(
            f"[events]\njournal = 'new/journal'\n[camera]\nsource = '{camera.url}'\npassword = 's3cret'"
        )
        config_path.chmod(0o600)
        assert run_doctor("--config", config_path, "--gallery", gallery) == (0, {})
        config_path.write_text(config_path.read_text().replace("s3cret", "wrong"))
        config_path.chmod(0o644)
        exit_code, failures = run_doctor("--config", config_path, "--gallery", config_path)
    assert (exit_code, set(failures)) == (1, {"gallery", "camera", "permissions"})
    assert "password" in failures["camera"]
    assert "chmod" in failures["permissions"]
    assert "edgerecog keys" in run_doctor("--publish", "tcp://*:5556")[1]["settings"]


def test_listen_with_curve_keys_replays_earlier_events(run_directory):
    assert (
        CliRunner()
        .invoke(main, ["keys", str(run_directory / "gate"), str(run_directory / "office")])
        .exit_code
        == 0
    )
    (run_directory / "gate.toml").write_text("[events]\nkey = 'gate.key_secret'\nclients = ['office.key']")
    sprite = synthetic.animate_passage(synthetic.draw_vehicle(0), -2, wait_s=9)
    stationary_frames = synthetic.render_frames(synthetic.draw_road(), [sprite], 1)
    with (
        MjpegCamera(stationary_frames) as camera,
        RunningDaemon(
            run_directory, "--config", run_directory / "gate.toml", "--source", camera.url
        ) as daemon,
    ):
        wait_until(lambda: daemon.vehicle_events)
        command = [
            *COMMAND,
            "listen",
            daemon.endpoint,
            "--since",
            "0",
            "--key",
            "office.key_secret",
            "--gate-key",
            "gate.key",
        ]
        with subprocess.Popen(command, cwd=run_directory, stdout=subprocess.PIPE, text=True) as listener:
            lines = listener.stdout.readline(), listener.stdout.readline()
            listener.send_signal(signal.SIGINT)
    assert "#1  unknown, still, replayed" in lines[0]
    assert "camera up" in lines[1]
    assert listener.returncode == 0
