"""A write through the daemon is seen by the next read, however long names are trusted."""

import pytest

from tests.support import APIS, HIT, MIB


@pytest.fixture
def cache(make_cache):
    return make_cache(metadata_ttl="forever", negative_ttl="forever")


@pytest.mark.parametrize("write_api", ["xml", "json"])
def test_creation_overwrite_and_deletion_are_seen_at_once(gcs, cache, write_api):
    def expect(status, body=None):
        stat = cache.stat("data/latest")
        replies = [cache.get("data/latest", api=api) for api in APIS]
        assert [reply.status for reply in (stat, cache.head("data/latest"), *replies)] == [status] * 5
        if body:
            assert [reply.body for reply in replies] == [body] * 3
            assert int(stat.json()["generation"]) == gcs.object("data/latest").generation

    expect(404)
    for body in (b"step-4", b"step-5"):
        assert cache.put("data/latest", body, api=write_api).status == 200
        expect(200, body)
    assert cache.delete("data/latest", api=write_api).status == 204
    expect(404)


def test_no_block_of_an_overwritten_object_survives_in_ram_or_on_disk(gcs, cache):
    cache.verify(gcs.put_synthetic("data/ckpt", 4 * MIB))
    cache.wait_for_disk()

    assert cache.put("data/ckpt", gcs.put_synthetic("data/source", 4 * MIB).read()).status == 200

    new = gcs.object("data/ckpt")
    cache.verify(new, (2 * MIB, 2 * MIB + 10))
    cache.restart()
    cache.verify(new)


def test_write_leaves_other_names_cached(gcs, cache):
    neighbours = [gcs.put(path, b"x") for path in ("data/ckp", "data/ckpt/x", "other/ckpt")]
    for version in neighbours:
        cache.verify(version)

    cache.put("data/ckpt", b"new")

    assert [cache.verify(version) for version in neighbours] == [HIT] * 3


@pytest.mark.concurrent
def test_lookup_overtaken_by_a_write_is_neither_joined_nor_cached(gcs, cache, background):
    gcs.put("data/labels", b"old")

    with gcs.hold_next_response("GET", "data/labels") as gate:
        early_read = background(cache.get, "data/labels")
        gate.wait_until_reached()
        assert cache.put("data/labels", b"new").status == 200
        assert cache.get("data/labels").body == b"new"

    assert early_read.result().body in (b"old", b"new")
    assert cache.get("data/labels").body == b"new"
    assert cache.metric("lookups_discarded_total") == 1


@pytest.mark.concurrent
def test_read_during_a_write_is_not_trusted_after_it(gcs, cache, background):
    gcs.put("data/labels", b"old")

    with gcs.hold_next_request("PUT", "data/labels") as gate:
        write = background(cache.put, "data/labels", b"new")
        gate.wait_until_reached()
        assert cache.get("data/labels").body == b"old"

    assert write.result().status == 200
    assert cache.get("data/labels").body == b"new"


@pytest.mark.concurrent
def test_readers_never_see_a_counter_go_back(cache, background):
    cache.put("data/step", b"0")
    acknowledged = 0
    last = 100

    def read_until_the_last():
        with cache.session() as client:
            while (floor := acknowledged) < last and not writing.done():
                assert int(client.get("data/step").body) >= floor

    def write():
        nonlocal acknowledged
        for step in range(1, last + 1):
            assert cache.put("data/step", b"%d" % step).status == 200
            acknowledged = step
            assert int(cache.get("data/step").body) == step

    writing = background(write)
    for task in [writing, *(background(read_until_the_last) for _ in range(4))]:
        task.result()
