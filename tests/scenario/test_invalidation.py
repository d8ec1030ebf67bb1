"""Every call that changes an object is seen at once, whatever its outcome. Nothing here would expire by itself."""

import contextlib
import gzip
import json

import pytest

from tests.origin import LoseReply, Status
from tests.support import HIT, Client
from tests.support.compare import essence, same
from tests.support.writes import WRITES, Call, Job, batch

NAME = "dir/a b+c&é"
CREATING = ("upload", "copy", "rewrite", "compose", "move_onto_it", "restore")


@pytest.fixture
def cache(make_cache):
    return make_cache(metadata_ttl="forever", negative_ttl="1h", list_ttl="1h")


def is_write(request):
    return request.method not in ("GET", "HEAD")


def prepare(gcs, cache, kind, exists=True):
    """Gives the call a bucket of its own, so that no other call's invalidation can stand in for its own."""
    bucket = kind.replace("_", "-")
    gcs.create_bucket(bucket, soft_delete=True, hierarchical=True)
    gcs.put(f"{bucket}/other", b"other")
    gcs.put(f"{bucket}/{NAME}", b"restorable")
    if exists:
        gcs.put(f"{bucket}/{NAME}", b"old")
    else:
        gcs.delete(f"{bucket}/{NAME}")
    return bucket, WRITES[kind](Job(cache, bucket, NAME, "other", b"new"))


def views(bucket):
    path = f"{bucket}/{NAME}"
    return {
        "read": lambda client: client.get(path),
        "stat": lambda client: client.stat(path),
        "list": lambda client: client.list(bucket, prefix="dir/"),
        "list-parent": lambda client: client.list(bucket),
    }


@contextlib.contextmanager
def expecting_a_change(cache, direct, bucket):
    before = {name: essence(view(direct), direct) for name, view in views(bucket).items()}
    yield
    for name, view in views(bucket).items():
        assert essence(same(cache, direct, view), cache) != before[name], f"{bucket} changed nothing"


def warm(cache, bucket):
    for view in views(bucket).values():
        view(cache)
        assert view(cache).cache_status == HIT


@pytest.mark.parametrize("fault", [None, Status(503, applied=True), LoseReply()], ids=["success", "503", "lost"])
def test_every_call_is_seen_whatever_its_outcome(gcs, cache, direct, fault):
    for kind in WRITES:
        bucket, call = prepare(gcs, cache, kind)
        warm(cache, bucket)
        if fault:
            gcs.inject(fault, where=is_write)

        with expecting_a_change(cache, direct, bucket):
            reply = call.send(cache)
            assert fault or reply.status < 300, kind


def test_every_creation_ends_a_remembered_absence(gcs, cache, direct):
    for kind in WRITES:
        if any(word in kind for word in CREATING) and kind != "compose_that_deletes_it":
            bucket, call = prepare(gcs, cache, kind, exists=False)
            warm(cache, bucket)

            with expecting_a_change(cache, direct, bucket):
                assert call.send(cache).status < 300, kind


@pytest.mark.concurrent
def test_answers_that_a_call_overtook_are_not_kept(gcs, cache, direct, background):
    for kind in WRITES:
        bucket, call = prepare(gcs, cache, kind)

        with expecting_a_change(cache, direct, bucket):
            early = []
            with contextlib.ExitStack() as gates:
                for operation in ("read", "stat", "list"):
                    gate = gates.enter_context(gcs.hold_next_response(path=f"{bucket}*", operation=operation))
                    early.append(background(views(bucket)[operation], cache))
                    gate.wait_until_reached()
                assert call.send(cache).status < 300, kind
            assert all(reply.result().status in (200, 404) for reply in early)


@pytest.mark.concurrent
def test_answers_given_while_a_call_is_on_its_way_are_not_kept(gcs, cache, direct, background):
    for kind in WRITES:
        bucket, call = prepare(gcs, cache, kind)

        with expecting_a_change(cache, direct, bucket):
            with gcs.hold_next_request(where=is_write) as gate:
                write = background(call.send, cache)
                gate.wait_until_reached()
                for view in views(bucket).values():
                    same(cache, direct, view)
            assert write.result().status < 300, kind


def test_failed_precondition_shows_that_the_cached_version_is_old(gcs, cache):
    old = gcs.put("data/lock", b"old")
    cache.verify(old)
    new = gcs.put("data/lock", b"new")

    assert cache.put("data/lock", b"mine", api="json", ifGenerationMatch=old.generation).status == 412

    cache.verify(new)


def test_copy_changes_its_destination_bucket_and_not_its_source(gcs, cache):
    source = gcs.put("data/a", b"new")
    cache.verify(source)
    cache.verify(gcs.put("backup/a", b"old"))

    assert cache.send_json("POST", "/b/data/o/a/rewriteTo/b/backup/o/a", {}).status == 200

    assert cache.get("backup/a").body == b"new"
    assert cache.verify(source) == HIT


def test_renamed_folder_appears_under_its_new_name_and_spares_its_neighbours(gcs, cache, direct):
    gcs.create_bucket("data", hierarchical=True)
    gcs.put("data/step-1.tmp/model", b"weights")
    neighbour = gcs.put("data/step-10/model", b"later")
    cache.verify(neighbour)
    assert cache.get("data/step-1/model").status == 404
    cache.list("data", delimiter="/")

    assert cache.request("POST", "/storage/v1/b/data/folders/step-1.tmp%2F/renameTo/folders/step-1%2F").status == 200

    assert cache.get("data/step-1/model").body == b"weights"
    same(cache, direct, Client.list, "data", delimiter="/")
    assert cache.verify(neighbour) == HIT


def test_new_and_deleted_folders_show_in_listings(gcs, cache):
    gcs.create_bucket("data", hierarchical=True)

    def folders():
        return cache.list("data", delimiter="/", includeFoldersAsPrefixes="true").json().get("prefixes")

    assert folders() is None
    cache.send_json("POST", "/storage/v1/b/data/folders", {"name": "empty/"})
    assert folders() == ["empty/"]
    cache.request("DELETE", "/storage/v1/b/data/folders/empty%2F")
    assert folders() is None


def test_deleted_bucket_takes_its_cached_objects_along(gcs, cache):
    cache.verify(gcs.put("data/a", b"abc"))
    gcs.delete("data/a")

    assert cache.request("DELETE", "/storage/v1/b/data").status == 204

    assert cache.get("data/a").status == 404


def test_write_whose_name_cannot_be_read_is_seen_too(gcs, cache):
    cache.verify(gcs.put("data/a", b"old"))
    description = gzip.compress(json.dumps({"name": "a"}).encode())
    opened = cache.request(
        "POST", "/upload/storage/v1/b/data/o?uploadType=resumable", description, {"Content-Encoding": "gzip"}
    )
    assert cache.get("data/a").body == b"old"

    assert cache.request("PUT", opened.headers["location"], b"new").status == 200

    assert cache.get("data/a").body == b"new"


def test_session_opened_elsewhere_is_seen_when_it_ends_here(gcs, cache, direct):
    cache.verify(gcs.put("data/a", b"old"))
    opened = direct.send_json("POST", "/upload/storage/v1/b/data/o?uploadType=resumable", {"name": "a"})

    assert cache.request("PUT", opened.headers["location"].removeprefix(gcs.url), b"new").status == 200

    assert cache.get("data/a").body == b"new"


def test_batch_reaches_gcs_with_paths_and_comes_back_with_our_links(gcs, cache):
    gcs.put("data/a", b"abc")

    reply = batch(cache, Call("GET", "/storage/v1/b/data/o/a")).send(cache)

    assert b"\nGET /storage/v1/b/data/o/a HTTP/1.1\n" in gcs.requests(operation="batch")[0].body
    assert f"{cache.url}/download/storage/v1/b/data/o/a?".encode() in reply.body
    assert gcs.url.encode() not in reply.body


def test_batch_that_cannot_be_read_is_refused_and_not_forwarded(gcs, cache):
    gcs.put("data/a", b"abc")
    call = batch(cache, Call("DELETE", "/storage/v1/b/data/o/a"))
    call.body = call.body.removesuffix(b"--\n")

    reply = call.send(cache)

    assert reply.status == 400
    assert "batch" in reply.json()["error"]["message"]
    assert gcs.requests() == []


def gzipped(call):
    """As the Java SDK sends its bodies."""
    return Call(call.method, call.target, gzip.compress(call.body), call.headers | {"Content-Encoding": "gzip"})


@pytest.mark.parametrize("write", ["multipart_upload", "compose", "compose_that_deletes_it", "resumable"])
@pytest.mark.parametrize("ttl", ["60s", "forever"])
def test_gzipped_write_ends_trust_only_in_its_own_names(gcs, make_cache, write, ttl):
    cache = make_cache(metadata_ttl=ttl)
    written, _, bystander = versions = [gcs.put(f"data/{name}", name.encode()) for name in ("a", "b", "c")]
    for version in versions:
        cache.verify(version)

    if write == "resumable":
        opening = Call("POST", "/upload/storage/v1/b/data/o?uploadType=resumable", b'{"name": "a"}')
        call = Call("PUT", gzipped(opening).send(cache).headers["location"], b"new")
    else:
        call = gzipped(WRITES[write](Job(cache, "data", "a", "b", bytes(20_000_000))))
    assert call.send(cache).status == 200

    assert cache.head("data/a").headers.get("x-goog-generation") != str(written.generation)
    assert cache.verify(bystander) == HIT


def test_gzipped_resource_that_is_too_large_to_inflate_is_seen_too(gcs, cache):
    cache.verify(gcs.put("data/a", b"old"))
    call = WRITES["multipart_upload"](Job(cache, "data", "a", "b", b"new"))
    call.body = call.body.replace(b"{", b"{" + b" " * 1_000_000)

    assert gzipped(call).send(cache).status == 200

    assert cache.get("data/a").body == b"new"
