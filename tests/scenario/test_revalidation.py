"""When an epoch outlasts the TTL, listings vouch for many cached objects at once."""

import hashlib
import random
import time
from collections import Counter

import pytest

from tests.origin import VM_IDENTITY, Status
from tests.support import HIT, MISS
from tests.support.buffers import all_buffers_taken

COUNT = 2000


def put_samples(gcs, count=COUNT, prefix="data/train/"):
    """Their names form no series, so the daemon guesses none of them."""
    names = (hashlib.md5(b"%d" % number).hexdigest() + "x" for number in range(count))
    return [gcs.put(prefix + name, name.encode()) for name in sorted(names)]


def read_epoch(cache, versions, seed=0):
    with cache.session() as client:
        return Counter(client.verify(version) for version in random.Random(seed).sample(versions, len(versions)))


def fill(gcs, cache, count=COUNT):
    versions = put_samples(gcs, count)
    read_epoch(cache, versions, seed=1)
    cache.wait_for_disk()
    gcs.log.clear()
    return versions


SIZES = [
    pytest.param(COUNT, marks=pytest.mark.concurrent),
    pytest.param(100_000, marks=[pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(1800)]),
]


@pytest.mark.parametrize("count", SIZES)
def test_shuffled_epoch_after_the_ttl_costs_two_requests_per_hundred_and_misses_no_change(gcs, make_cache, count):
    cache = make_cache(memory="256M", cache_size="512M")
    versions = fill(gcs, cache, count)
    for position in (0, count // 2, count - 2):
        versions[position] = gcs.put(versions[position].path, b"relabelled")
    deleted = [versions.pop(position).path for position in (count - 1, count // 3)]
    for path in deleted:
        gcs.delete(path)
    cache.expire()

    statuses = read_epoch(cache, versions)

    print(f"{count} objects: {Counter(request.operation for request in gcs.requests())}")
    assert [cache.get(path).status for path in deleted] == [404, 404]
    assert statuses[MISS] == 3
    assert len(gcs.requests()) <= 2 * count / 100
    assert cache.metric("revalidation_listings_total") > 0


@pytest.mark.parametrize("count", SIZES)
def test_under_forever_it_costs_none_even_after_a_restart(gcs, make_cache, count):
    cache = make_cache(memory="256M", cache_size="512M", metadata_ttl="forever")
    versions = fill(gcs, cache, count)
    cache.expire()
    cache.restart()

    assert read_epoch(cache, versions) == {HIT: count}
    assert not gcs.requests()


def test_first_epoch_after_a_restart_is_as_cheap(gcs, cache):
    versions = fill(gcs, cache)
    cache.restart()

    assert MISS not in read_epoch(cache, versions)
    assert len(gcs.requests()) <= 2 * COUNT / 100


def test_what_a_listing_vouched_for_ends_with_the_ttl_too(gcs, make_cache):
    cache = make_cache(metadata_ttl="2s")
    versions = fill(gcs, cache, 500)
    cache.expire()
    read_epoch(cache, versions)
    assert gcs.requests(operation="list")

    versions[100] = gcs.put(versions[100].path, b"relabelled")
    gcs.patch(versions[200].path, contentType="image/png")
    gcs.delete(deleted := versions.pop(300).path)
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        read_epoch(cache, versions[:100])

    read_epoch(cache, versions)
    assert cache.get(versions[200].path).headers["content-type"] == "image/png"
    assert cache.get(deleted).status == 404


def test_clients_own_listing_vouches_too(gcs, cache):
    versions = fill(gcs, cache, 500)
    versions[7] = gcs.put(versions[7].path, b"relabelled")
    cache.expire()

    assert len(cache.list("data", prefix="train/").json()["items"]) == 500
    read_epoch(cache, versions)

    assert len(gcs.requests()) <= 2 * 500 / 100


def test_listing_that_shows_a_change_ends_what_an_earlier_one_vouched_for(gcs, cache):
    neighbour, version = fill(gcs, cache, 2)
    assert cache.put(version.path, b"refused", api="json", ifGenerationMatch=0).status == 412
    assert cache.list("data", prefix="train/").status == 200
    cache.verify(gcs.put(f"{neighbour.path}.new", b"shows that the folder can be read"))
    assert cache.verify(version) == HIT  # on the listing's word alone, since the write ended its own trust

    version = gcs.put(version.path, b"relabelled")
    assert cache.list("data", prefix="train/").status == 200

    cache.verify(version)


def test_listing_that_leaves_names_out_does_not_vouch_for_them(gcs, cache):
    first, inner, last = (gcs.put(f"data/train/{name}", b"old") for name in ("a.jpg", "m/inner.txt", "z.jpg"))
    read_epoch(cache, [first, inner, last])

    for query in ({"delimiter": "/"}, {"matchGlob": "**.jpg"}):
        inner = gcs.put(inner.path, b"new")
        cache.expire()
        assert len(cache.list("data", prefix="train/", **query).json()["items"]) == 2
        read_epoch(cache, [first, last])
        cache.verify(inner)


@pytest.mark.concurrent
def test_listing_overtaken_by_a_write_or_an_expiry_does_not_vouch(gcs, cache, background):
    versions = fill(gcs, cache, 50)

    def write_elsewhere(path):
        gcs.put(path, b"new")
        cache.expire()

    for version, write in zip(versions[10:], [lambda path: cache.put(path, b"new"), write_elsewhere], strict=False):
        with gcs.hold_next_response(operation="list") as gate:
            listing = background(cache.list, "data", prefix="train/")
            gate.wait_until_reached()
            write(version.path)
        assert listing.result().status == 200
        read_epoch(cache, versions[:10])

        assert cache.get(version.path).body == b"new"


def test_without_the_right_to_list_each_name_is_checked_and_the_log_says_what_helps(gcs, cache):
    gcs.access.permit(VM_IDENTITY, "", "read")
    versions = fill(gcs, cache, 500)
    versions[7] = gcs.put(versions[7].path, b"relabelled")

    for _ in range(2):
        cache.expire()
        read_epoch(cache, versions)

    assert 1 <= len(gcs.requests(operation="list")) <= 10
    assert len([line for line in cache.log.splitlines() if "forever" in line]) == 1


@pytest.mark.parametrize("prefixes", [["data/train/"], ["data/shard-"], ["data/train/", "data/val/"]], ids=str)
def test_right_to_list_only_some_prefixes_is_enough(gcs, cache, prefixes):
    gcs.access.permit(VM_IDENTITY, "", "read")
    versions = []
    for prefix in prefixes:
        gcs.access.permit(VM_IDENTITY, prefix, "read", "list")
        versions += put_samples(gcs, 300, prefix)
    read_epoch(cache, versions)
    cache.wait_for_disk()
    cache.expire()
    gcs.log.clear()

    assert MISS not in read_epoch(cache, versions)

    assert len(gcs.requests()) <= 10 * len(prefixes)


def test_listing_that_finds_no_memory_is_tried_again(gcs, make_cache):
    cache = make_cache(memory="32M")
    versions = fill(gcs, cache, 900)
    cache.expire()
    with all_buffers_taken(cache):
        read_epoch(cache, versions[:10])
        cache.wait_for_upstream()
    assert gcs.requests(operation="list")
    assert len(gcs.requests(operation="read")) == 10  # so the listings were of no use
    gcs.log.clear()

    read_epoch(cache, versions)

    assert len(gcs.requests()) <= 20
    assert "cannot list" not in cache.log


def test_failing_listings_fail_no_read(gcs, cache):
    versions = fill(gcs, cache, 300)
    gcs.inject(Status(503), operation="list", times=None)
    cache.expire()

    assert MISS not in read_epoch(cache, versions)
    assert cache.metric("revalidation_listings_total") == 1


def test_right_to_list_is_not_taken_for_the_right_to_read(gcs, cache):
    versions = fill(gcs, cache, 300)
    gcs.access.permit(VM_IDENTITY, "", "list")
    cache.expire()

    assert cache.list("data", prefix="train/").status == 200
    with cache.session() as client:
        assert {client.get(version.path).status for version in versions} == {403}


def test_few_names_in_a_large_directory_are_not_worth_listing_it(gcs, cache):
    versions = put_samples(gcs, 20_000)[::500]
    read_epoch(cache, versions)
    cache.expire()
    gcs.log.clear()

    read_epoch(cache, versions)

    cache.wait_for_upstream()
    assert len(gcs.requests(operation="list")) <= len(versions) / 10  # a page costs as much as 12.5 gets


def test_checks_made_while_the_cache_was_filling_do_not_spoil_later_listings(gcs, cache):
    versions = put_samples(gcs, 500)
    for version in versions[::20]:
        cache.verify(version)
        cache.wait_for_disk()
        cache.expire()
        cache.verify(version)
    read_epoch(cache, versions)
    cache.wait_for_disk()
    cache.expire()
    gcs.log.clear()

    read_epoch(cache, versions)

    assert len(gcs.requests()) <= 2 * 500 / 100
