"""Many clients, stalled ones among them, and too few descriptors."""

import contextlib
import resource
import socket

import pytest

from tests.support import KIB, MIB, put_unnumbered, sampling, wait_until
from tests.support.client import TIMEOUT
from tests.support.faults import descriptors, sockets_besides_the_pool, wait_until_idle
from tests.support.wire import read_reply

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


@pytest.mark.parametrize("tls", [False, True], ids=["http", "https"])
def test_forwarded_download_is_not_read_ahead_of_a_stalled_client(make_origin, make_cache, tls):
    gcs = make_origin(tls=tls)
    cache = make_cache(origin=gcs, workers=1, cache=False)
    stalled, other = put_unnumbered(gcs, 2, 80 * MIB)

    with cache.session(receive_buffer=64 * KIB) as client, client.download(stalled.path) as download:
        download.expect(stalled, 0, KIB)
        cache.verify(other)  # Meanwhile the worker has had time to read all of the first.

        assert gcs.data_bytes_sent(stalled.path) < 48 * MIB  # The sockets' buffers hold some.
        download.expect(stalled, KIB, stalled.size)


@pytest.mark.unsanitized
def test_idle_connections_to_gcs_leave_descriptors_for_clients(gcs, make_cache):
    cache = make_cache(workers=16, memory="512M", wrapper=["prlimit", "--nofile=1024"])
    versions = put_unnumbered(gcs, 400, KIB)
    before = cache.descriptor_count()

    with contextlib.ExitStack() as stack:
        burst = [stack.enter_context(socket.create_connection(cache.address, TIMEOUT)) for _ in versions]
        with gcs.hold_next_request("GET", "data/*", times=None) as gate:
            for connection, version in zip(burst, versions, strict=True):
                connection.sendall(f"GET /{version.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            gate.wait_until_reached(len(versions), TIMEOUT)
        assert [read_reply(connection).body for connection in burst] == [version.read() for version in versions]
    wait_until_idle(cache)

    assert cache.descriptor_count() - before < 1024 // 4
    with contextlib.ExitStack() as stack:
        for version in versions + versions[:200]:
            stack.enter_context(cache.session()).verify(version)
        cache.verify(gcs.put("data/cold", b"abc"))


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
