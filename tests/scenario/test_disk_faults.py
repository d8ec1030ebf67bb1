"""A disk that is full, failing, hung or short of features costs misses and nothing else."""

import errno
import itertools
import signal
import time

import pytest

from tests.support import HIT, KIB, MIB, STALE, put_unnumbered, read_onto_disk, sampling, wait_until
from tests.support.disks import assert_it_caches_again, degraded, put_mixed, read_all, read_until_healthy
from tests.support.faulty_disk import (
    EVERYTHING,
    HANG,
    NO_DIRECT_FLAG,
    NO_DIRECT_READS,
    NO_IO_URING,
    READS,
    WRITES,
    FaultyDisk,
)
from tests.support.warming import warm


@pytest.fixture
def make_faulty(make_cache):
    def make(**settings):
        cache = make_cache(start=False, **{"memory": "32M"} | settings)
        disk = FaultyDisk(cache)
        cache.start()
        return cache, disk

    return make


@pytest.mark.concurrent
def test_disk_that_fails_now_and_then_and_then_always_is_taken_back(gcs, make_faulty):
    cache, disk = make_faulty()
    versions = put_unnumbered(gcs, 64, MIB)
    read_onto_disk(cache, versions)

    with disk.suffering(errno.EIO, READS | WRITES, under=cache.cache_dirs[0] / "segments", period=10):
        read_all(cache, versions)
        cache.wait_for_disk()
    assert cache.metric("disk_errors_total") == disk.struck > 0

    with disk.suffering(errno.EIO):
        read_all(cache, versions)
        assert degraded(cache) == [True]

    cache.wait_for_log("Input/output error")
    assert_it_caches_again(gcs, cache)


@pytest.mark.concurrent
@pytest.mark.parametrize("files", ["segments", ""], ids=["data", "data and index"])
def test_full_disk_serves_streams_within_its_limit_and_is_taken_back(gcs, make_faulty, background, files):
    cache, disk = make_faulty(cache_size="32M")
    versions = put_unnumbered(gcs, 4, 40 * MIB)

    with disk.suffering(errno.ENOSPC, WRITES, under=cache.cache_dirs[0] / files), sampling(cache.disk_usage) as usage:
        for read in [background(cache.verify, version) for version in versions]:
            read.result()
        cache.wait_for_disk()
        assert degraded(cache) == [True]

    assert max(usage) <= 32 * MIB
    cache.wait_for_log("No space left on device")
    assert_it_caches_again(gcs, cache)


def test_disk_that_takes_no_more_data_still_serves_what_it_has(gcs, make_faulty):
    cache, disk = make_faulty()
    kept = put_mixed(gcs, "data/kept/", 4)
    read_onto_disk(cache, kept)
    cache.restart()

    with disk.suffering(errno.ENOSPC, WRITES, under=cache.cache_dirs[0] / "segments"):
        read_onto_disk(cache, put_unnumbered(gcs, 4, MIB))
        assert degraded(cache) == [True]
        assert read_all(cache, kept) == {STALE}


def test_index_that_cannot_be_written_shows_in_the_status(gcs, make_faulty):
    cache, disk = make_faulty()

    with disk.suffering(errno.ENOSPC, WRITES, under=cache.cache_dirs[0] / "data.mdb"):
        read_onto_disk(cache, put_mixed(gcs, "data/", 2))
        wait_until(lambda: degraded(cache) == [True])
        assert cache.metric("disks_degraded") == 1

    assert_it_caches_again(gcs, cache)


@pytest.mark.concurrent
def test_cold_read_does_not_wait_for_hung_writes_and_is_cached_afterwards(gcs, make_faulty):
    cache, disk = make_faulty(disk_timeout="200ms")
    versions = put_unnumbered(gcs, 40, MIB)

    with disk.suffering(HANG, WRITES):
        read_all(cache, versions)
        wait_until(lambda: degraded(cache) == [True])
        cache.wait_for_log("slower than disk-timeout")

    read_until_healthy(gcs, cache)

    def is_all_hits():
        gcs.log.clear()
        read_onto_disk(cache, versions)
        return gcs.data_bytes_sent() == 0

    # With so short a timeout, a busy machine can cause a miss too.
    wait_until(is_all_hits, "a whole pass needs nothing from GCS")


@pytest.mark.concurrent
def test_hung_reads_become_misses(gcs, make_faulty):
    cache, disk = make_faulty()
    versions = put_mixed(gcs, "data/", 8)
    read_onto_disk(cache, versions)
    cache.restart(disk_timeout="200ms")

    with disk.suffering(HANG, READS, under=cache.cache_dirs[0] / "segments"):
        cache.verify(versions[0], (100 * KIB, 104 * KIB))
        read_all(cache, versions)
        assert degraded(cache) == [True]
        assert cache.metric("served_disk_bytes_total") == 0

    read_until_healthy(gcs, cache)


def test_pause_of_the_process_is_not_blamed_on_the_disk(gcs, make_faulty, background):
    cache, disk = make_faulty(memory="256M")
    versions, cold = put_unnumbered(gcs, 32, 2 * MIB), gcs.put_synthetic("data/cold", MIB)
    read_onto_disk(cache, versions)
    cache.restart(disk_timeout="2s")
    gcs.log.clear()

    with disk.suffering(HANG, READS | WRITES, under=cache.cache_dirs[0] / "segments"):
        cache.verify(cold)
        wait_until(lambda: disk.struck, "a write is under way")
        reads = [background(cache.verify, version) for version in versions]
        wait_until(lambda: disk.struck >= 4, "reads are under way")
        cache.send_signal(signal.SIGSTOP)
        time.sleep(3)  # the pause itself, which must outlast disk-timeout
    cache.send_signal(signal.SIGCONT)

    assert {read.result() for read in reads} <= {STALE, HIT}
    cache.wait_for_disk()
    assert (gcs.data_bytes_sent(), cache.metric("disk_errors_total")) == (cold.size, 0)


@pytest.mark.parametrize("kind", [READS, WRITES], ids=["read", "write"])
def test_one_late_operation_does_not_turn_other_reads_into_misses(gcs, make_faulty, kind):
    cache, disk = make_faulty()
    late, *others = put_unnumbered(gcs, 6, MIB)
    read_onto_disk(cache, [late, *others] if kind == READS else others)
    cache.restart(disk_timeout="1s")
    gcs.log.clear()

    with disk.suffering(HANG, kind, under=cache.cache_dirs[0] / "segments", period=0):
        cache.verify(late)
        cache.wait_for_metric("disk_errors_total")
        read_all(cache, others)

    assert gcs.data_bytes_sent() == late.size


@pytest.mark.concurrent
@pytest.mark.parametrize("effect", [errno.EIO, HANG], ids=["failing", "hung"])
def test_one_bad_disk_of_three_costs_only_its_share(gcs, make_faulty, tmp_path, effect):
    cache, disk = make_faulty(cache_dir=[tmp_path / name for name in "abc"], memory="64M")
    versions = put_unnumbered(gcs, 24, MIB)
    read_onto_disk(cache, versions)
    cache.restart(disk_timeout="2s")
    gcs.log.clear()

    with disk.suffering(effect, EVERYTHING, under=tmp_path / "b"):
        read_all(cache, versions)
        assert [version for version in versions if gcs.data_bytes_sent(version.path)] == versions[1::3]
        assert degraded(cache) == [False, True, False]

        read_all(cache, put_unnumbered(gcs, 6, MIB, "data/new/"))
        cache.wait_for_metric("disk_written_bytes_total", 6 * MIB)

    read_until_healthy(gcs, cache)


@pytest.mark.concurrent
def test_disk_whose_writes_hang_does_not_stop_the_others_filling(gcs, make_faulty, tmp_path):
    cache, disk = make_faulty(cache_dir=[tmp_path / name for name in "ab"], disk_timeout="200ms", memory="64M")
    numbers = itertools.count()

    def fills():
        read_all(cache, put_unnumbered(gcs, 4, MIB, f"data/{next(numbers)}/"))
        return cache.metric("disk_written_bytes_total") >= 32 * MIB

    with disk.suffering(HANG, WRITES, under=tmp_path / "b"):
        read_all(cache, put_unnumbered(gcs, 40, MIB))
        wait_until(fills, "the healthy disk has taken 32 MiB")
        wait_until(lambda: degraded(cache) == [False, True])


@pytest.mark.concurrent
@pytest.mark.parametrize(("bad", "expected"), [("a", [True, True]), ("b", [False, True])])
def test_disk_dead_at_the_start_costs_its_share_or_all_until_it_recovers(gcs, make_cache, tmp_path, bad, expected):
    cache = make_cache(cache_dir=[tmp_path / name for name in "ab"], start=False)
    versions = put_mixed(gcs, "data/", 2)

    with FaultyDisk(cache).suffering(errno.EIO, under=tmp_path / bad):
        cache.start()
        read_onto_disk(cache, versions)
        assert read_all(cache, versions) == {HIT}
        assert degraded(cache) == expected
        assert (cache.metric("disk_written_bytes_total") > 0) == (bad == "b")

    assert_it_caches_again(gcs, cache)
    assert cache.log.count(f"cannot use cache-dir {tmp_path / bad}: Input/output error") == 1
    assert f"cache disk {tmp_path / bad} is back in service" in cache.log
    assert any((tmp_path / bad / "segments").read_bytes())


@pytest.mark.concurrent
def test_index_that_comes_late_brings_its_data_but_not_what_it_believed(gcs, make_faulty):
    cache, disk = make_faulty(metadata_ttl="forever")
    kept = put_mixed(gcs, "data/kept/", 2)
    read_onto_disk(cache, [*kept, gcs.put("data/latest", b"old")])
    cache.stop()

    with disk.suffering(errno.EIO):
        cache.start()
        assert cache.put("data/latest", b"new").status == 200
    wait_until(lambda: degraded(cache) == [False])
    cache.restart()

    assert read_all(cache, kept) == {STALE}
    assert cache.get("data/latest").body == b"new"


def test_pin_that_is_released_while_the_index_is_away_holds_nothing_when_it_returns(gcs, make_faulty):
    cache, disk = make_faulty()
    put_unnumbered(gcs, 4, MIB)
    warm(cache, "--pin", "gs://data/")
    assert cache.metric("disk_pinned_bytes") > 0
    cache.stop()

    with disk.suffering(errno.EIO):
        cache.start()
        assert cache.command("evict", "gs://data/").returncode == 0
    wait_until(lambda: degraded(cache) == [False])

    wait_until(lambda: cache.metric("disk_pinned_bytes") == 0)


@pytest.mark.slow
@pytest.mark.unsanitized
def test_stop_does_not_wait_for_ever_for_a_disk_that_hangs_when_it_is_tried_again(make_cache, tmp_path):
    cache = make_cache(cache_dir=[tmp_path / name for name in "ab"], start=False)
    disk = FaultyDisk(cache)
    with disk.suffering(errno.EIO, under=tmp_path / "b"):
        cache.start()
        cache.send_signal(signal.SIGSTOP)

    with disk.suffering(HANG, under=tmp_path / "b"):
        cache.send_signal(signal.SIGCONT)
        wait_until(lambda: disk.struck, "the disk is tried again")
        cache.send_signal(signal.SIGTERM)
        wait_until(lambda: not cache.running, "the daemon has given up on the disk", timeout=120)
    assert cache.wait() == 1
    assert "a cache disk does not answer" in cache.log


@pytest.mark.parametrize(
    ("lacks", "notice"),
    [(NO_IO_URING, "using threads"), (NO_DIRECT_FLAG, "using buffered I/O"), (NO_DIRECT_READS, "using buffered I/O")],
    ids=["io_uring", "O_DIRECT refused", "O_DIRECT accepted in vain"],
)
def test_missing_feature_is_worked_around_and_said_once(gcs, make_cache, tmp_path, lacks, notice):
    cache = make_cache(cache_dir=[tmp_path / name for name in "ab"], workers=3, start=False)
    FaultyDisk(cache, lacks=lacks, io_engine="auto")
    versions = put_mixed(gcs, "data/", 3)

    cache.start()
    read_onto_disk(cache, versions)
    assert cache.log.count(notice) == 1

    cache.restart()
    assert read_all(cache, versions) == {STALE}
    assert cache.metric("disk_errors_total") == 0


def test_io_uring_that_is_demanded_but_forbidden_is_an_error(make_cache):
    cache = make_cache(start=False)
    FaultyDisk(cache, lacks=NO_IO_URING, io_engine="io_uring")

    cache.launch()

    assert cache.wait() == 1
    assert "io_uring" in cache.log
    assert "Operation not permitted" in cache.log
