"""Calls that are not cached go to GCS and back unchanged, with their bodies streamed."""

import http.client
import threading

import pytest

from tests.origin import VM_IDENTITY, Reset, Status
from tests.support import BYPASS, KIB, MIB, sampling, wait_until

UNCACHED_LOGS = "[rule logs]\nprefix = gs://data/logs/\ncache = no\n"


def test_call_arrives_with_its_method_target_headers_and_body(gcs, cache):
    target = "/storage/v1/b/data?fields=labels&unknown=a%2Fb+c"
    body = b'{"labels": {"team": "vision"}}'
    headers = {"Content-Type": "application/json", "X-Goog-Gcs-Idempotency-Token": "abc"}

    reply = cache.request("PATCH", target, body, headers)

    assert (reply.status, reply.json()) == (200, {"labels": {"team": "vision"}})
    [seen] = gcs.requests()
    assert (seen.method, seen.target, seen.body, seen.identity) == ("PATCH", target, body, VM_IDENTITY)
    assert {name: seen.headers[name] for name in headers} == headers
    assert seen.headers["host"] == gcs.address


def test_error_comes_back_as_gcs_sent_it(gcs, cache):
    gcs.inject(Status(409, b"try later", {"Content-Type": "text/plain", "X-GUploader-UploadID": "abc"}), "POST")

    reply = cache.send_json("POST", "/storage/v1/b?project=p", {"name": "new-bucket"})

    assert (reply.status, reply.body, reply.headers["x-guploader-uploadid"]) == (409, b"try later", "abc")


def test_xml_listing_is_forwarded(gcs, cache, direct):
    gcs.put_dataset("data/train/{}", 3, 10)

    assert cache.request("GET", "/data?prefix=train/").body == direct.request("GET", "/data?prefix=train/").body


@pytest.mark.concurrent
@pytest.mark.parametrize("api", ["xml", "json"])
@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_upload_reaches_gcs_before_the_client_has_finished(gcs, cache, background, api, framing):
    source = gcs.put_synthetic("data/source", 6 * MIB)
    may_finish = threading.Event()

    def body():
        yield source.read(0, 4 * MIB)
        may_finish.wait(60)
        yield source.read(4 * MIB)

    headers = {"Content-Length": str(source.size)} if framing == "length" else {}
    upload = background(cache.put, "data/copy", body(), api=api, headers=headers)
    wait_until(lambda: any(seen.received_bytes >= 2 * MIB for seen in gcs.requests(path="data/copy")))
    may_finish.set()

    assert upload.result().status == 200
    assert gcs.object("data/copy").read() == source.read()


def test_upload_that_the_client_abandons_makes_no_object(gcs, cache):
    def body():
        yield bytes(4 * MIB)
        wait_until(lambda: gcs.requests(path="data/half"))
        raise InterruptedError

    with pytest.raises(InterruptedError):
        cache.put("data/half", body())

    wait_until(lambda: all(seen.finished for seen in gcs.requests()))
    assert gcs.paths("data") == []


def test_expect_continue_is_answered(gcs, cache):
    assert cache.put("data/x", bytes(2 * MIB), headers={"Expect": "100-continue"}).status == 200
    assert gcs.object("data/x").size == 2 * MIB


@pytest.mark.concurrent
def test_uncached_download_reaches_the_client_before_gcs_has_finished(gcs, make_cache):
    cache = make_cache(config=UNCACHED_LOGS)
    version = gcs.put_synthetic("data/logs/run", 6 * MIB)

    with gcs.hold_next_response("GET", version.path, after_bytes=MIB) as gate, cache.download(version.path) as download:
        download.expect(version, 0, 512 * KIB)
        gate.open()
        download.expect(version, 512 * KIB)

    assert cache.verify(version) == BYPASS
    assert gcs.data_bytes_sent() == 2 * version.size


def test_forwarded_download_that_breaks_is_cut_and_not_padded(gcs, make_cache):
    cache = make_cache(config=UNCACHED_LOGS)
    version = gcs.put_synthetic("data/logs/run", 6 * MIB)
    gcs.inject(Reset(after_bytes=5 * MIB), "GET", times=None)

    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        cache.verify(version)


@pytest.mark.unsanitized
def test_forwarded_bodies_far_larger_than_memory_pass_both_ways(make_origin, make_cache):
    gcs = make_origin(keep_uploads=False)
    cache = make_cache(origin=gcs, config=UNCACHED_LOGS, memory="32M")
    version = gcs.put_synthetic("data/logs/run", 192 * MIB)

    with sampling(cache.memory_usage) as memory:
        assert cache.put("data/logs/copy", version.content.chunks(0, version.size)).status == 200
        cache.verify(version)

    assert gcs.object("data/logs/copy").content.crc32c == version.content.crc32c
    assert max(memory) <= 32 * MIB
