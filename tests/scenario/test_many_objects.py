"""A cache of very many tiny objects needs no memory for each, and no scan at the start. Run with -s for the figures."""

import os
import random
import time
from pathlib import Path

import pytest

from tests.support import HIT, KIB, MIB, STALE, put_unnumbered, read_onto_disk, sampling
from tests.support.faulty_disk import HANG, WRITES, FaultyDisk
from tests.support.warming import warm


@pytest.mark.unsanitized
@pytest.mark.parametrize("count", [1500, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.timeout(1800)
def test_tiny_objects_cost_no_memory_and_no_time_at_a_restart(gcs, make_cache, count):
    cache = make_cache(cache_size=f"{16 + count // 500}M", memory="32M", metadata_ttl="1h")
    versions = put_unnumbered(gcs, count, KIB)

    with sampling(cache.memory_usage) as memory:
        assert cache.command("warm", "gs://data/", timeout=1700).returncode == 0
        cache.wait_for_disk()
    metrics = cache.metrics()
    cache.kill()
    gcs.log.clear()

    started = time.monotonic()
    cache.start()
    assert cache.verify(versions[count // 2]) == STALE
    delay, memory_at_start = time.monotonic() - started, cache.memory_usage()

    print(
        f"\n{count} objects: answered {delay:.3f} s after the start, with {memory_at_start / MIB:.1f} MiB;"
        f" at most {max(memory) / MIB:.1f} MiB while filling; bytes of disk for each:"
        f" {metrics['disk_written_bytes_total'] / count:.0f} of data, {metrics['index_bytes'] / count:.0f} of index"
    )
    assert delay < 10
    assert max(memory) <= 32 * MIB
    assert metrics["disk_written_bytes_total"] < count * 1.5 * KIB
    assert {cache.verify(version) for version in versions[:: count // 300]} <= {STALE, HIT}
    assert gcs.data_bytes_sent() == 0


def waits_for_pages(cache):
    """The workers' major faults."""
    threads = [file.read_text().split() for file in Path(f"/proc/{cache.pid}/task").glob("*/stat")]
    return sum(int(fields[11]) for fields in threads if fields[1] == "(worker)")


@pytest.mark.parametrize("io_engine", ["auto", "threads"])
def test_no_worker_waits_for_an_index_on_disk(gcs, make_cache, io_engine):
    cache = make_cache(metadata_ttl="forever", io_engine=io_engine)
    small, large = put_unnumbered(gcs, 300, KIB), gcs.put("data/large", random.randbytes(60 * MIB))
    read_onto_disk(cache, [*small, large])
    cache.stop()
    with (cache.cache_dirs[0] / "data.mdb").open("rb") as index:
        os.posix_fadvise(index.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cache.start()
    waits = waits_for_pages(cache)

    assert {cache.verify(version) for version in [*random.sample(small, len(small)), large]} == {HIT}
    assert waits_for_pages(cache) == waits
    assert bytes_from_disks(cache) > cache.metrics()["disk_read_bytes_total"], "the index was in RAM"


def bytes_from_disks(cache):
    return int(Path(f"/proc/{cache.pid}/io").read_text().partition("read_bytes:")[2].split()[0])


def list_all(cache, prefix):
    query = {"prefix": prefix}
    while token := cache.list("data", **query).json().get("nextPageToken"):
        query["pageToken"] = token


def cache_folders(gcs, cache, count):
    """Warms that many objects in 16 folders. They have checksums, without which a listing's resources are not kept."""
    folders = [f"{letter}/" for letter in "abcdefghijklmnop"]
    paths = [f"data/{folder}{number}" for folder in folders for number in range(count // 16)]
    versions = [gcs.put(path, bytes(KIB), metadata={"caption": "x" * 800}) for path in paths]
    assert cache.command("warm", "gs://data/", timeout=500).returncode == 0
    cache.wait_for_disk()
    return folders, versions


def assert_nothing_is_fetched_again(gcs, cache):
    cache.restart()
    gcs.log.clear()
    warm(cache, "gs://data/")
    assert len(gcs.requests("GET", operation="read")) == 0


def test_listings_drop_no_cached_object_while_the_index_is_stalled(gcs, make_cache, background):
    cache = make_cache(memory="16M", metadata_ttl="forever", start=False)
    disk = FaultyDisk(cache)
    cache.start()
    folders, _ = cache_folders(gcs, cache, 960)

    with disk.suffering(HANG, WRITES, under=cache.cache_dirs[0] / "data.mdb"):
        for listing in [background(list_all, cache, folder) for folder in folders]:
            listing.result()

    assert_nothing_is_fetched_again(gcs, cache)


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.timeout(900)
@pytest.mark.parametrize("is_patched", [False, True], ids=["unchanged", "with new metadata"])
def test_listings_of_many_cached_objects_drop_none(gcs, make_cache, background, is_patched):
    cache = make_cache(memory="32M", cache_size="512M", metadata_ttl="forever")
    folders, versions = cache_folders(gcs, cache, 16_000)
    for version in versions if is_patched else []:
        gcs.patch(version.path, metadata={"label": "new"})

    for listing in [background(list_all, cache, folder) for folder in folders]:
        listing.result()

    assert_nothing_is_fetched_again(gcs, cache)
    for version in versions[::100]:
        assert cache.stat(version.path).json()["metageneration"] == ("2" if is_patched else "1")
