"""Faults that the kernel itself reports, which therefore reach io_uring too. Mounts are in a namespace of their own."""

import contextlib
import errno
import os
import resource
import subprocess
from pathlib import Path

import pytest

from tests.support import MIB, MISS, put_unnumbered, read_onto_disk, wait_until
from tests.support.disks import assert_it_caches_again, degraded, put_mixed, read_all
from tests.support.faulty_disk import NO_DATA_READS, FaultyDisk


class Mounts:
    def __init__(self, pid):
        self._pid = pid
        user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
        self.wrapper = ["nsenter", f"--target={pid}", "--mount", *user]

    def run(self, *command):
        subprocess.run([*self.wrapper, *command], check=True)

    def add(self, place, *source):
        """Returns the path by which the test sees what is mounted."""
        place.mkdir()
        self.run("mount", *source, place)
        return Path(f"/proc/{self._pid}/root{place}")

    def add_tmpfs(self, place, size):
        return self.add(place, "--types=tmpfs", f"--options=size={size}", "tmpfs")


@pytest.fixture
def mounts():
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    with subprocess.Popen(["unshare", "--mount", *user, "cat"], stdin=subprocess.PIPE) as holder:
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "cat\n", "there is a mount namespace")
        yield Mounts(holder.pid)


def fill_up(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, pytest.raises(OSError, check=is_full):
        while True:
            filler.write(bytes(MIB))
    return disk / "filler"


def is_full(error):
    return error.errno == errno.ENOSPC


@pytest.mark.concurrent
def test_disk_that_fills_up_under_io_uring_is_taken_back(mounts, gcs, make_cache, tmp_path):
    disk = mounts.add_tmpfs(tmp_path / "ssd", 40 * MIB)
    cache = make_cache(cache_dir=tmp_path / "ssd", cache_size="32M", io_engine="io_uring", wrapper=mounts.wrapper)
    # As on a file system that cannot reserve space.
    segments = disk / "segments"
    subprocess.run(["fallocate", "--punch-hole", f"--length={segments.stat().st_size}", segments], check=True)
    filler = fill_up(disk)

    read_onto_disk(cache, put_unnumbered(gcs, 8, MIB))

    cache.wait_for_log("No space left on device")
    wait_until(lambda: degraded(cache) == [True])
    assert cache.metric("disk_written_bytes_total") == 0
    filler.unlink()
    assert_it_caches_again(gcs, cache)


@pytest.mark.parametrize("engine", ["io_uring", "threads"])
def test_limit_on_the_size_of_files_is_a_bad_disk_and_not_the_end(gcs, make_cache, engine):
    cache = make_cache(io_engine=engine)
    read_onto_disk(cache, put_unnumbered(gcs, 2, MIB, "data/before/"))
    limits = resource.prlimit(cache.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(cache.pid, resource.RLIMIT_FSIZE, (MIB, limits[1]))

    read_onto_disk(cache, put_unnumbered(gcs, 8, MIB))

    assert degraded(cache) == [True]
    cache.wait_for_log("cannot write to cache disk .*: File too large")
    resource.prlimit(cache.pid, resource.RLIMIT_FSIZE, limits)
    assert_it_caches_again(gcs, cache)


@pytest.mark.concurrent
def test_reads_that_fail_under_io_uring_become_misses(gcs, make_cache):
    cache = make_cache(io_engine="io_uring")
    versions = put_mixed(gcs, "data/", 4)
    read_onto_disk(cache, versions)
    cache.stop()
    FaultyDisk(cache, lacks=NO_DATA_READS, io_engine="io_uring")
    cache.start()

    cache.verify(versions[0], (4096, 8192))
    read_all(cache, versions)

    cache.wait_for_log("cannot read cache disk")
    cache.wait_for_log("is degraded")
    assert cache.metric("served_disk_bytes_total") == 0


@pytest.mark.slow
@pytest.mark.unsanitized
def test_block_device_that_fails_under_io_uring_costs_its_share_and_is_taken_back(mounts, gcs, make_cache, tmp_path):
    image = tmp_path / "image"
    subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", "-e", "continue", image, "48M"], check=True)
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    with contextlib.ExitStack() as closing:
        closing.callback(subprocess.run, ["losetup", "--detach", device], check=True)
        mounts.add(tmp_path / "b", device)
    directories = [tmp_path / "a", tmp_path / "b/cache"]
    cache = make_cache(cache_dir=directories, cache_size="64M", io_engine="io_uring", wrapper=mounts.wrapper)
    versions = put_unnumbered(gcs, 16, MIB)
    read_onto_disk(cache, versions)
    cache.restart()

    def resize(contents):
        image.write_bytes(contents)
        subprocess.run(["losetup", "--set-capacity", device], check=True)

    contents = image.read_bytes()
    resize(contents[:4096])
    gcs.log.clear()
    read_all(cache, versions)

    assert gcs.data_bytes_sent() == 8 * MIB
    assert degraded(cache) == [False, True]
    cache.wait_for_log("cache disk .*: Input/output error")
    resize(contents)
    assert_it_caches_again(gcs, cache)


def test_disk_that_is_full_at_the_start_is_taken_once_it_has_room(mounts, gcs, make_cache, tmp_path):
    filler = fill_up(mounts.add_tmpfs(tmp_path / "ssd", 40 * MIB))
    cache = make_cache(cache_dir=tmp_path / "ssd/cache", cache_size="80%", wrapper=mounts.wrapper)
    assert read_all(cache, put_mixed(gcs, "data/", 1)) == {MISS}
    assert degraded(cache) == [True]

    filler.unlink()

    cache.wait_for_log("back in service, with 3[12] MiB")
    assert_it_caches_again(gcs, cache)


@pytest.mark.parametrize("inside", ["", "cache"], ids=["mount point", "directory within"])
def test_disk_that_is_unmounted_is_not_replaced_by_what_lies_beneath(mounts, gcs, make_cache, tmp_path, inside):
    fillers = [fill_up(mounts.add_tmpfs(tmp_path / name, 20 * MIB)) for name in "bc"]
    directories = [tmp_path / name / inside for name in "abc"]
    cache = make_cache(cache_dir=directories, cache_size="48M", wrapper=mounts.wrapper)
    assert degraded(cache) == [False, True, True]

    mounts.run("umount", "--lazy", tmp_path / "b")
    fillers[1].unlink()

    wait_until(lambda: not degraded(cache)[2], "the disks have been tried again")
    versions = put_mixed(gcs, "data/", 3)
    read_onto_disk(cache, versions)
    assert degraded(cache) == [False, True, False]
    assert list((tmp_path / "b").iterdir()) == []
