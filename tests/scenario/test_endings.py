"""A body that ends early, or that only its connection's end delimits, is seen for what it is, and at once."""

import contextlib
import gzip
import http.client
import random
import socket

import pytest

from tests.origin import FlipByte, Reset
from tests.support import KIB, MIB, wait_until
from tests.support.client import TIMEOUT

CUT = (http.client.IncompleteRead, ConnectionError)
TEXT = random.Random(0).randbytes(MIB)
BEFORE_GATE = 256 * KIB

pytestmark = pytest.mark.concurrent


@pytest.fixture
def cache(gcs, make_cache):
    """Its one worker has an older, idle connection, behind which libmicrohttpd would overlook a closed one."""
    cache = make_cache(workers=1, drain_timeout="100ms")
    with cache.session() as bystander:
        bystander.verify(gcs.put("data/sample", b"abc"))
        yield cache


@pytest.fixture
def lengthless(gcs):
    """The path of an object that GCS decompresses on the way, and so sends without a length."""
    return gcs.put("data/text", gzip.compress(TEXT, 1), contentEncoding="gzip").path


@contextlib.contextmanager
def download_with_http_1_0(cache, path):
    with socket.create_connection(cache.address, TIMEOUT) as connection:
        connection.sendall(f"GET /{path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            assert (response.status, response.length, response.chunked) == (200, None, False)
            yield response


def wait_until_freed(cache):
    wait_until(lambda: cache.metric("connections_open") == 2, "only the idle connection and this one are open")


def test_cached_download_that_is_cut_while_it_waits_ends_at_once(gcs, cache):
    version = gcs.put_synthetic("data/shard", 12 * MIB)
    gcs.inject(FlipByte(), "GET", covering=version.size - 1)

    with gcs.hold_next_response(covering=version.size - 1) as gate, cache.download(version.path) as download:
        gate.wait_until_reached()
        held_from = int(
            gcs.requests(covering=version.size - 1)[0].headers["range"].removeprefix("bytes=").split("-")[0]
        )
        download.read(held_from)
        gate.open()
        with pytest.raises(CUT):
            download.read()
        wait_until_freed(cache)


@pytest.mark.parametrize("protocol", ["1.1", "1.0"])
def test_lengthless_download_that_breaks_is_an_error(gcs, cache, lengthless, protocol):
    start = cache.download if protocol == "1.1" else lambda path: download_with_http_1_0(cache, path)
    cache.get(lengthless)
    gcs.inject(Reset(after_bytes=BEFORE_GATE), "GET", times=None)

    with gcs.hold_next_response("GET", after_bytes=BEFORE_GATE) as gate, start(lengthless) as download:
        assert download.read(BEFORE_GATE) == TEXT[:BEFORE_GATE]
        gate.open()
        with pytest.raises(CUT):
            download.read()
        wait_until_freed(cache)


def test_lengthless_download_ends_cleanly_with_http_1_0(cache, lengthless):
    with download_with_http_1_0(cache, lengthless) as download:
        assert download.read() == TEXT
        wait_until_freed(cache)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_end_of_the_daemon_is_not_the_end_of_a_body_with_http_1_0(gcs, cache, lengthless, end):
    cache.get(lengthless)

    with gcs.hold_next_response("GET", after_bytes=BEFORE_GATE), download_with_http_1_0(cache, lengthless) as download:
        download.read(BEFORE_GATE)
        getattr(cache, end)()
        with pytest.raises(ConnectionError):
            download.read()
