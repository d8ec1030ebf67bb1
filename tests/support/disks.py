"""What the tests of bad disks share."""

import itertools

from tests.origin import Origin
from tests.origin.store import Version
from tests.support import KIB, MIB, Daemon, put_unnumbered, read_onto_disk, wait_until


def degraded(cache: Daemon) -> list[bool]:
    return [disk["degraded"] for disk in cache.status()["disks"]]


def put_mixed(gcs: Origin, prefix: str, count: int) -> list[Version]:
    return put_unnumbered(gcs, count, MIB + 100, f"{prefix}large/") + put_unnumbered(gcs, count, KIB, f"{prefix}small/")


def read_all(cache: Daemon, versions: list[Version]) -> set[str]:
    with cache.session() as client:
        return {client.verify(version) for version in versions}


def read_until_healthy(gcs: Origin, cache: Daemon) -> None:
    """A disk is tried again only when there is work for it."""
    numbers = itertools.count()

    def is_healthy() -> bool:
        read_onto_disk(cache, put_unnumbered(gcs, 2, 64 * KIB, f"data/probe/{next(numbers)}/"))
        return not any(degraded(cache))

    wait_until(is_healthy, "the disks are back in service")


def assert_it_caches_again(gcs: Origin, cache: Daemon) -> None:
    read_until_healthy(gcs, cache)
    versions = put_mixed(gcs, "data/afterwards/", 3)
    read_onto_disk(cache, versions)
    assert cache.metric("disks_degraded") == 0
    cache.restart()
    gcs.log.clear()
    read_all(cache, versions)
    assert gcs.data_bytes_sent() == 0
