"""A mount's memory over many names. Only the benchmarks' origin can list so many."""

import os
import re
from pathlib import Path

import pytest

from bench.suite.rig import Origin
from tests.support import KIB, MIB
from tests.support.program import BINARY

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(1800)]


@pytest.fixture
def origin(tmp_path):
    server = Origin(BINARY.parent / "bench/origin", tmp_path, (), tls=False)
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("folder", "count", "stat_every"),
    [("files-of-10000000", 10_000_000, 20), ("folders-of-1200000-by-1", 1_200_000, 1)],
)
def test_memory_is_bounded_whatever_the_number_of_names(origin, make_cache, make_mount, folder, count, stat_every):
    mount = make_mount(make_cache(upstream=origin.url, credentials="none"), f"gs://bench/5/{folder}")
    seen = 0

    for seen, entry in enumerate(os.scandir(mount.path), 1):
        if seen == 1:
            first, held = entry, os.open(entry, os.O_RDONLY)
        if seen % stat_every == 0:
            assert entry.stat().st_ino == entry.inode()

    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{mount.process.pid}/status").read_text())[0]) * KIB
    print(f"{peak // MIB} MiB")
    assert (seen, peak < 200 * MIB) == (count, True), peak
    assert os.stat(first).st_ino == os.fstat(held).st_ino == first.inode()
    os.close(held)
