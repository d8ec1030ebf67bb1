"""A mount's memory over many names. Only the benchmarks' origin can list millions."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from bench.suite.rig import Origin
from tests.support import KIB, MIB, wait_until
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


def test_mount_stops_while_the_kernel_is_being_told_to_forget_folders(gcs, make_cache, make_mount):
    """That waits for the look-ups in their parent, so someone has to go on answering those."""
    gcs.put_dataset("data/many/{:06}/file", 100_000, 1)
    gcs.put_dataset("data/few/{}/file", 20, 1)
    mount = make_mount(make_cache(metadata_ttl="1h"), "gs://data")
    assert sum(entry.stat().st_nlink for entry in os.scandir(mount / "many")) == 100_000
    lookups = []

    def start_lookup(name):
        lookups.append(subprocess.Popen(["stat", mount / name], stderr=subprocess.DEVNULL))
        return Path(f"/proc/{lookups[-1].pid}/status")

    try:
        with gcs.hold_next_response("HEAD", "data/many/held") as gate:
            start_lookup("many/held")
            gate.wait_until_reached()
            assert all((mount / f"few/{number}").is_dir() for number in range(20))
            status = start_lookup("many/queued")
            wait_until(lambda: "State:\tD" in status.read_text(), "it waits for the parent's lock", timeout=5)
            mount.close()
    finally:
        for lookup in lookups:
            lookup.kill()
            lookup.wait()
