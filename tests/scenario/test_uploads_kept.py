"""What is uploaded through the daemon is read back without a download, if and only if it is what GCS committed."""

import gzip
import random
import re
import threading

import pytest

from tests.origin import VM_IDENTITY, LoseReply, Status, key_headers
from tests.support import KIB, MIB, STALE, Client, faulty_disk, first_byte, wait_until
from tests.support.compare import same
from tests.support.faulty_disk import HANG, FaultyDisk
from tests.support.writes import WRITES, Job

UPLOADS = ["multipart_upload", "resumable_upload", "xml_upload", "xml_resumable_upload", "xml_multipart_upload"]
QUANTUM = 256 * KIB


def noise(size):
    return random.Random(size).randbytes(size)


def assert_kept(gcs, cache, path, data):
    gcs.log.clear()
    assert cache.get(path).body == data
    assert gcs.data_bytes_sent() == 0, path


def assert_not_kept(gcs, cache, path, headers=None):
    assert cache.metric("uploads_kept_total") == 0
    assert cache.get(path, headers=headers).body == gcs.object(path).read()


def send_chunk(cache, session, data, start, end, headers=None):
    total = len(data) if end == len(data) else "*"
    headers = {"Content-Range": f"bytes {start}-{end - 1}/{total}"} | (headers or {})
    return cache.request("PUT", session, data[start:end], headers)


class Parts:
    """An XML multipart upload."""

    def __init__(self, cache, path):
        self.cache = cache
        [upload_id] = re.findall("<UploadId>(.*)</UploadId>", cache.request("POST", f"/{path}?uploads").body.decode())
        self.target = f"/{path}?uploadId={upload_id}"
        self.etags = {}

    def put(self, number, data):
        reply = self.cache.request("PUT", f"{self.target}&partNumber={number}", data)
        if reply.status == 200:
            self.etags[number] = reply.headers["etag"]

    def join(self, *numbers):
        parts = "".join(f"<Part><PartNumber>{n}</PartNumber><ETag>{self.etags[n]}</ETag></Part>" for n in numbers)
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
        assert self.cache.request("POST", self.target, body.encode()).status == 200


@pytest.mark.parametrize("size", [1, 100 * KIB, MIB, 2 * MIB + 1])
def test_every_kind_is_restored_from_ram_and_from_disk(gcs, cache, direct, size):
    data = noise(size - 1) + b"\r"
    assert cache.put("data/media", data, api="json").status == 200
    assert cache.put("data/chunked", iter([data[:1], data[1:]])).status == 200
    for kind in UPLOADS:
        cache.wait_for_disk()  # or it may fall behind, and skip some
        assert WRITES[kind](Job(cache, "data", kind, "", data)).send(cache).status == 200
    paths = gcs.paths("data")
    assert cache.metric("uploads_kept_total") == len(paths) == len(UPLOADS) + 2

    for path in paths:
        assert_kept(gcs, cache, path, data)
        same(cache, direct, Client.get, path, (0, 1))
    cache.restart()

    for path in paths:
        assert_kept(gcs, cache, path, data)


def test_upload_that_nobody_has_read_survives_a_restart(gcs, cache):
    data = noise(3 * MIB + 5)
    cache.put("data/ckpt", data)

    cache.restart()

    assert_kept(gcs, cache, "data/ckpt", data)


@pytest.mark.parametrize("headers", [{}, {"X-GUploader-No-308": "yes"}], ids=["308", "no-308"])
def test_chunks_may_be_refused_repeated_and_overlapped(gcs, cache, headers):
    data = noise(10 * QUANTUM + 7)
    session = cache.start_upload("data/ckpt").headers["location"]

    send_chunk(cache, session, data, 0, 3 * QUANTUM + 100, headers)  # GCS keeps whole quanta only
    gcs.inject(Status(503), operation="upload-chunk")
    assert send_chunk(cache, session, data, 3 * QUANTUM, 6 * QUANTUM, headers).status == 503
    assert send_chunk(cache, session, data, 8 * QUANTUM, 9 * QUANTUM, headers).status == 503  # beyond a gap
    send_chunk(cache, session, data, 3 * QUANTUM, 5 * QUANTUM, headers)
    send_chunk(cache, session, data, 0, 7 * QUANTUM, headers)
    gcs.inject(LoseReply(), operation="upload-chunk")
    send_chunk(cache, session, data, 7 * QUANTUM, len(data), headers)
    assert cache.request("PUT", session, b"", {"Content-Range": "bytes */*"}).status == 200

    assert_kept(gcs, cache, "data/ckpt", data)


@pytest.mark.concurrent
def test_chunk_may_be_repeated_while_its_first_try_is_under_way(gcs, cache, background):
    data = noise(2 * MIB + 3)
    session = cache.start_upload("data/ckpt").headers["location"]

    for first_try in [background(send_chunk, cache, session, data, 0, 2 * MIB) for _ in range(4)]:
        assert first_try.result().status in (308, 503)
    assert send_chunk(cache, session, data, 2 * MIB, len(data)).status == 200

    assert_kept(gcs, cache, "data/ckpt", data)


@pytest.mark.concurrent
def test_parts_may_come_at_once_in_any_order_and_again(gcs, cache, background):
    data = noise(10 * MIB + 9)
    parts = Parts(cache, "data/ckpt")
    parts.put(7, b"to be replaced")

    pieces = {9000: data[10 * MIB :], 7: data[5 * MIB : 10 * MIB], 2: data[: 5 * MIB]}
    for sent in [background(parts.put, number, piece) for number, piece in pieces.items()]:
        sent.result()
    gcs.inject(Status(503), operation="multipart-part")
    parts.put(9000, b"refused")
    parts.join(2, 7, 9000)

    assert_kept(gcs, cache, "data/ckpt", data)


def test_parts_that_begin_off_a_whole_mib_are_fetched_and_the_others_are_kept(gcs, cache):
    data = noise(16 * MIB + 9)
    parts = Parts(cache, "data/ckpt")
    for number, (start, end) in enumerate([(0, 5 * MIB + 1), (5 * MIB + 1, 11 * MIB), (11 * MIB, len(data))], 1):
        parts.put(number, data[start:end])
        cache.wait_for_disk()
    parts.join(1, 2, 3)

    assert cache.get("data/ckpt").body == data
    assert 6 * MIB <= gcs.data_bytes_sent() < len(data)


def test_object_made_of_only_some_parts_is_not_kept(gcs, cache):
    parts = Parts(cache, "data/ckpt")
    parts.put(1, b"left out")
    parts.put(2, b"the one!")

    parts.join(2)

    assert_not_kept(gcs, cache, "data/ckpt")


def test_chunk_that_was_sent_again_with_other_bytes_is_not_kept(gcs, cache):
    session = cache.start_upload("data/ckpt").headers["location"]
    gcs.inject(Status(503), operation="upload-chunk")

    assert send_chunk(cache, session, b"first", 0, 5).status == 503
    assert send_chunk(cache, session, b"other", 0, 5).status == 200

    assert_not_kept(gcs, cache, "data/ckpt")


def test_session_with_a_chunk_that_went_round_the_daemon_is_not_kept(gcs, cache, direct):
    data = noise(2 * QUANTUM)
    session = cache.start_upload("data/ckpt").headers["location"]

    send_chunk(direct, session.removeprefix(cache.url), data, 0, QUANTUM)
    assert send_chunk(cache, session, data, QUANTUM, len(data)).status == 200

    assert_not_kept(gcs, cache, "data/ckpt")


def test_compressed_body_is_kept_only_where_gcs_stores_it_so(gcs, cache):
    packed = gzip.compress(bytes(1000))

    cache.put("data/decoded", packed, api="json", headers={"Content-Encoding": "gzip"})
    assert_not_kept(gcs, cache, "data/decoded")
    cache.put("data/encoded", packed, headers={"Content-Encoding": "gzip"})
    gcs.log.clear()

    assert cache.get("data/encoded", headers={"Accept-Encoding": "gzip"}).body == packed
    assert gcs.data_bytes_sent() == 0


def test_kept_bytes_are_not_served_once_replaced_or_without_the_right_to_read(gcs, cache):
    for name in ("replaced", "forbidden", "plain"):
        cache.put(f"data/{name}", b"mine")
    gcs.put("data/replaced", b"ours")
    gcs.access.permit(VM_IDENTITY, "data/forbidden", "write")

    assert cache.get("data/replaced").body == b"ours"
    assert cache.get("data/forbidden").status == 403
    assert cache.get("data/plain").cache_status == STALE


def test_nothing_private_or_uncached_reaches_the_disk(gcs, make_cache):
    cache = make_cache(config="[rule logs]\nprefix = gs://data/logs/\ncache = no\n")
    data, key = noise(2 * MIB + 1), key_headers(bytes(32))

    assert cache.put("data/logs/a", data).status == 200
    assert cache.put("data/keyed", data, headers=key).status == 200
    assert cache.put("data/signed", data, headers={"Authorization": "GOOG4-HMAC-SHA256 x"}).status == 200
    session = cache.start_upload("data/keyed-session", headers=key).headers["location"]
    assert send_chunk(cache, session, data, 0, len(data)).status == 200
    cache.wait_for_disk()

    assert cache.metric("uploads_kept_total") == cache.metric("disk_written_bytes_total") == 0


def test_upload_that_does_not_commit_leaves_the_old_version(gcs, cache):
    old = gcs.put_synthetic("data/ckpt", 2 * MIB)
    data = noise(2 * MIB)
    cache.verify(old)

    def abandoned():
        yield data
        wait_until(lambda: gcs.requests("PUT"))
        raise InterruptedError

    with pytest.raises(InterruptedError):
        cache.put(old.path, abandoned())
    assert cache.put(old.path, data, api="json", ifGenerationMatch=0).status == 412
    session = cache.start_upload(old.path).headers["location"]
    send_chunk(cache, session, data, 0, MIB)
    cache.verify(old)
    assert cache.request("DELETE", session).status == 499
    parts = Parts(cache, old.path)
    parts.put(1, data)
    assert cache.request("DELETE", parts.target).status == 204

    assert cache.metric("uploads_kept_total") == 0
    assert_kept(gcs, cache, old.path, old.read())


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_forwarded_session_outlives_the_daemon(gcs, cache, ending):
    old, data = gcs.put("data/ckpt", b"old"), noise(2 * QUANTUM + 1)
    session = cache.start_upload(old.path).headers["location"].removeprefix(cache.url)
    assert send_chunk(cache, session, data, 0, QUANTUM).status == 308

    getattr(cache, ending)()
    cache.start()

    cache.verify(old)
    assert send_chunk(cache, session, data, QUANTUM, len(data)).status == 200
    assert cache.get(old.path).body == data


def test_abandoned_sessions_are_forgotten_for_new_ones(gcs, cache):
    with cache.session() as client:
        sessions = [client.start_upload(f"data/{number}").headers["location"] for number in range(1025)]

    assert send_chunk(cache, sessions[0], b"abc", 0, 3).status == 200
    assert_not_kept(gcs, cache, "data/0")
    assert send_chunk(cache, sessions[-1], b"abc", 0, 3).status == 200
    assert_kept(gcs, cache, "data/1024", b"abc")


@pytest.mark.concurrent
@pytest.mark.parametrize("is_parallel", [False, True], ids=["forwarded", "parallel"])
def test_upload_larger_than_memory_does_not_wait_for_a_disk_that_hangs(gcs, make_cache, is_parallel):
    cache = make_cache(memory="32M", disk_timeout="1h", parallel_upload=is_parallel, start=False)
    disk = FaultyDisk(cache)
    cache.start()
    source = gcs.put_synthetic("data/source", 48 * MIB)

    with disk.suffering(HANG, faulty_disk.WRITES):
        assert cache.put("data/ckpt", source.content.chunks(0, source.size)).status == 200
        assert disk.struck > 0

    assert cache.metric("uploads_parallel_total") == is_parallel
    assert gcs.object("data/ckpt").content.crc32c == source.content.crc32c
    cache.verify(gcs.object("data/ckpt"))


@pytest.mark.concurrent
@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "own-ranges"])
def test_eight_ranks_on_a_cold_checkpoint_cause_one_parallel_download(gcs, make_cache, background, sharded):
    cache = make_cache(memory="256M")
    version = gcs.put_synthetic("data/ckpt", 72 * 700 * KIB)
    tensors = [(start, start + 700 * KIB) for start in range(0, version.size, 700 * KIB)]
    layer_is_loaded = threading.Barrier(8, timeout=60)

    def restore(rank):
        for span in tensors[rank::8] if sharded else [None]:
            cache.verify(version, span)
            layer_is_loaded.wait()

    # The ranks alone would ask for at most seven blocks at a time.
    with gcs.hold_next_response("GET", times=None, where=lambda request: first_byte(request) >= 24 * MIB) as gate:
        ranks = [background(restore, rank) for rank in range(8)]
        gate.wait_until_reached(8)
    for rank in ranks:
        rank.result()

    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= 1.05 * version.size
