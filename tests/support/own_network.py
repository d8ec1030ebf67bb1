"""For tests that make interfaces or addresses."""

import os
import subprocess
import sys

import pytest

from tests.support.program import ROOT


def ran_in_own_network(request: pytest.FixtureRequest) -> bool:
    """Runs the test again, as root of new network and mount namespaces. Is false in that second run."""
    if "HAS_OWN_NETWORK" in os.environ:
        return False
    unshare = ["unshare", "--net", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    again = ["sh", "-c", 'ip link set lo up && HAS_OWN_NETWORK=1 exec "$@"', "sh", sys.executable, "-m", "pytest"]
    scratch = request.getfixturevalue("tmp_path") / "t"
    options = [request.node.nodeid, "--all", "--quiet", "--capture=no", "-pno:cacheprovider", f"--basetemp={scratch}"]
    assert subprocess.run([*unshare, *again, *options], cwd=ROOT).returncode == 0
    return True
