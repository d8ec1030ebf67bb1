"""Connections that carry many requests, several at once, or that the client has half closed."""

import contextlib
import gzip
import http.client
import random
import socket

import pytest

from tests.origin import Reset, Status
from tests.support import KIB, MIB, wait_until
from tests.support.client import TIMEOUT
from tests.support.datasets import read_onto_disk

TEXT = random.Random(0).randbytes(MIB)

pytestmark = pytest.mark.concurrent


def ask(method, path, *headers, body=b""):
    return "\r\n".join([f"{method} /{path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode() + body


class Wire(contextlib.AbstractContextManager):
    """Keeps one buffer for all replies, as Go and Node do. http.client drops what follows each."""

    def __init__(self, cache):
        self.socket = socket.create_connection(cache.address, TIMEOUT)
        self.file = self.socket.makefile("rb")

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def reply(self, request):
        status = int(self.file.readline().removeprefix(b"HTTP/1.1 ")[:3])
        headers = http.client.parse_headers(self.file)
        if request.startswith(b"HEAD"):
            return status, b""
        if "content-length" in headers:
            return status, self.file.read(int(headers["content-length"]))
        body = b""
        while size := int(self.file.readline(), 16):
            body += self.file.read(size + 2)[:-2]
        self.file.readline()
        return status, body

    def call(self, request):
        self.socket.sendall(request)
        return self.reply(request)

    def send_with_fin(self, data):
        """In one segment, which is how both look to a worker that was busy."""
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        self.socket.sendall(data)
        self.socket.shutdown(socket.SHUT_WR)


@pytest.fixture
def cache(gcs, make_cache):
    """Its one worker has data/on-disk only there, and an older, idle connection, which hides later ones' states."""
    cache = make_cache(workers=1, drain_timeout="100ms", hedge=True)
    read_onto_disk(cache, [gcs.put("data/on-disk", b"abc")])
    cache.restart()
    gcs.put("data/text", gzip.compress(TEXT, 1), contentEncoding="gzip")
    with cache.session() as bystander:
        bystander.verify(gcs.put("data/in-ram", b"abc"))
        yield cache


@pytest.fixture
def wire(cache):
    with Wire(cache) as wire:
        assert wire.call(ask("GET", "data/in-ram")) == (200, b"abc")
        cache.metrics()  # By now the worker has found this connection drained.
        yield wire


def wait_until_freed(cache):
    wait_until(lambda: cache.metric("connections_open") == 2, "only the idle connection and this one are open")


def test_head_without_a_length_is_followed_by_no_chunk(wire):
    request = ask("HEAD", "data/text")
    wire.send_with_fin(request)

    assert wire.reply(request) == (200, b"")
    assert wire.file.read() == b""


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_half_closed_client_gets_an_answer_that_had_to_wait(gcs, wire, method):
    gcs.put("data/cold", b"abc")
    request = ask(method, "data/cold", *(["Content-Length: 0"] if method == "PUT" else []))

    with gcs.hold_next_response(method, "data/cold") as gate:
        wire.socket.sendall(request)
        gate.wait_until_reached()
        wire.socket.shutdown(socket.SHUT_WR)

    assert wire.reply(request)[0] == 200


@pytest.mark.parametrize("path", ["data/in-ram", "data/on-disk", "data/text"])
def test_request_that_comes_with_its_fin_is_answered_and_closed(wire, path):
    request = ask("GET", path)
    wire.send_with_fin(request)

    assert wire.reply(request) == (200, TEXT if path == "data/text" else b"abc")
    assert wire.file.read() == b""


@pytest.mark.parametrize("end", [30, -1, None], ids=["within the head", "after the head", "within the body"])
def test_client_that_dies_before_the_end_of_its_upload_is_forgotten(gcs, cache, wire, end):
    wire.send_with_fin(ask("PUT", "data/in-ram", "Content-Length: 1000000", body=b"x")[:end])

    wait_until_freed(cache)
    wait_until(lambda: cache.metric("upstream_requests_active") == 0, "the upload to GCS has ended")
    assert gcs.object("data/in-ram").read() == b"abc"


def choose_call(chance, versions, own_path):
    """A request, the status that it must get, and its body unless any will do."""
    version = chance.choice(versions)
    start = chance.randrange(version.size)
    end = min(version.size, start + chance.choice([1, 4 * KIB, 200 * KIB, 2 * MIB]))
    upload = TEXT[: chance.choice([10, 30 * KIB, MIB])]
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(upload), upload)
    ranged = ask("GET", version.path, f"Range: bytes={start}-{end - 1}"), 206, version.read(start, end)
    others = [
        (ask("HEAD", version.path), 200, b""),
        (ask("GET", "data/text"), 200, TEXT),
        (ask("GET", "storage/v1/b/data/o"), 200, None),
        (ask("GET", f"data/{chance.random()}.absent"), 404, None),
        (ask("PUT", own_path, f"Content-Length: {len(upload)}", body=upload), 200, None),
        (ask("PUT", own_path, "Transfer-Encoding: chunked", body=chunks), 200, None),
    ]
    return chance.choice([ranged] * len(others) + others)


def test_pipelined_requests_of_every_kind_are_answered_in_order(gcs, cache, background):
    versions = [gcs.put_synthetic(f"data/{size}.bin", size) for size in (3, 20 * KIB, 600 * KIB, 12 * MIB + 5)]
    for fault in (Status(503), Reset()):
        gcs.inject_randomly(fault, 0.03, "GET")

    def work(number):
        chance = random.Random(number)
        with Wire(cache) as wire:
            for _ in range(20):
                calls = [choose_call(chance, versions, f"data/{number}.own") for _ in range(chance.choice([1, 3, 8]))]
                sending = background(wire.socket.sendall, b"".join(request for request, _, _ in calls))
                for request, status, body in calls:
                    reply = wire.reply(request)
                    assert reply == (status, reply[1] if body is None else body), request[:80]
                sending.result()

    for client in [background(work, number) for number in range(3)]:
        client.result()
    wait_until_freed(cache)
