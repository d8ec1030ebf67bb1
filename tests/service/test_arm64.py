"""The unit tests, cross-compiled for arm64 and run under qemu-user."""

import re
import subprocess
import warnings

import pytest

from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(2400)]

BUILD = ROOT / "build/arm64"
# The tests that need what qemu-user lacks. The first two also run on the thread pool, and have to pass there.
CANNOT_RUN = {
    "what_is_written_is_read_back": "io_uring",
    "errors_and_short_reads_are_reported": "io_uring",
    "a_hung_file_holds_up_neither_reads_nor_other_files": "io_uring",
    "time_in_which_the_loop_does_not_run_makes_nothing_overdue": "io_uring",
    "local_user_is_known_until_the_socket_is_closed": "NETLINK_SOCK_DIAG",
}


def test_unit_tests_pass_on_arm64():
    assert (ROOT / "build/arm64-sysroot/made").exists(), "the sysroot is missing: run tests/service/make-image as root"
    options = ["-G", "Ninja", "--toolchain", ROOT / "tests/service/arm64.cmake", "-DGCSCACHE_WERROR=ON"]
    subprocess.run(["cmake", "-S", ROOT, "-B", BUILD, *options], check=True)
    subprocess.run(["cmake", "--build", BUILD], check=True)
    assert "AArch64" in subprocess.check_output(["readelf", "--file-header", BUILD / "gcscache"], text=True)

    ctest = ["ctest", "--test-dir", BUILD, "--verbose", "--no-tests=error"]
    result = subprocess.run(ctest, capture_output=True, text=True, errors="replace")

    assert result.returncode == 0, result.stdout
    skipped = set(re.findall(r"\[  SKIPPED \] (\w+)$", result.stdout, re.MULTILINE))
    assert skipped == CANNOT_RUN.keys()
    for name, feature in CANNOT_RUN.items():
        warnings.warn(f"NOT RUN on arm64, since qemu-user has no {feature}: {name}", stacklevel=1)
