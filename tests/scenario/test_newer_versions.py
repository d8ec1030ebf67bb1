"""Whatever tells a client of a newer version also ends the daemon's trust in the older."""

import pytest

from tests.support import HIT, MIB, target

PATH = "data/tables/part 0&1.parquet"
SIGNED = {"X-Goog-Signature": "0f"}


def in_a_batch(cache, call_target):
    call = f"GET {call_target} HTTP/1.1\r\n\r\n"
    body = f"--b\r\nContent-Type: application/http\r\nContent-ID: <1>\r\n\r\n{call}\r\n--b--\r\n"
    return cache.request("POST", "/batch/storage/v1", body.encode(), {"Content-Type": "multipart/mixed; boundary=b"})


# None of these replies is one that the cache can keep.
WAYS_TO_LEARN = {
    "XML listing": lambda cache: cache.request("GET", "/data?list-type=2&prefix=tables/"),
    "encoded XML listing": lambda cache: cache.request("GET", "/data/?encoding-type=url"),
    "listing of sizes": lambda cache: cache.list("data", fields="items(name,size)"),
    "listing of versions": lambda cache: cache.list("data", versions="true"),
    "signed listing": lambda cache: cache.list("data", **SIGNED),
    "signed stat of the size": lambda cache: cache.stat(PATH, fields="size", **SIGNED),
    "signed HEAD": lambda cache: cache.head(PATH, **SIGNED),
    "signed JSON read": lambda cache: cache.get(PATH, (0, 10), api="json", **SIGNED),
    "stat in a batch": lambda cache: in_a_batch(cache, target(PATH, "metadata")),
    "trimmed listing in a batch": lambda cache: in_a_batch(cache, "/storage/v1/b/data/o?fields=items(name,size)"),
}


@pytest.mark.parametrize("ttl", ["60s", "forever"])
@pytest.mark.parametrize("way", WAYS_TO_LEARN)
def test_read_after_learning_of_an_overwrite_gets_the_new_bytes(gcs, make_cache, way, ttl):
    cache = make_cache(metadata_ttl=ttl)
    old = gcs.put_synthetic(PATH, 3 * MIB)
    cache.verify(old)
    assert WAYS_TO_LEARN[way](cache).status in (200, 206)
    assert cache.verify(old) == HIT  # news of the same version costs nothing

    new = gcs.put_synthetic(PATH, 2 * MIB)
    assert WAYS_TO_LEARN[way](cache).status in (200, 206)

    cache.verify(new, (0, new.size))


@pytest.mark.concurrent
@pytest.mark.parametrize("listing", ["/data?prefix=", "/storage/v1/b/data/o"])
@pytest.mark.parametrize("is_overwritten", [True, False])
def test_news_during_a_first_lookup_counts_too(gcs, cache, background, listing, is_overwritten):
    version = gcs.put_synthetic(PATH, 3 * MIB)
    with gcs.hold_next_response("GET", PATH) as gate:
        early = background(cache.verify, version)
        gate.wait_until_reached()
        if is_overwritten:
            version = gcs.put_synthetic(PATH, 2 * MIB)
        assert cache.request("GET", listing).status == 200
    early.result()

    assert (cache.verify(version, (0, version.size)) == HIT) != is_overwritten


def test_listing_of_times_cannot_be_compared_and_so_ends_the_trust(gcs, cache):
    cache.verify(gcs.put(PATH, b"old"))
    new = gcs.put(PATH, b"new")

    assert cache.list("data", fields="items(name,updated)").status == 200

    cache.verify(new)


def test_forwarded_not_found_ends_the_trust(gcs, cache):
    cache.verify(gcs.put(PATH, b"old"))
    gcs.delete(PATH)

    assert cache.get(PATH, **SIGNED).status == 404

    assert cache.get(PATH).status == 404


@pytest.mark.parametrize("listing", ["/data?prefix=", "/storage/v1/b/data/o?X-Goog-Signature=0f"])
def test_last_item_of_a_listing_too_long_to_hold_counts_too(gcs, make_cache, listing):
    cache = make_cache(memory="16M")
    for number in range(999):
        gcs.put(f"data/a/{number:0900}", b"")
    cache.verify(gcs.put(PATH, b"old"))
    new = gcs.put(PATH, b"new")

    assert str(new.generation).encode() in cache.request("GET", listing).body

    cache.verify(new)


PUBLIC = {"cacheControl": "public, max-age=3600"}


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_edge_cache_confirms_no_old_version(gcs, cache, direct, size):
    gcs.backend.edge_cache = {}
    old = gcs.put_synthetic("data/public", size, **PUBLIC)
    cache.verify(old)
    cache.expire()
    cache.verify(old)

    new = gcs.put_synthetic(old.path, size - 1, **PUBLIC)
    cache.expire()
    direct.verify(old)  # from the edge
    cache.verify(new)

    assert cache.put(old.path, b"through the daemon").status == 200
    assert cache.get(old.path).body == b"through the daemon"

    gcs.delete(old.path)
    cache.expire()
    assert cache.get(old.path).status == 404


def test_public_object_that_no_edge_cache_has_costs_one_request(gcs, cache):
    gcs.backend.edge_cache = {}

    cache.verify(gcs.put("data/public", b"cats", **PUBLIC))

    assert len(gcs.requests()) == 1
