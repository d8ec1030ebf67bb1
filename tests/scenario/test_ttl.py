"""A change made behind the daemon is seen within metadata-ttl, and checking a name moves no data."""

import time

import pytest

from tests.origin import Status
from tests.support import HIT, KIB, MIB, MISS, STALE


def test_name_is_trusted_until_its_ttl_ends(gcs, cache):
    old = gcs.put("data/latest", b"step-4")
    cache.verify(old)
    new = gcs.put("data/latest", b"step-5")

    assert cache.verify(old) == HIT
    cache.expire()
    assert cache.verify(new) == MISS


def test_ttl_ends_by_the_clock_though_hits_go_on(gcs, make_cache):
    cache = make_cache(metadata_ttl="300ms")
    cache.verify(gcs.put("data/latest", b"step-4"))
    cache.verify(gcs.put("data/doomed", b"x"))

    new = gcs.put("data/latest", b"step-5")
    gcs.delete("data/doomed")
    deadline = time.monotonic() + 0.3
    while time.monotonic() < deadline:
        cache.get("data/latest")

    cache.verify(new)
    assert cache.get("data/doomed").status == 404


@pytest.mark.concurrent
def test_ttl_counts_from_when_gcs_was_asked(gcs, make_cache, background):
    cache = make_cache(metadata_ttl="300ms")
    gcs.put("data/latest", b"step-4")

    with gcs.hold_next_response("GET", "data/latest") as gate:
        slow_read = background(cache.get, "data/latest")
        gate.wait_until_reached()
        new = gcs.put("data/latest", b"step-5")
        time.sleep(0.3)
    assert slow_read.result().status == 200

    cache.verify(new)


@pytest.mark.parametrize("size", [KIB, 3 * MIB])
def test_checking_an_unchanged_object_costs_one_request_and_no_data(gcs, cache, size):
    version = gcs.put_synthetic("data/shard", size)
    cache.verify(version)
    cache.expire()
    gcs.log.clear()

    assert [cache.verify(version), cache.verify(version)] == [STALE, HIT]
    assert (len(gcs.requests()), gcs.data_bytes_sent()) == (1, 0)


def test_zero_ttl_notices_overwrites_that_keep_size_and_time(gcs, make_cache):
    cache = make_cache(metadata_ttl="0s")

    for step, generation in enumerate([500, 900, 100, 700, 300]):  # generations need not rise
        version = gcs.put("data/latest", b"step-%d" % step, generation=generation, created=1_000_000)
        assert [cache.verify(version), cache.verify(version)] == [MISS, STALE]


def test_changed_metadata_keeps_the_bytes(gcs, cache):
    version = gcs.put_synthetic("data/shard", 2 * MIB, contentType="text/plain")
    cache.verify(version)
    gcs.patch(version.path, contentType="application/x-tar")
    cache.expire()

    reply = cache.get(version.path)

    assert (reply.headers["content-type"], reply.headers["x-goog-metageneration"]) == ("application/x-tar", "2")
    assert (reply.body, gcs.data_bytes_sent()) == (version.read(), version.size)


def test_forever_outlasts_expiry_under_its_prefix_only(gcs, make_cache):
    cache = make_cache(config="[rule datasets]\nprefix = gs://data/datasets/\nmetadata-ttl = forever\n")
    immutable, other = gcs.put("data/datasets/a", b"x"), gcs.put("data/datasets-a", b"x")
    cache.verify(immutable)
    cache.verify(other)

    cache.expire()

    assert [cache.verify(immutable), cache.verify(other)] == [HIT, STALE]


def test_not_found_is_not_remembered_by_default(gcs, cache):
    assert cache.get("data/done").status == 404

    cache.verify(gcs.put("data/done", b"yes"))


def test_outage_is_not_taken_for_a_deletion(gcs, cache):
    version = gcs.put_synthetic("data/shard", 2 * MIB)
    cache.verify(version)
    cache.expire()

    with gcs.inject(Status(503), times=None):
        assert cache.get(version.path).status == 503

    assert cache.verify(version) == STALE
    assert gcs.data_bytes_sent() == version.size
