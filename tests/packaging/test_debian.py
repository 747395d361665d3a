"""`make test-debs` tries the other three packages."""

from tests.markers import needs, needs_mosquitto
from tools.packaging.debian_package import CHECKOUT, Target, build_package
from tools.packaging.lifecycle_test import run_lifecycle_test
from tools.testing import container


@needs_mosquitto
@needs((CHECKOUT / ".git").exists(), "a git checkout")
@needs(container.is_available(), "root, and the systemd that .ci/run installs")
def test_package_installs_offline_and_keeps_a_gates_state_through_upgrade_and_removal(tmp_path):
    last_commit = f"git+{CHECKOUT.as_uri()}"  # uv compiles it once for this and for test_install.py.
    target = Target("bookworm", "amd64")
    assert run_lifecycle_test(target, build_package(target, last_commit, tmp_path), tmp_path) == {}
