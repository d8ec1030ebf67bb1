"""Many clients, stalled ones among them, and too few descriptors."""

import contextlib
import resource
import socket

import pytest

from tests.support import KIB, MIB, put_unnumbered, sampling, wait_until
from tests.support.faults import descriptors, sockets_besides_the_pool, wait_until_idle

BYTES_PER_CONNECTION = 96 * KIB


def stall_readers(stack, cache, versions, count):
    """Each reads a little from a place of its own, and then no more. Returns the downloads and their offsets."""
    stalled = []
    for number in range(count):
        version, offset = versions[number % len(versions)], number // len(versions) * MIB
        client = stack.enter_context(cache.session(receive_buffer=4 * KIB))
        download = stack.enter_context(client.download(version.path, f"bytes={offset}-"))
        download.expect(version, offset, offset + KIB)
        stalled.append((download, version, offset + KIB))
    return stalled


@pytest.mark.unsanitized
def test_five_thousand_connections_stay_within_memory_and_starve_nobody(gcs, make_cache):
    cache = make_cache(memory="64M")
    small = gcs.put("data/sample", b"abc")
    large = put_unnumbered(gcs, 10, 64 * MIB)

    with contextlib.ExitStack() as stack, sampling(cache.memory_usage) as memory:
        stalled = stall_readers(stack, cache, large, 500)
        assert max(memory) <= 64 * MIB + 500 * BYTES_PER_CONNECTION
        idle = [stack.enter_context(cache.session()) for _ in range(4500)]
        for client in idle:
            client.verify(small)
        assert cache.metric("connections_open") >= 5000

        cache.verify(gcs.put_synthetic("data/normal", 96 * MIB))
        for download, version, offset in stalled[::100]:
            download.expect(version, offset, offset + 8 * MIB)

    print(f"at most {max(memory) / MIB:.0f} MiB")
    assert max(memory) <= 64 * MIB + 5000 * BYTES_PER_CONNECTION
    wait_until_idle(cache)


@pytest.mark.unsanitized
def test_stalled_readers_of_uncached_objects_stay_within_memory(gcs, make_cache):
    cache = make_cache(memory="32M", cache=False)
    large = put_unnumbered(gcs, 10, 64 * MIB)

    with contextlib.ExitStack() as stack, sampling(cache.memory_usage) as memory:
        stalled = stall_readers(stack, cache, large, 100)
        cache.verify(gcs.put_synthetic("data/normal", 32 * MIB))
        for download, version, offset in stalled[::33]:
            download.expect(version, offset, offset + 16 * MIB)

    assert max(memory) <= 32 * MIB + 100 * BYTES_PER_CONNECTION
    wait_until_idle(cache)


def leave_room_for(cache, count):
    """Lowers the limit on descriptors of the running daemon, and returns it."""
    limit = cache.descriptor_count() + count
    resource.prlimit(cache.pid, resource.RLIMIT_NOFILE, (limit, limit))
    return limit


# The sanitizers need descriptors of their own, to check memory and to report.
@pytest.mark.unsanitized
def test_running_out_of_descriptors_is_survived(gcs, cache, background):
    cached, uncached = put_unnumbered(gcs, 2, 3 * MIB)
    idle_sockets = sockets_besides_the_pool(cache, gcs)

    with cache.session() as early:
        early.verify(cached)
        with gcs.outage():  # so that the next fetch needs a descriptor
            pass
        leave_room_for(cache, 20)

        with contextlib.ExitStack() as crowd:
            for _ in range(60):
                crowd.enter_context(socket.create_connection(cache.address))
            cache.wait_for_log(r"(?i)too many open files|descriptors")

            early.verify(cached)
            read = background(early.verify, uncached)
            late = background(cache.verify, cached)
            wait_until(lambda: read.done() or "trying again" in cache.log, "the fetch has been tried")

        read.result()
        late.result()

    cache.verify(gcs.put_synthetic("data/afterwards", 3 * MIB))
    wait_until_idle(cache)
    wait_until(lambda: sockets_besides_the_pool(cache, gcs) <= idle_sockets, f"{descriptors(cache)} are closed")
