"""Hits from RAM take no lock that all workers need, so they scale with the number of workers."""

import ctypes
import os
from collections import Counter, defaultdict

import pytest

from tests.support import HIT, KIB, put_unnumbered, read_onto_disk
from tests.support.preload import preload

CAPACITY = 1 << 18


class LockLog(ctypes.Structure):
    """Mirrors Control in lock_log.c."""

    _fields_ = (("is_recording", ctypes.c_long), ("count", ctypes.c_long), ("locks", ctypes.c_long * 2 * CAPACITY))


def as_mount(number):
    """A mount's connection reads for one process after another."""
    reader = f"{os.stat('/proc/self/ns/pid').st_ino},{os.geteuid()},{number % 2 + 1};"
    return {"User-Agent": "gcscache-mount", "Gcscache-Reader": reader}


@pytest.mark.parametrize(("size", "headers"), [(4 * KIB, None), (128 * KIB, None), (4 * KIB, as_mount)])
def test_no_mutex_is_shared_by_more_than_a_few_of_two_workers_hits(gcs, make_cache, size, headers):
    cache = make_cache(start=False, workers=2, memory="256M", metadata_ttl="forever")
    log = preload(cache, "lock_log", LockLog())
    cache.start()
    versions = put_unnumbered(gcs, 400, size)
    read_onto_disk(cache, versions)

    # Of four connections, each worker gets at least one, even if it still holds one that has just been closed.
    with cache.session() as a, cache.session() as b, cache.session() as c, cache.session() as d:
        log.is_recording = True
        statuses = [
            client.get(version.path, headers=headers and headers(number)).cache_status
            for number, version in enumerate(versions)
            for client in (a, b, c, d)
        ]
        log.is_recording = False

    assert set(statuses) == {HIT} and log.count < CAPACITY
    takers = defaultdict(Counter)
    for mutex, thread in log.locks[: log.count]:
        takers[mutex][thread] += 1
    # For each mutex, how often it was taken by others than its most frequent user.
    shared = [counts.total() - max(counts.values()) for counts in takers.values()]
    assert sum(shared) >= len(versions)  # Two workers did meet, in the shards of the tables.
    assert max(shared) < len(versions) / 4
