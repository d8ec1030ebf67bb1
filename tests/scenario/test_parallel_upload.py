"""Under parallel-upload one stream goes up as parts, and comes out as the object that the client asked for."""

import base64
import hashlib
import random

import pytest

from tests.origin import VM_IDENTITY, key_headers
from tests.support import GIB, KIB, MIB, sampling, wait_until
from tests.support.parallel import CONFIG, PART, Session, multipart_body, wait_until_nothing_is_staged

PATH = "data/ckpt/model"
DATA = random.Random(1).randbytes(3 * PART + MIB + 7)
MULTIPART = "/upload/storage/v1/b/data/o?uploadType=multipart"
RESOURCE = {"cacheControl": "no-store", "contentLanguage": "en", "metadata": {"Step": "5", "note": "é <&>"}}
XML_HEADERS = {"Content-Type": "model/weights", "Cache-Control": "no-store", "x-goog-meta-Step": "5"}


@pytest.fixture
def cache(make_cache):
    return make_cache(config=CONFIG, memory="256M")


def in_pieces(data):
    return (data[offset : offset + 100_000] for offset in range(0, len(data), 100_000))


def multipart(client, name, frame=bytes, **resource):
    body, headers = multipart_body({"name": name} | RESOURCE | resource, DATA)
    return client.request("POST", MULTIPART, frame(body), headers)


def in_chunks(client, name, headers=None):
    session = Session(client, f"data/{name}", {"X-Upload-Content-Type": "model/weights"} | (headers or {}), **RESOURCE)
    for start in range(0, 12 * MIB, 4 * MIB):
        reply = session.chunk(DATA, start, start + 4 * MIB)
        assert (reply.status, reply.headers["range"]) == (308, f"bytes=0-{start + 4 * MIB - 1}")
    return session.chunk(DATA, 12 * MIB)


UPLOADS = {
    "media": lambda client, name: client.put(f"data/{name}", DATA, api="json", headers={"Content-Type": "a/b"}),
    "media, chunked": lambda client, name: client.put(f"data/{name}", in_pieces(DATA), api="json"),
    "multipart": multipart,
    "multipart, chunked": lambda client, name: multipart(client, name, in_pieces, contentType="a/b"),
    "xml": lambda client, name: client.put(f"data/{name}", DATA, headers=XML_HEADERS),
    "resumable": in_chunks,
    "resumable, of known length": lambda client, name: in_chunks(
        client, name, {"X-Upload-Content-Length": str(len(DATA))}
    ),
    "resumable, in one stream": lambda client, name: Session(client, f"data/{name}").send("0-*/*", in_pieces(DATA)),
}


@pytest.mark.concurrent
@pytest.mark.parametrize("kind", UPLOADS)
def test_result_is_that_of_a_direct_upload_but_for_the_md5(gcs, cache, direct, kind):
    cache.verify(gcs.put(PATH, b"old"))
    expected = UPLOADS[kind](direct, "ckpt/direct")
    gcs.log.clear()

    reply = UPLOADS[kind](cache, "ckpt/model")

    version, twin = gcs.object(PATH), gcs.object("data/ckpt/direct")
    assert reply.status == 200
    assert version.read(0, version.size) == DATA
    assert version.properties == twin.properties
    assert len(gcs.requests(operation="multipart-part")) == 4
    if kind == "xml":
        assert reply.headers["x-goog-generation"] == str(version.generation)
        assert reply.headers["x-goog-hash"] == expected.headers.get_all("x-goog-hash")[0]
        assert reply.headers["etag"] == direct.head(PATH).headers["etag"]
    else:
        assert set(reply.json()) ^ set(expected.json()) == {"md5Hash", "componentCount"}
        assert reply.json() == cache.stat(PATH).json()
    assert cache.get(PATH).body == DATA
    wait_until_nothing_is_staged(gcs, cache)


@pytest.mark.parametrize("kind", ["media", "multipart", "xml", "resumable"])
def test_restore_fetches_no_data(gcs, cache, kind):
    assert UPLOADS[kind](cache, "ckpt/model").status == 200
    cache.wait_for_disk()

    assert cache.get(PATH).body == DATA
    assert gcs.data_bytes_sent() == 0


@pytest.mark.parametrize("name", ["ckpt/model", "forwarded"])
@pytest.mark.parametrize("padding", [41_000, 256 * KIB - 200, 256 * KIB])
def test_multipart_upload_may_have_a_large_resource(gcs, cache, name, padding):
    body, headers = multipart_body({"name": name}, DATA)

    assert cache.request("POST", MULTIPART, body.replace(b"{", b"{" + b" " * padding, 1), headers).status == 200

    cache.wait_for_disk()
    assert cache.get(f"data/{name}").body == DATA
    assert (gcs.data_bytes_sent() == 0) == (padding < 256 * KIB)


@pytest.mark.concurrent
def test_parts_of_small_chunks_are_in_flight_together_and_success_awaits_the_commit(gcs, cache, background):
    with gcs.hold_next_request(operation="compose") as commit:
        with gcs.hold_next_response(operation="multipart-part", times=None) as parts:
            upload = background(in_chunks, cache, "ckpt/model")
            parts.wait_until_reached(4)
        commit.wait_until_reached()
        assert cache.get(PATH).status == 404
        assert not upload.done()

    assert upload.result().status == 200
    assert cache.get(PATH).body == DATA


@pytest.mark.concurrent
def test_more_uploads_than_memory_has_room_for_all_succeed(gcs, make_cache, background):
    cache = make_cache(config=CONFIG, memory="64M")

    uploads = [background(in_chunks, cache, f"ckpt/rank-{rank}") for rank in range(5)]

    assert [upload.result().status for upload in uploads] == [200] * 5
    assert all(gcs.object(f"data/ckpt/rank-{rank}").read(0, len(DATA)) == DATA for rank in range(5))
    assert cache.metric("uploads_parallel_total") >= 1


@pytest.mark.parametrize("size", [0, 3, PART])
def test_session_of_unknown_length_may_end_anywhere_with_an_empty_request(gcs, cache, size):
    session = Session(cache, PATH, query={"fields": "name,size"})
    if size:
        assert session.chunk(DATA, 0, size).status == 308

    assert session.send(f"*/{size}").json() == {"name": "ckpt/model", "size": str(size)}

    assert session.send("*/*").json()["size"] == str(size)
    assert cache.get(PATH).body == DATA[:size]
    assert len(gcs.requests(operation="compose")) == (1 if size else 0)


SMALL_SESSIONS = {
    "one chunk": lambda session, data: session.chunk(data, 0),
    "asked first": lambda session, data: session.received() == 0 and session.chunk(data, 0),
    "open-ended": lambda session, data: session.send("0-*/*", data),
    "open-ended, chunked": lambda session, data: session.send("0-*/*", in_pieces(data)),
}


@pytest.mark.parametrize(("kind", "size"), [*((kind, 100) for kind in SMALL_SESSIONS), ("one chunk", 15 * MIB)])
def test_small_session_of_unstated_length_costs_what_it_does_directly(gcs, cache, direct, kind, size):
    expected = SMALL_SESSIONS[kind](Session(direct, "data/ckpt/direct"), DATA[:size])
    calls = [request.operation for request in gcs.requests()]
    gcs.log.clear()

    reply = SMALL_SESSIONS[kind](Session(cache, PATH), DATA[:size])

    assert reply.json()["md5Hash"] == expected.json()["md5Hash"]
    assert [request.operation for request in gcs.requests()] == calls
    cache.wait_for_disk()
    assert cache.get(PATH).body == DATA[:size]
    assert gcs.data_bytes_sent() == 0


def test_session_is_parallel_under_the_token_that_opened_it_though_nothing_is_cached(gcs, make_cache):
    cache = make_cache(config=CONFIG + "cache = no\n", memory="256M")
    token = gcs.access.issue_token("trainer@example.com")

    assert in_chunks(cache, "ckpt/model", {"Authorization": f"Bearer {token}"}).status == 200

    assert [request.identity for request in gcs.requests(operation="compose")] == ["trainer@example.com"]
    assert gcs.object(PATH).read() == DATA


def test_chunks_may_repeat_and_overlap_but_not_leave_a_gap(gcs, cache):
    session = Session(cache, PATH)
    assert session.received() == 0
    reply = session.chunk(DATA, 0, 6 * MIB, {"X-GUploader-No-308": "yes"})
    assert (reply.status, reply.headers["x-http-status-code-override"]) == (200, "308")

    assert session.chunk(DATA, 0, MIB).headers["range"] == f"bytes=0-{6 * MIB - 1}"
    assert session.chunk(DATA, 7 * MIB).status == 503
    assert session.send(f"{6 * MIB}-{7 * MIB}/*", b"short").status == 400
    assert session.send("*/5").status == 400
    assert session.send("nonsense").status == 400
    assert session.received() == 6 * MIB

    assert session.chunk(DATA, 4 * MIB).status == 200
    assert cache.get(PATH).body == DATA


MD5 = base64.b64encode(hashlib.md5(DATA).digest()).decode()
UNSUITED = {
    "another prefix": lambda cache: multipart(cache, "other/model"),
    "small": lambda cache: cache.put(PATH, DATA[: 15 * MIB]),
    "small, chunked": lambda cache: cache.put(PATH, in_pieces(DATA[: 500 * KIB]), api="json"),
    "MD5 in the resource": lambda cache: multipart(cache, "ckpt/model", md5Hash=MD5),
    "MD5 in a header": lambda cache: cache.put(PATH, DATA, headers={"Content-MD5": MD5}),
    "MD5 at a session's start": lambda cache: Session(cache, PATH, md5Hash=MD5).chunk(DATA, 0),
    "by gcloud": lambda cache: Session(cache, PATH, {"User-Agent": "google-cloud-sdk gcloud/588.0.0"}).chunk(DATA, 0),
    "own key": lambda cache: cache.put(PATH, DATA, headers=key_headers(bytes(32))),
    "storage class": lambda cache: multipart(cache, "ckpt/model", storageClass="COLDLINE"),
    "signed": lambda cache: cache.put(PATH, DATA, **{"X-Goog-Signature": "00"}),
    "negative condition": lambda cache: cache.put(PATH, DATA, api="json", ifGenerationNotMatch=1),
}


@pytest.mark.parametrize("kind", UNSUITED)
def test_upload_that_would_come_out_differently_is_forwarded(gcs, cache, kind):
    assert UNSUITED[kind](cache).status == 200

    assert {request.operation for request in gcs.requests()} <= {"upload", "upload-start", "upload-chunk"}
    (path,) = gcs.paths("data")
    assert gcs.object(path).content.md5


def test_upload_to_a_zonal_bucket_is_forwarded(gcs, cache):
    gcs.create_bucket("data", rapid=True)

    assert cache.put(PATH, in_pieces(DATA)).status == 200

    assert cache.get(PATH).body == DATA
    assert len(gcs.requests(operation="upload")) == 1


@pytest.mark.parametrize("kind", ["multipart", "resumable"])
def test_upload_that_may_not_be_staged_is_forwarded(gcs, cache, kind):
    gcs.access.permit(VM_IDENTITY, "data/.gcscache", "read")

    assert UPLOADS[kind](cache, "ckpt/model").status == 200

    assert cache.get(PATH).body == DATA
    assert "uploading gs://data/ckpt/model in one stream" in cache.log


def test_upload_is_forwarded_if_its_parts_could_not_be_remembered(gcs, make_cache, tmp_path):
    (tmp_path / "file").touch()
    cache = make_cache(config=CONFIG, state_dir=tmp_path / "file" / "state")

    assert "md5Hash" in in_chunks(cache, "ckpt/model").json()

    assert "state-dir" in cache.log
    wait_until_nothing_is_staged(gcs, cache)


def test_clients_token_and_project_go_with_every_request(gcs, cache):
    gcs.create_bucket("data", requester_pays=True)
    token = gcs.access.issue_token("trainer@example.com")

    reply = cache.put(PATH, DATA, api="json", headers={"Authorization": f"Bearer {token}"}, userProject="payer")

    assert reply.status == 200
    wait_until_nothing_is_staged(gcs, cache)
    assert {(r.identity, r.headers["x-goog-user-project"]) for r in gcs.requests()} == {
        ("trainer@example.com", "payer")
    }


@pytest.mark.parametrize("setting", [{"read_only": True}, {"allow_bucket": "other"}], ids=str)
def test_limits_on_the_identity_hold(gcs, make_cache, setting):
    cache = make_cache(config=CONFIG, **setting)

    assert cache.put(PATH, DATA).status == 403
    assert Session(cache, PATH).opening.status == 403
    assert gcs.requests() == []


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "size", [300 * MIB, pytest.param(20 * GIB, marks=[pytest.mark.slow, pytest.mark.timeout(1800)])]
)
def test_upload_far_larger_than_memory_stays_within_it(make_origin, make_cache, size):
    gcs = make_origin(keep_uploads=False, keep_log=False)
    cache = make_cache(gcs, config=CONFIG, memory="128M")
    source = gcs.put_synthetic("data/source", size)
    pieces = (source.read(offset, offset + MIB) for offset in range(0, size, MIB))

    with sampling(cache.memory_usage) as memory:
        reply = cache.put(PATH, pieces, api="json")

    assert (reply.json()["size"], reply.json()["crc32c"]) == (str(size), cache.stat(source.path).json()["crc32c"])
    assert cache.metric("upload_parts_total") == size // PART
    print(f"at most {max(memory) / MIB:.0f} MiB")
    assert max(memory) <= 128 * MIB


@pytest.mark.slow
def test_finished_sessions_leave_room_for_more(gcs, cache):
    with cache.session() as client:
        for number in range(1024):
            assert Session(client, f"data/ckpt/{number}").in_parts(b"xy").chunk(b"xy", 0).status == 200
    before = cache.metric("uploads_parallel_total")

    wait_until(lambda: cache.put(PATH, DATA).status == 200 and cache.metric("uploads_parallel_total") > before)

    assert gcs.object(PATH).read() == DATA
