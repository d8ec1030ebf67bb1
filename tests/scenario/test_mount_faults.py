"""A mount while the daemon or GCS is away."""

import contextlib
import http.client
import mmap
import os
import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.origin import FlipByte, Status
from tests.support import KIB, MIB, wait_until
from tests.support.mount import drop_pages, failing_with, open_direct, read_mapped

# Reads in steps: after a short read, Python's read() of a whole file blocks again before it looks for signals.
_STUBBORN_READER = """
import signal, sys
signal.signal(signal.SIGUSR1, lambda *_: None)
with open(sys.argv[1], "rb", buffering=0) as file:
    sys.stdout.buffer.write(b"".join(iter(lambda: file.read(1 << 20), b"")))
"""


def test_read_waits_for_a_daemon_that_was_killed_under_it(gcs, cache, mount, background):
    version = gcs.put_synthetic("data/shard", 3 * MIB)

    with gcs.hold_next_response("GET", "data/shard") as gate:
        reading = background((mount / "shard").read_bytes)
        gate.wait_until_reached()
        cache.kill()
        mount.wait_for_log("readers wait")
    cache.start()

    assert reading.result() == version.read(0, version.size)


@pytest.mark.parametrize("kills", [False, True], ids=["pause", "kill"])
def test_large_read_is_whole_though_its_bytes_stop_halfway(gcs, cache, mount, background, kills):
    version = gcs.put_synthetic("data/shard", 3 * MIB)

    with open_direct(mount / "shard") as read:
        with gcs.hold_next_response("GET", "data/shard", covering=MIB, after_bytes=400 * KIB) as gate:
            before = mount.bytes_copied("rchar")
            reading = background(read, MIB)
            gate.wait_until_reached()
            wait_until(lambda: mount.bytes_copied("rchar") > before + 8 * KIB, "the mount has emptied its pipe")
            if kills:
                cache.kill()
                cache.start()

        assert reading.result() == version.read(MIB, 2 * MIB)
        assert read(0) == version.read(0, MIB)


def test_outage_is_waited_out(gcs, mount):
    gcs.put("data/labels", b"labels")
    gcs.inject(Status(500), "HEAD", "data/labels", times=None, where=lambda _: "readers wait" not in mount.log)

    assert (mount / "labels").read_bytes() == b"labels"


def test_outage_that_outlasts_the_patience_is_eio(gcs, cache, make_mount):
    version = gcs.put_synthetic("data/folder/shard", 3 * MIB)
    mount = make_mount(cache, "--patience=50ms", "gs://data/folder")

    with (mount / "shard").open("rb") as file:
        cache.stop()
        for operation in (file.read, (mount / "shard").stat, (mount / "other").stat, lambda: os.listdir(mount.path)):
            with failing_with("EIO"):
                operation()
        cache.start()
        with gcs.outage(), failing_with("EIO"):
            (mount / "other").stat()
        assert file.read() == version.read(0, version.size)


def test_damaged_download_fails_and_its_pages_are_not_used_again(gcs, cache, mount):
    gcs.put_synthetic("data/shard", 6 * MIB)
    gcs.inject(FlipByte(), "GET", "data/shard", covering=MIB)

    with (mount / "shard").open("rb", buffering=0) as file:
        with failing_with("EIO"):
            while file.read(64 * KIB):
                pass
        with (mount / "shard").open("rb", buffering=0) as again:
            assert os.fstat(again.fileno()).st_ino == os.fstat(file.fileno()).st_ino
            with failing_with("EIO"):  # and not the damaged pages: the daemon refuses the object for a while
                os.pread(again.fileno(), 1, MIB)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_damage_found_after_the_last_read_is_kept_from_later_openers(gcs, cache, mount, restarts):
    version = gcs.put_synthetic("data/shard", 12 * MIB)
    gcs.inject(FlipByte(0), "GET", "data/shard", covering=0)

    def read_start():
        with (mount / "shard").open("rb", buffering=0) as file:
            return file.read(KIB)

    with gcs.hold_next_response("GET", "data/shard", covering=version.size - 1):
        cache.get(version.path, (0, MIB))  # the whole block, since a fragment counts towards no CRC32C
        assert read_start() != version.read(0, KIB)
    with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        cache.get(version.path)
    assert cache.metric("upstream_checksum_errors_total") == 1
    if restarts:
        cache.restart()

    wait_until(lambda: read_start() == version.read(0, KIB), "the right bytes are read")


@pytest.mark.parametrize("held", ["HEAD", "GET"])
def test_blocked_reader_is_interrupted_only_by_a_signal_to_stop(gcs, cache, make_mount, held):
    version = gcs.put_synthetic("data/shard", 2 * MIB)
    gcs.put("data/other", b"other")
    numbers = (signal.SIGUSR1, signal.SIGINT, signal.SIGKILL)
    mounts = [make_mount(cache, "gs://data") for _ in numbers]  # or the kernel would queue them behind the first

    with gcs.hold_next_response(held, "data/shard") as gate:
        readers = [
            subprocess.Popen([sys.executable, "-Sc", _STUBBORN_READER, mount / "shard"], stdout=-1, stderr=-1)
            for mount in mounts
        ]
        gate.wait_until_reached()
        for reader, number in zip(readers, numbers, strict=True):
            wait_until(lambda reader=reader: _is_blocked(reader.pid), "the reader is blocked")
            reader.send_signal(number)

        assert b"KeyboardInterrupt" in readers[1].communicate(timeout=30)[1]
        readers[2].communicate(timeout=30)
        assert (mounts[0] / "other").read_bytes() == b"other"
    assert readers[0].communicate(timeout=30)[0] == version.read(0, version.size)


def _is_blocked(pid):
    def is_asleep_with_handler():
        status = dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return int(status["SigCgt"], 16) >> (signal.SIGUSR1 - 1) & 1 and status["State"][0] in "SD"

    return all(is_asleep_with_handler() for _ in range(20))


def _make_tree(gcs, chance, top):
    """The same files in the bucket and in a local directory."""
    folders = ["", "a/", "a/b/", "a/b/c/", "a-b/", "d e/"]
    sizes = [0, 1, 4095, 4096, 100 * KIB, MIB - 1, MIB, MIB + 1, 3 * MIB + 7]
    for number, size in enumerate(sizes + [chance.randrange(300 * KIB) for _ in range(21)]):
        name = f"{folders[number % len(folders)]}{chance.getrandbits(24):x}.bin"
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(gcs.put_synthetic(f"data/{name}", size).read(0, size))
    return folders, sorted(str(path.relative_to(top)) for path in top.rglob("*.bin"))


def _observe(top, seed, folders, files):
    """What one seeded series of calls returns."""
    chance = random.Random(seed)
    seen = [sorted((entry.name, entry.is_dir()) for entry in os.scandir(top / chance.choice(folders)))]
    seen.append((top / f"{chance.choice(files)}{chance.choice(['', '.missing'])}").exists())
    with (top / chance.choice(files)).open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        for action in chance.choices(["read", "pread", "seek", "map", "drop"], k=8):
            offset, length = chance.randrange(size + 10), chance.choice([1, 5000, 200 * KIB, 2 * MIB])
            if action == "read":
                seen.append(file.read(length))
            elif action == "pread":
                seen.append(os.pread(file.fileno(), length, offset))
            elif action == "seek":
                seen.append(file.seek(-min(offset, size), os.SEEK_END))
            elif action == "drop":
                drop_pages(file.fileno())
            elif size > 0:
                flags = chance.choice([mmap.MAP_SHARED, mmap.MAP_PRIVATE])
                with mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as mapping:
                    seen.append(read_mapped(mapping, offset, offset + length))
        drop_pages(file.fileno())
    return seen


@pytest.mark.concurrent
@pytest.mark.parametrize(
    ("seed", "restarts"), [(1, 4), *(pytest.param(seed, 40, marks=pytest.mark.slow) for seed in (2, 3))]
)
def test_random_calls_agree_with_a_local_copy_across_restarts(gcs, cache, mount, background, tmp_path, seed, restarts):
    local = tmp_path / "local"
    tree = _make_tree(gcs, random.Random(seed), local)
    finished, compared = threading.Event(), []

    def compare(reader):
        for step in range(10**9):
            series = f"{seed} {reader} {step}"
            assert _observe(mount.path, series, *tree) == _observe(local, series, *tree), series
            compared.append(series)
            if finished.is_set():
                return

    def await_progress():
        wanted = len(compared) + 30
        wait_until(lambda: len(compared) >= wanted or any(reader.done() for reader in readers), timeout=120)

    readers = [background(compare, reader) for reader in range(4)]
    try:
        for restart in range(restarts):
            await_progress()
            (cache.kill if restart % 2 else cache.stop)()
            cache.start()
        await_progress()
    finally:
        finished.set()
    for reader in readers:
        reader.result()
    assert len(compared) >= 30 * (restarts + 1)
