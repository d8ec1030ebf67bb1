"""Stats and gcsfs's directory probe: cached where that is safe, and asked of GCS where it is not."""

import socket

import pytest

from tests.support import HIT, MIB


def probe(cache, name):
    """What gcsfs asks, beside a stat, to learn whether a name is also a directory."""
    reply = cache.list("data", delimiter="/", prefix=f"{name}/", maxResults=1)
    assert reply.status == 200, reply
    return [item["name"] for item in reply.json().get("items", [])]


def test_stat_of_a_small_cached_object_is_remembered(gcs, cache):
    version = gcs.put("data/sample", b"x", metadata={"label": "cat"})
    first = cache.stat(version.path)
    cache.verify(version)
    gcs.log.clear()

    assert cache.stat(version.path).json() == first.json()
    assert cache.stat(version.path, fields="size").json() == {"size": "1"}
    assert not gcs.requests()


@pytest.mark.parametrize(
    ("size", "span", "ttl"),
    [(100, None, "60s"), (40 * MIB, (0, 100), "60s"), (40 * MIB, (0, 40 * MIB), "60s"), (100, (0, 100), "4s")],
    ids=["not-read", "partly-read", "large", "little-trust-left"],
)
def test_any_other_stat_is_current_and_so_is_the_read_after_it(gcs, make_cache, size, span, ttl):
    cache = make_cache(metadata_ttl=ttl)
    old = gcs.put_synthetic("data/model", size)
    assert cache.stat(old.path).status == 200
    if span:
        cache.verify(old, span)
    new = gcs.put_synthetic("data/model", size + 1)

    assert cache.stat(new.path).json()["size"] == str(new.size)
    cache.verify(new, (0, 100))


def test_stat_that_finds_a_deletion_ends_the_trust_of_reads(gcs, cache):
    version = gcs.put_synthetic("data/model", 40 * MIB)
    cache.verify(version, (0, 100))
    gcs.delete(version.path)

    assert cache.stat(version.path).status == 404
    assert cache.get(version.path, (0, 100)).status == 404


@pytest.mark.concurrent
@pytest.mark.parametrize("change", ["overwritten", "deleted", "created"])
def test_read_after_a_slow_stat_is_no_older_than_the_stat(gcs, make_cache, background, change):
    cache = make_cache(negative_ttl="60s")
    path = "data/model"
    if change != "created":
        gcs.put(path, b"old")

    # The stat is asked first and answered last, so the read that overtakes it has the older news.
    with gcs.hold_next_request(operation="stat") as gate:
        stat = background(cache.stat, path)
        gate.wait_until_reached()
        assert cache.get(path).status == (404 if change == "created" else 200)
        if change == "deleted":
            gcs.delete(path)
        else:
            gcs.put(path, b"new and longer")

    if change == "deleted":
        assert (stat.result().status, cache.get(path).status) == (404, 404)
    else:
        assert (stat.result().json()["size"], cache.get(path).body) == ("14", b"new and longer")


@pytest.mark.concurrent
def test_slow_answer_to_a_read_does_not_undo_a_stat(gcs, cache, background):
    old = gcs.put("data/model", b"old")

    with gcs.hold_next_request(operation="stat") as stat_gate:
        stat = background(cache.stat, old.path)
        stat_gate.wait_until_reached()
        with gcs.hold_next_response(operation="read") as read_gate:
            read = background(cache.get, old.path)
            read_gate.wait_until_reached()
            new = gcs.put(old.path, b"new and longer")
            stat_gate.open()
            assert stat.result().json()["size"] == str(new.size)

    assert read.result().status == 200
    cache.verify(new)


@pytest.mark.concurrent
def test_read_after_a_slow_listing_is_no_older_than_the_listing(gcs, cache, background):
    old = gcs.put("data/model", b"old")

    with gcs.hold_next_request(operation="list") as gate:
        listing = background(cache.list, "data")
        gate.wait_until_reached()
        cache.verify(old)
        new = gcs.put(old.path, b"new and longer")

    assert listing.result().json()["items"][0]["size"] == str(new.size)
    cache.verify(new)


@pytest.mark.concurrent
def test_probes_share_their_requests(gcs, cache, background):
    with gcs.hold_next_response(operation="list"):
        probes = [background(probe, cache, "sample") for _ in range(8)]
        cache.wait_for_metric("reads_coalesced_total", 7)

    assert [future.result() for future in probes] == [[]] * 8
    assert len(gcs.requests()) == 2  # the first answer may be older than the seven later probes


@pytest.mark.parametrize("probes_first", [True, False])
def test_empty_probe_is_trusted_as_long_as_its_object(gcs, cache, probes_first):
    version = gcs.put("data/sample", b"x")
    steps = [lambda: probe(cache, "sample"), lambda: cache.stat(version.path), lambda: cache.verify(version)]
    for step in steps if probes_first else reversed(steps):
        step()
    gcs.put("data/sample/inner", b"x")

    assert probe(cache, "sample") == []
    cache.expire()
    assert probe(cache, "sample") == ["sample/inner"]


def test_probe_for_a_directory_that_is_awaited_is_current(gcs, cache):
    assert probe(cache, "step-5") == []
    gcs.put("data/step-5/model", b"x")
    assert probe(cache, "step-5") == ["step-5/model"]
    gcs.delete("data/step-5/model")
    assert probe(cache, "step-5") == []


def test_write_below_an_object_ends_its_empty_probe(gcs, cache):
    cache.verify(gcs.put("data/sample", b"x"))
    assert probe(cache, "sample") == []

    assert cache.put("data/sample/inner", b"x").status == 200

    assert probe(cache, "sample") == ["sample/inner"]


@pytest.mark.concurrent
def test_probe_is_kept_though_its_client_has_hung_up(gcs, cache):
    cache.verify(gcs.put("data/sample", b"x"))

    with gcs.hold_next_response(operation="list") as gate, socket.create_connection(cache.address) as client:
        client.sendall(b"GET /storage/v1/b/data/o?delimiter=%2F&prefix=sample%2F&maxResults=1 HTTP/1.1\r\n")
        client.sendall(b"Host: localhost\r\n\r\n")
        gate.wait_until_reached()
        client.close()
    cache.wait_for_upstream()

    assert probe(cache, "sample") == []
    assert len(gcs.requests(operation="list")) == 1


def test_listing_without_checksums_loses_nothing_that_is_known(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    key = "projects/p/locations/us/keyRings/ring/cryptoKeys/key"
    read, statted, unseen = (gcs.put(f"data/cmek/{name}", b"secret", kmsKeyName=key) for name in ("a", "b", "c"))
    cache.verify(read)
    known = cache.stat(statted.path).json()

    assert not any("crc32c" in item for item in cache.list("data", prefix="cmek/").json()["items"])

    assert cache.stat(statted.path).json() == known
    assert [cache.stat(version.path).json()["crc32c"] for version in (read, unseen)] == [known["crc32c"]] * 2
    assert cache.verify(read) == HIT
    assert gcs.data_bytes_sent() == read.size


def test_listing_without_acls_keeps_the_acl_of_an_earlier_stat(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    path = gcs.put("data/labels", b"cats").path
    known = cache.stat(path, projection="full").json()

    assert cache.list("data").status == 200

    again = cache.stat(path, projection="full")
    assert (again.cache_status, again.json()) == (HIT, known)


def test_empty_object_described_without_a_size_is_listed_warmed_and_statted(gcs, cache):
    gcs.backend.omits_zero_size = True
    empty, full = gcs.put("data/set/_SUCCESS", b""), gcs.put("data/set/labels", b"cats")

    assert cache.command("warm", "gs://data/set/").returncode == 0

    assert (cache.verify(empty), cache.verify(full)) == (HIT, HIT)
    assert "size" not in cache.stat(empty.path).json()
    assert cache.metric("requests_forwarded_total") == 0
