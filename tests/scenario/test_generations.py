"""One response holds one generation, whatever happens to the name meanwhile."""

import http.client

import pytest

from tests.origin.http.faults import Fault
from tests.support import APIS, HIT, KIB, MIB


class ReplaceBeforePinnedFetch(Fault):
    """A writer that always gets in between the daemon's check of a name and its fetch of that generation."""

    def __init__(self, replace):
        self.replace = replace

    def intercept(self, request, connection):
        if "generation" in request.query:
            self.replace()


def test_every_fetch_after_the_first_names_the_generation(gcs, cache):
    version = gcs.put_synthetic("data/shard", 40 * MIB)

    cache.verify(version)

    first, *later = gcs.requests()
    assert "generation" not in first.query
    assert {request.query.get("generation") for request in later} == {str(version.generation)}


@pytest.mark.concurrent
def test_download_finishes_with_its_own_generation_where_gcs_keeps_it(gcs, cache):
    gcs.create_bucket("data", versioning=True)
    old = gcs.put_synthetic("data/ckpt", 100 * MIB)

    with cache.download(old.path) as download:
        download.expect(old, 0, MIB)
        assert cache.put(old.path, b"new").status == 200
        assert cache.get(old.path).body == b"new"
        download.expect(old, MIB)

    assert cache.get(old.path).body == b"new"


@pytest.mark.concurrent
def test_download_is_cut_when_its_generation_is_gone(gcs, cache):
    old = gcs.put_synthetic("data/ckpt", 100 * MIB)

    with cache.download(old.path) as download:
        download.expect(old, 0, MIB)
        new = gcs.put_synthetic(old.path, old.size)
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            download.expect(old, MIB)

    assert cache.metric("reads_cut_total") == 1
    cache.verify(new, (0, MIB))  # though the TTL has not passed


def test_missing_block_of_a_replaced_object_brings_the_new_generation(gcs, cache):
    old = gcs.put_synthetic("data/ckpt", 100 * MIB)
    cache.verify(old, (0, KIB))
    new = gcs.put_synthetic(old.path, old.size)

    reply = cache.get(old.path, (50 * MIB, 50 * MIB + KIB))

    assert (reply.status, reply.headers["x-goog-generation"]) == (206, str(new.generation))
    assert reply.body == new.read(50 * MIB, 50 * MIB + KIB)
    cache.verify(new, (0, KIB))


@pytest.mark.parametrize("api", APIS)
def test_object_that_is_replaced_after_every_check_is_still_read(gcs, cache, api):
    versions = [gcs.put_synthetic("data/ckpt", 6 * MIB)]
    writer = ReplaceBeforePinnedFetch(lambda: versions.append(gcs.put_synthetic("data/ckpt", 6 * MIB)))

    with gcs.inject(writer, "GET", "data/ckpt", times=None):
        # A look-up does not bring the bytes of so long a suffix.
        reply = cache.get("data/ckpt", api=api, headers={"Range": f"bytes=-{5 * MIB}"})

    assert reply.status == 206
    served = {str(version.generation): version for version in versions}[reply.headers["x-goog-generation"]]
    assert reply.body == served.read(MIB, 6 * MIB)


@pytest.mark.concurrent
def test_marker_that_is_replaced_after_every_check_is_still_read(gcs, cache):
    def replace():
        assert cache.put("data/latest", b"from this node").status == 200
        gcs.put("data/latest", b"from another node")

    replace()
    with gcs.inject(ReplaceBeforePinnedFetch(replace), "GET", "data/latest", times=None) as writer:
        reply = cache.get("data/latest")

    assert (reply.status, reply.body) == (200, b"from another node")
    assert writer.strikes > 1


def test_missing_block_of_a_deleted_object_is_not_found(gcs, cache):
    version = gcs.put_synthetic("data/ckpt", 100 * MIB)
    cache.verify(version, (0, KIB))
    gcs.delete(version.path)

    assert cache.get(version.path, (50 * MIB, 50 * MIB + KIB)).status == 404
    assert cache.get(version.path, (0, KIB)).status == 404


def test_reading_an_old_generation_does_not_make_it_the_live_one(gcs, cache):
    gcs.create_bucket("data", versioning=True)
    old, new = gcs.put("data/ckpt", b"old"), gcs.put("data/ckpt", b"new")

    cache.verify(old, generation=old.generation)
    cache.verify(new)
    cache.verify(old, generation=old.generation)

    assert cache.verify(new) == HIT


def test_generation_that_never_was_is_not_found_and_does_not_hide_the_name(gcs, cache):
    version = gcs.put("data/ckpt", b"abc")
    cache.verify(version)

    assert cache.get(version.path, generation=version.generation + 1).status == 404
    cache.verify(version)
