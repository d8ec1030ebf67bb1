"""The cache on disk: what RAM cannot hold, on one directory or several, within cache-size."""

import ctypes
import random
import signal
import socket

import pytest

from tests.support import GIB, HIT, KIB, MIB, put_unnumbered, read_onto_disk, sampling, wait_until
from tests.support.faulty_disk import HANG, READS, FaultyDisk
from tests.support.preload import preload
from tests.support.wire import read_reply


@pytest.mark.concurrent
@pytest.mark.parametrize("engine", ["auto", "threads"])
def test_dataset_larger_than_memory_is_served_from_disk(gcs, make_cache, engine):
    cache = make_cache(memory="32M", io_engine=engine)
    versions = put_unnumbered(gcs, 48, MIB + 100)
    read_onto_disk(cache, versions)
    gcs.log.clear()

    assert {cache.verify(version) for version in versions} == {HIT}

    assert gcs.requests() == []
    assert cache.metric("served_disk_bytes_total") >= 16 * MIB


def test_small_read_from_disk_reads_only_its_checksummed_chunk(gcs, cache):
    version = gcs.put_synthetic("data/shard", 4 * MIB)
    read_onto_disk(cache, [version])
    cache.restart()

    cache.verify(version, (2 * MIB + 100 * KIB, 2 * MIB + 104 * KIB))

    assert cache.metric("disk_read_bytes_total") == 16 * KIB


def test_tiny_objects_are_packed(gcs, make_cache):
    cache = make_cache(cache_size="16M", metadata_ttl="forever")
    versions = put_unnumbered(gcs, 500, KIB)
    with cache.session() as client:
        for version in versions:
            client.verify(version)
    cache.wait_for_disk()
    cache.restart()
    gcs.log.clear()

    with cache.session() as client:
        assert {client.verify(version) for version in versions} == {HIT}
    assert gcs.requests() == []


@pytest.mark.concurrent
def test_directories_add_up_and_share_the_data(gcs, make_cache, tmp_path):
    cache = make_cache(cache_dir=[tmp_path / name for name in "abc"], cache_size="72M")
    versions = put_unnumbered(gcs, 48, MIB)  # more than any two directories hold, with the index
    read_onto_disk(cache, versions)
    cache.restart()
    gcs.log.clear()

    for version in versions:
        cache.verify(version)

    assert gcs.data_bytes_sent() == 0
    assert cache.disk_usage() <= 72 * MIB


def test_full_cache_makes_room_for_a_new_dataset(gcs, make_cache):
    cache = make_cache(memory="16M", cache_size="32M")
    read_onto_disk(cache, put_unnumbered(gcs, 64, MIB, "data/old/"))
    new = put_unnumbered(gcs, 16, MIB, "data/new/")
    for _ in range(3):
        read_onto_disk(cache, new)
    assert cache.metric("disk_evictions_total") > 0
    cache.restart()
    gcs.log.clear()

    for version in new:
        cache.verify(version)

    assert gcs.data_bytes_sent() <= 2 * MIB


def test_dataset_twice_the_cache_still_gets_hits_in_later_epochs(gcs, make_cache):
    cache = make_cache(memory="16M", cache_size="32M")
    versions = put_unnumbered(gcs, 64, MIB)
    for _ in range(2):
        read_onto_disk(cache, versions)
    gcs.log.clear()

    read_onto_disk(cache, versions)

    assert gcs.data_bytes_sent() <= 0.7 * 64 * MIB  # LRU would fetch all of it


@pytest.mark.concurrent
@pytest.mark.parametrize("directories", ["a", "ab"])
def test_cache_size_is_kept_while_streams_evict_each_other(gcs, make_cache, background, tmp_path, directories):
    cache = make_cache(cache_dir=[tmp_path / name for name in directories], cache_size="32M", memory="32M")
    versions = put_unnumbered(gcs, 4, 48 * MIB)

    with sampling(cache.disk_usage) as usage:
        for read in [background(cache.verify, version) for version in versions * 2]:
            read.result()
        cache.wait_for_disk()

    assert 0 < max(usage) <= 32 * MIB
    assert cache.metric("disk_written_bytes_total") > 0


@pytest.mark.concurrent
def test_reads_that_race_eviction_are_exact(gcs, make_cache, background):
    cache = make_cache(memory="16M", cache_size="16M", workers=4)
    versions = put_unnumbered(gcs, 12, 3 * MIB + 5, "data/large/") + put_unnumbered(gcs, 40, 20 * KIB, "data/small/")

    def read_at_random(seed):
        choices = random.Random(seed)
        with cache.session() as client:
            for version in choices.choices(versions, k=100):
                start = choices.randrange(version.size)
                client.verify(version, choices.choice([None, (start, start + 4 * KIB), (start, start + MIB)]))

    for reader in [background(read_at_random, seed) for seed in range(8)]:
        reader.result()

    metrics = cache.metrics()
    assert metrics["disk_evictions_total"] > 0
    assert metrics["served_disk_bytes_total"] > 0
    assert metrics["disk_checksum_errors_total"] == 0


def test_second_daemon_is_refused_a_directory_in_use(gcs, cache, make_cache):
    version = gcs.put("data/x", b"abc")
    cache.verify(version)
    second = make_cache(cache_dir=cache.cache_dirs[0], start=False)

    second.launch()

    assert second.wait() == 1
    assert str(cache.cache_dirs[0]) in second.log
    assert cache.verify(version) == HIT


def test_shuffled_large_ranges_read_little_more_from_the_disk_than_they_ask_for(gcs, make_cache):
    cache = make_cache(memory="512M", cache_size="512M")
    version = gcs.put_synthetic("data/shard", 128 * MIB)
    read_onto_disk(cache, [version])
    cache.restart()

    # Pairs of neighbours, as chance makes them.
    starts = [8 * MIB * number for number in (9, 10, 0, 1, 13, 14, 4, 5)]
    for start in starts:
        cache.verify(version, (start, start + 8 * MIB))

    assert cache.metric("disk_read_bytes_total") == cache.metric("served_disk_bytes_total") == 8 * MIB * len(starts)


def test_client_that_resets_while_the_disk_reads_for_it_leaves_nothing_behind(gcs, cache):
    cold = gcs.put_synthetic("data/sample", 64 * KIB)
    read_onto_disk(cache, [cold])
    cache.stop()
    disk = FaultyDisk(cache)
    cache.start()
    cache.head(cold.path)
    health, read = (
        f"GET /{path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() for path in ("_gcscache/healthz", cold.path)
    )

    with disk.suffering(HANG, READS, under=cache.cache_dirs[0] / "segments"):
        with socket.create_connection(cache.address) as connection:
            connection.sendall(health)
            assert read_reply(connection).status == 200
            # The first reply meets a closed socket, whose reset comes just as the read begins to wait.
            cache.send_signal(signal.SIGSTOP)
            connection.sendall(health + read)
        cache.send_signal(signal.SIGCONT)
        wait_until(lambda: disk.struck, "the disk is asked")

    assert cache.verify(cold) == HIT
    cache.stop()  # It asserts that no block is still held.


@pytest.mark.slow  # it needs a file system that allows a sparse file of 11 TiB
@pytest.mark.unsanitized
def test_all_of_the_largest_array_is_used(gcs, make_cache):
    cache = make_cache(cache_size="90%", start=False)
    preload(cache, "huge_disk", ctypes.c_int())
    cache.start()
    version = gcs.put_synthetic("data/shard", 3 * MIB)

    read_onto_disk(cache, [version])
    cache.restart()

    cache.verify(version)
    assert gcs.data_bytes_sent() == version.size
    assert 10_700 * GIB < (cache.cache_dirs[0] / "segments").stat().st_size <= 10_800 * GIB
