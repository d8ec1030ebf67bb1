"""A write is repeated only when that is safe, and one that fails leaves nothing stale behind."""

import os
import signal
import socket
import threading

import pytest

from tests.origin import LoseReply, Reset, ShortBody, Status
from tests.origin.http.faults import Fault
from tests.origin.http.messages import Hangup, Response
from tests.support import KIB, MIB, put_unnumbered, sampling, wait_until

WRITES = {
    "upload": lambda cache: cache.put("data/sample", b"new"),
    "empty upload": lambda cache: cache.put("data/sample", b"", api="json"),
    "delete": lambda cache: cache.delete("data/sample"),
    "compose": lambda cache: cache.send_json(
        "POST", "/storage/v1/b/data/o/sample/compose", {"sourceObjects": [{"name": "sample"}] * 2}
    ),
}


def writes_seen_by(gcs):
    return gcs.requests(where=lambda request: request.method not in ("GET", "HEAD"))


@pytest.mark.parametrize("fault", [LoseReply(), Status(503, applied=True), Reset(), Status(429)], ids=repr)
def test_write_that_may_have_arrived_is_left_to_the_client_to_repeat(gcs, make_cache, direct, fault):
    cache = make_cache(workers=1)

    for name, write in WRITES.items():
        old = gcs.put("data/sample", b"old")
        cache.expire()
        cache.verify(old)  # also leaves a used connection, on which libcurl would repeat a request by itself
        gcs.log.clear()
        gcs.inject(fault, where=lambda request: request.method not in ("GET", "HEAD"))

        assert write(cache).status == getattr(fault, "status", 503), name
        assert len(writes_seen_by(gcs)) == 1, name
        seen, truth = cache.get("data/sample"), direct.get("data/sample")
        assert seen.status == truth.status, name
        assert seen.headers.get("x-goog-generation") == truth.headers.get("x-goog-generation"), name


def test_write_whose_reply_is_cut_is_an_error_and_is_seen(gcs, cache):
    cache.verify(gcs.put("data/sample", b"old"))
    gcs.inject(ShortBody(), "POST")

    assert cache.put("data/sample", b"new", api="json").status == 503

    assert len(writes_seen_by(gcs)) == 1
    assert cache.get("data/sample").body == b"new"


def test_write_that_lands_after_its_error_is_seen(gcs, cache):
    old = gcs.put("data/sample", b"old")
    gcs.inject(Status(503), "PUT")
    assert cache.put("data/sample", b"new").status == 503
    cache.verify(old)

    cache.verify(gcs.put("data/sample", b"new"))


@pytest.mark.parametrize("size", [3, 2 * MIB])
def test_write_that_was_never_sent_waits_out_an_outage(gcs, cache, background, size):
    data = gcs.put_synthetic("data/source", size).read(0, size)

    with gcs.outage():
        write = background(cache.put, "data/sample", data)
        cache.wait_for_metric("upstream_retries_total")

    assert write.result().status == 200
    assert gcs.object("data/sample").read(0, size) == data
    assert len(writes_seen_by(gcs)) == 1


def test_slow_write_is_not_taken_for_a_stall(gcs, make_cache, background):
    cache = make_cache(stall_timeout="200ms")
    may_finish = threading.Event()

    def let_the_stall_timeout_pass():
        retries = cache.metric("upstream_retries_total")
        with gcs.hold_next_response("GET", times=None):
            read = background(cache.stat, "data/absent")
            cache.wait_for_metric("upstream_retries_total", retries + 2)
        assert read.result().status == 404

    def body():
        yield b"slow "
        may_finish.wait()
        yield b"client"

    with gcs.hold_next_response("PUT") as gate:
        write = background(cache.put, "data/sample", body())
        wait_until(lambda: writes_seen_by(gcs))
        let_the_stall_timeout_pass()
        may_finish.set()
        gate.wait_until_reached()
        let_the_stall_timeout_pass()

    assert write.result().status == 200
    assert cache.get("data/sample").body == b"slow client"


@pytest.mark.parametrize(("size", "status"), [(100 * KIB, 200), (4 * MIB, 503)], ids=["at hand", "gone"])
def test_rejected_token_is_never_the_clients_401(gcs, cache, size, status):
    cache.verify(gcs.put("data/earlier", b"x"))
    gcs.access.revoke()

    assert cache.put("data/sample", bytes(size)).status == status

    assert cache.put("data/sample", bytes(size)).status == 200
    assert gcs.object("data/sample").size == size


class EarlyReply(Fault):
    """Answers before it has read any of the body."""

    def __init__(self, status, is_chunked):
        self.response = Response(status, [("Content-Type", "text/plain")], (b"early",), None if is_chunked else 5)

    def intercept(self, request, connection):
        connection.send(request, self.response, 0, close=False)
        for _ in request.stream_body():
            pass
        raise Hangup


@pytest.mark.parametrize(("status", "is_chunked"), [(412, False), (412, True), (200, False)])
@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_reply_before_the_end_of_the_body_is_relayed(gcs, cache, status, is_chunked, framing):
    gcs.inject(EarlyReply(status, is_chunked), "PUT")

    def body():
        yield bytes(KIB)
        wait_until(lambda: any(request.aborted for request in writes_seen_by(gcs)), "the daemon gives up the upload")
        yield bytes(4 * MIB)

    with cache.session() as client:
        headers = {"Content-Length": str(KIB + 4 * MIB)} if framing == "length" else {}
        reply = client.put("data/sample", body(), headers=headers)
        assert (reply.status, reply.body) == (status, b"early")
        assert client.get("data/sample").status == 404


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 9\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
)
def test_overwrite_that_is_broken_off_leaves_the_old_object(gcs, cache, framing):
    old = gcs.put("data/sample", b"old")

    with socket.create_connection(cache.address) as client:
        client.sendall(b"PUT /data/sample HTTP/1.1\r\nHost: localhost\r\n" + framing)
        wait_until(lambda: writes_seen_by(gcs))

    wait_until(lambda: writes_seen_by(gcs)[0].aborted)
    cache.verify(old)


def test_hangup_that_arrives_together_with_the_last_bytes_is_noticed(gcs, cache):
    with socket.create_connection(cache.address) as client:
        client.sendall(b"PUT /data/sample HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nsome")
        wait_until(lambda: writes_seen_by(gcs))
        cache.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, cache.pid, os.WSTOPPED)
        client.sendall(b"more")
    cache.send_signal(signal.SIGCONT)

    wait_until(lambda: writes_seen_by(gcs)[0].aborted, "the daemon gives up the upload")


def test_upload_needs_no_room_in_a_full_cache(gcs, make_cache):
    cache = make_cache(cache_size="16M", memory="32M")
    for version in put_unnumbered(gcs, 6, 4 * MIB):
        cache.verify(version)
        cache.wait_for_disk()
    source = gcs.put_synthetic("data/source", 256 * MIB)
    pieces = (source.read(offset, offset + MIB) for offset in range(0, source.size, MIB))
    memory_before = cache.memory_usage()

    with sampling(cache.disk_usage) as disk, sampling(cache.memory_usage) as memory:
        reply = cache.put("data/checkpoint", pieces, api="json", headers={"Content-Length": str(source.size)})

    assert reply.json()["crc32c"] == cache.stat(source.path).json()["crc32c"]
    assert max(disk) <= 16 * MIB
    assert max(memory) <= memory_before + 32 * MIB
