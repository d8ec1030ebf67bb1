"""Stale answers that users of other caches have met, with the default settings."""

import pytest

from tests.support import APIS, GIB, KIB, MIB, wait_until


def test_latest_checkpoint_changes_at_once_through_the_daemon_and_soon_behind_it(gcs, cache):
    cache.verify(gcs.put("data/ckpt/latest", b"step-4"))

    assert cache.put("data/ckpt/latest", b"step-5").status == 200
    assert cache.get("data/ckpt/latest").body == b"step-5"

    # Well within the TTL of a minute, since a name that has changed is trusted for a second at most.
    gcs.put("data/ckpt/latest", b"step-6")
    wait_until(lambda: cache.get("data/ckpt/latest").body == b"step-6", "the new step is read")


def test_listing_does_not_vouch_for_an_overwrite_of_the_same_size_and_time(gcs, cache):
    created = gcs.put("data/counter", b"00000000").created

    for number in range(20):
        version = gcs.put("data/counter", b"%08d" % number, created=created)
        cache.expire()
        assert cache.list("data").json()["items"][0]["generation"] == str(version.generation)
        cache.verify(version)


CREATIONS = {
    "upload": lambda gcs, cache: cache.put("data/done", b"yes", api="json"),
    "compose": lambda gcs, cache: cache.send_json(
        "POST", "/storage/v1/b/data/o/done/compose", {"sourceObjects": [{"name": "source"}]}
    ),
    "rewrite": lambda gcs, cache: cache.send_json("POST", "/storage/v1/b/data/o/source/rewriteTo/b/data/o/done", {}),
    "elsewhere": lambda gcs, cache: gcs.put("data/done", b"yes"),
}


@pytest.mark.parametrize("creation", CREATIONS)
def test_not_found_does_not_hide_a_new_object(gcs, make_cache, creation):
    # Even one that is remembered on purpose, if the object is made through the daemon.
    cache = make_cache(negative_ttl=None if creation == "elsewhere" else "1h")
    gcs.put("data/source", b"yes")
    assert (cache.get("data/done").status, cache.stat("data/done").status) == (404, 404)

    CREATIONS[creation](gcs, cache)

    assert (cache.stat("data/done").status, cache.get("data/done").body) == (200, b"yes")


@pytest.mark.parametrize("api", APIS)
def test_empty_object_is_whole_whatever_was_asked_of_it_first(gcs, cache, direct, api):
    for letter, span in zip("abcd", (None, "bytes=0-", "bytes=-3", "bytes=5-9"), strict=True):
        path = gcs.put(f"data/{letter}", b"").path

        for _ in ("cold", "warm"):
            assert cache.get(path, span, api=api).status == direct.get(path, span, api=api).status, span
            reply = cache.get(path, api=api)
            assert (reply.status, reply.body) == (200, b"")
    assert cache.metric("upstream_retries_total") == 0


def test_scattered_small_reads_of_a_huge_object_fetch_a_block_each(gcs, cache):
    version = gcs.put_synthetic("data/table", 10 * GIB)
    offsets = [number * 37 % 100 * 100 * MIB + 8 * KIB for number in range(100)]

    for offset in offsets:
        cache.verify(version, (offset, offset + 4 * KIB))

    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= len(offsets) * MIB


@pytest.mark.parametrize("host", ["localhost", "localhost:1234"])
def test_upload_session_names_the_host_that_was_called_and_its_commit_is_seen(gcs, cache, host):
    cache.verify(gcs.put("data/model", b"old"))
    data = bytes(256 * KIB) + b"end"

    location = cache.start_upload("data/model", headers={"Host": host}).headers["location"]
    assert location.startswith(f"http://{host}/upload/")
    session = location.removeprefix(f"http://{host}")
    first = cache.request("PUT", session, data[:-3], {"Content-Range": f"bytes 0-{256 * KIB - 1}/*"})
    assert (first.status, first.headers["range"]) == (308, f"bytes=0-{256 * KIB - 1}")
    assert cache.get("data/model").body == b"old"
    last = cache.request("PUT", session, b"end", {"Content-Range": f"bytes {256 * KIB}-{len(data) - 1}/{len(data)}"})

    assert last.status == 200
    assert cache.get("data/model").body == data
