"""Fetching under a limit on requests, on a slow stream, and for readers that leave."""

import contextlib
import time

import pytest

from tests.origin import Status
from tests.origin.http.faults import Fault
from tests.origin.http.messages import Response
from tests.support import GIB, KIB, MIB, first_byte, put_unnumbered, wait_until

pytestmark = pytest.mark.concurrent


def test_downloads_outlast_a_limit_on_requests(gcs, make_cache, background):
    cache = make_cache(memory="1G", cache_size="512M")
    versions = put_unnumbered(gcs, 12, 24 * MIB)
    gcs.request_limit = 12

    for read in [background(cache.verify, version) for version in versions]:
        read.result()

    throttled = [request for request in gcs.requests() if request.status == 429]
    assert len(throttled) == cache.metric("upstream_throttled_total") < len(gcs.requests()) / 2


def test_retry_after_is_honoured(gcs, cache):
    version = gcs.put("data/labels", b"cats")
    gcs.inject(Status(429, headers={"Retry-After": "1"}), "GET")

    cache.verify(version)

    refused, repeated = gcs.requests()
    assert repeated.arrived - refused.arrived >= 1


def test_read_ahead_that_failed_before_its_reader_came_costs_it_nothing(gcs, cache):
    version = gcs.put_synthetic("data/shard", 8 * MIB)
    with cache.session(receive_buffer=64 * KIB) as client, contextlib.ExitStack() as stack:
        with gcs.inject(Status(500), times=None, covering=4 * MIB):
            download = stack.enter_context(client.download(version.path))
            download.expect(version, 0, 2 * MIB)
            cache.wait_for_log("cannot read|trying again")
        download.expect(version, 2 * MIB)


class Crawl(Fault):
    """Sends the body at 1 KiB/s."""

    def alter(self, request, response, connection):
        def trickle():
            for chunk in response.chunks:
                for start in range(0, len(chunk), 100):
                    yield chunk[start : start + 100]
                    time.sleep(0.1)

        return Response(response.status, response.headers, trickle(), response.length)


def test_crawling_stream_is_replaced_where_it_stands(gcs, cache):
    version = gcs.put_synthetic("data/sample", MIB)
    gcs.inject(Crawl(), "GET")

    cache.verify(version)

    crawling, replacement = gcs.requests()
    assert 0 < first_byte(replacement) < 100 * KIB
    assert replacement.connection != crawling.connection


def test_client_does_not_wait_behind_a_warm_for_the_warms_own_object(gcs, make_cache, background):
    cache = make_cache(memory="256M")
    *others, wanted = put_unnumbered(gcs, 101, KIB, "data/warm/")

    with gcs.hold_next_response(operation="read", times=None, where=lambda r: r.name != wanted.name) as gate:
        # Beside a client's own request, only so many of a warm's run at once.
        blocker = background(cache.verify, gcs.put("data/other", b"x"))
        gate.wait_until_reached()
        assert cache.command("warm", "--detach", "gs://data/warm/").returncode == 0
        cache.wait_for_metric("upstream_requests_queued", len(others) + 1 - 64)
        cache.verify(wanted)
    blocker.result()

    assert len(gcs.requests(path=wanted.path)) == 1


def test_read_ahead_is_cancelled_when_its_reader_leaves(gcs, make_cache):
    cache = make_cache(memory="512M")
    version = gcs.put_synthetic("data/shard", GIB)

    with gcs.hold_next_response("GET", times=None, where=lambda request: first_byte(request) >= 20 * MIB) as gate:
        with cache.session(receive_buffer=64 * KIB) as client, client.download(version.path) as download:
            download.expect(version, 0, 18 * MIB)
            gate.wait_until_reached()
        wait_until(lambda: cache.metric("read_ahead_cancelled_total"), "the fetches are cancelled")
        cache.wait_for_upstream()

    cache.verify(version, (0, 40 * MIB))


def test_fetches_of_a_cancelled_warm_end_with_it(gcs, make_cache):
    cache = make_cache(memory="512M")
    version = gcs.put_synthetic("data/shard", 200 * MIB)

    with gcs.hold_next_response("GET", times=None, where=lambda request: first_byte(request) >= 20 * MIB) as gate:
        job = cache.command("warm", "--detach", "gs://data/shard").stdout.strip()
        gate.wait_until_reached()
        assert cache.command("warm", "--cancel", job).returncode == 0
        cache.wait_for_upstream()

    cache.verify(version, (0, 40 * MIB))


def test_client_that_hangs_up_at_once_costs_little_more_than_the_first_request(gcs, make_cache):
    cache = make_cache(memory="2G")
    version = gcs.put_synthetic("data/shard", GIB)

    with cache.download(version.path, f"bytes={100 * MIB}-") as download:
        download.expect(version, 100 * MIB, 100 * MIB + 100)
        cache.wait_for_upstream()

    assert gcs.data_bytes_sent() <= 6 * MIB


@pytest.mark.unsanitized
def test_more_slow_readers_than_blocks_of_memory_fetch_each_byte_about_once(gcs, make_cache):
    cache = make_cache(memory="32M")
    versions = put_unnumbered(gcs, 32, 3 * MIB)

    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(cache.session(receive_buffer=64 * KIB)) for _ in versions]
        downloads = [stack.enter_context(c.download(v.path)) for c, v in zip(clients, versions, strict=True)]
        for start in range(0, 3 * MIB, 256 * KIB):
            for download, version in zip(downloads, versions, strict=True):
                download.expect(version, start, start + 256 * KIB)

    assert gcs.data_bytes_sent() <= 1.5 * sum(version.size for version in versions)


@pytest.mark.parametrize("size", [100 * KIB, 600 * KIB, 2 * MIB])
def test_first_requests_are_short_among_more_misses_than_memory_can_take(gcs, make_cache, background, size):
    cache = make_cache(memory="32M")
    versions = put_unnumbered(gcs, 64, size)

    with gcs.hold_next_response("GET", times=len(versions)) as gate:
        reads = [background(cache.verify, version) for version in versions]
        gate.wait_until_reached(len(versions))
        ranges = [request.headers["range"] for request in gcs.requests()]
    for read in reads:
        read.result()

    assert ranges.count(f"bytes=0-{256 * KIB - 1}") >= 30
    assert (len(gcs.requests()) == len(versions)) == (size <= 256 * KIB)
