"""Hot data is sent without copying, and a socket that still refers to it never sees other bytes."""

import contextlib
import random
import threading

import pytest

from tests.support import KIB, MIB, put_unnumbered, wait_until


def is_sent_without_copying(cache, version):
    before = cache.metric("served_zero_copy_bytes_total")
    cache.verify(version)
    return cache.metric("served_zero_copy_bytes_total") - before == version.size


def heat(cache, version):
    wait_until(lambda: is_sent_without_copying(cache, version), f"{version.path} is sent without copying")


@pytest.mark.concurrent
def test_hot_object_and_its_ranges_are_exact(gcs, make_cache):
    cache = make_cache(memory="256M")
    version = gcs.put_synthetic("data/weights", 5 * MIB + 123)

    heat(cache, version)

    for span in [(0, 1), (1, MIB), (MIB - 1, 3 * MIB + 1), (4 * MIB + 7, version.size)]:
        cache.verify(version, span)
    assert 0 < cache.metric("zero_copy_bytes") <= 128 * MIB


def test_overwrite_of_a_hot_object_is_seen(gcs, make_cache):
    cache = make_cache(memory="256M")
    heat(cache, gcs.put_synthetic("data/weights", 2 * MIB))

    cache.put("data/weights", bytes(2 * MIB))

    heat(cache, gcs.object("data/weights"))


def test_it_can_be_switched_off(gcs, make_cache):
    cache = make_cache(memory="256M", zero_copy=False)
    version = gcs.put_synthetic("data/weights", MIB)

    assert not any(is_sent_without_copying(cache, version) for _ in range(50))
    assert cache.metric("zero_copy_bytes") == 0


@pytest.mark.concurrent
def test_slow_clients_never_see_reused_memory(gcs, make_cache):
    """The small reply lies whole in the socket and the daemon is done with it; the large one is still being sent."""
    cache = make_cache(memory="128M", cache_size="32M")
    victims = [gcs.put_synthetic("data/small", 256 * KIB), gcs.put_synthetic("data/large", 17 * MIB)]
    for version in victims:
        heat(cache, version)

    with contextlib.ExitStack() as stack:
        before = cache.metric("served_zero_copy_bytes_total")
        downloads = [stack.enter_context(cache.download(version.path)) for version in victims]
        assert cache.metric("served_zero_copy_bytes_total") - before == sum(version.size for version in victims)

        for version in victims:
            cache.put(version.path, b"new")
        cache.verify(gcs.put_synthetic("data/cold", 100 * MIB))  # turns over the pool and the disk
        for version in put_unnumbered(gcs, 2, 17 * MIB, "data/hot/"):  # the second fits only in place of the rest
            heat(cache, version)
            assert cache.metric("zero_copy_bytes") <= 48 * MIB

        for download, version in zip(downloads, victims, strict=True):
            download.expect(version)


@pytest.mark.unsanitized
def test_hot_object_is_sent_whole_while_its_worker_uses_the_disk(gcs, make_cache, background):
    """A completion of io_uring cuts a sendfile() short. No gate can aim one at it, so there are thousands of both."""
    cache = make_cache(workers=1, memory="128M")
    hot, cold = gcs.put_synthetic("data/weights", MIB), gcs.put_synthetic("data/table", 64 * MIB)
    cache.verify(cold)
    cache.wait_for_disk()
    cache.restart()
    heat(cache, hot)
    done = threading.Event()

    def use_the_disk(chance):
        with cache.session() as client:
            while not done.is_set():
                offset = chance.randrange(cold.size - 4 * KIB)
                client.verify(cold, (offset, offset + 4 * KIB))
                if chance.random() < 0.1:
                    client.verify(gcs.put_synthetic(f"data/{offset}.miss", MIB))

    others = [background(use_the_disk, random.Random(seed)) for seed in range(3)]
    try:
        with cache.session() as client:
            for _ in range(2000):
                client.verify(hot)
    finally:
        done.set()
    for other in others:
        other.result()
    assert cache.metric("served_zero_copy_bytes_total") >= 1000 * hot.size
