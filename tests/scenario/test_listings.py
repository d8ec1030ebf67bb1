"""Listings that are slow, large, or asked for by many at once."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.origin import Reset, Stall, Status
from tests.support import HIT, KIB, MIB, sampling, wait_until
from tests.support.buffers import all_buffers_taken

LISTINGS = {
    "JSON": lambda cache: cache.list("data").status == 200,
    "XML": lambda cache: cache.request("GET", "/data").status == 200,
    "forwarded JSON": lambda cache: cache.list("data", **{"X-Goog-Signature": "0f"}).status == 200,
    "warm": lambda cache: cache.command("warm", "gs://data/").returncode == 0,
}


@pytest.mark.parametrize("kind", LISTINGS)
def test_listing_may_be_silent_for_longer_than_stall_timeout(gcs, make_cache, kind):
    cache = make_cache(stall_timeout="500ms")
    gcs.put("data/labels", b"cats")
    gcs.inject(Stall(1.5), operation="list", times=None)

    assert LISTINGS[kind](cache)

    assert len(gcs.requests(operation="list")) <= 3


def test_listing_on_a_dead_connection_is_overtaken_by_a_second_try(gcs, make_cache):
    cache = make_cache(stall_timeout="500ms")
    gcs.put("data/labels", b"cats")

    with gcs.hold_next_response(operation="list"):
        assert cache.list("data").json()["items"][0]["name"] == "labels"


def test_second_try_that_fails_is_followed_by_a_third(gcs, make_cache):
    cache = make_cache(stall_timeout="500ms")
    gcs.inject(Status(503), operation="list", times=2)

    with gcs.hold_next_response(operation="list"):
        assert cache.list("data").status == 200


def test_other_forwarded_reads_are_repeated_after_stall_timeout(gcs, make_cache):
    cache = make_cache(stall_timeout="500ms")

    with gcs.hold_next_response("GET"):
        assert cache.request("GET", "/storage/v1/b/data").status == 200


@pytest.mark.slow
@pytest.mark.unsanitized
def test_256_clients_that_list_at_once_are_all_answered_within_the_budget(gcs, make_cache):
    cache = make_cache(memory="256M")
    names = put_large_page(gcs)

    with sampling(cache.memory_usage) as samples, ThreadPoolExecutor(256) as clients:
        pages = set(clients.map(lambda _: cache.list("data").body, range(256)))

    assert [[item["name"] for item in json.loads(page)["items"]] for page in pages] == [names]
    assert max(samples) < 256 * MIB


def put_large_page(gcs):
    """Returns the names on one page of about 4 MB."""
    return [gcs.put(f"data/{number:04}", b"", metadata={"notes": "n" * 3300}).name for number in range(1000)]


def start_listing(cache, stack, target):
    client = stack.enter_context(cache.session(receive_buffer=16 * KIB))
    return stack.enter_context(client.stream("GET", target))


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("clients", "memory", "is_one_page"),
    [(256, 256, True), (24, 32, False)],
    ids=["one page for all", "a page for each"],
)
def test_slow_clients_of_large_pages_stay_within_the_budget(gcs, make_cache, clients, memory, is_one_page):
    cache = make_cache(memory=f"{memory}M", list_ttl="1h" if is_one_page else None)
    names = put_large_page(gcs)

    with sampling(cache.memory_usage) as samples, contextlib.ExitStack() as stack:
        downloads = [start_listing(cache, stack, "/storage/v1/b/data/o") for _ in range(clients)]
        page = downloads[0].read()
        assert all(download.read() == page for download in downloads[1:])

    items = json.loads(page)["items"]
    assert [item["name"] for item in items] == names
    assert all(item["mediaLink"].startswith(cache.url) for item in items)
    assert max(samples) < memory * MIB
    assert len(gcs.requests()) == 1 or not is_one_page


def test_warm_waits_for_memory_to_list_in(gcs, make_cache, background):
    cache = make_cache(memory="16M")
    versions = [gcs.put(f"data/{number:0200}", b"") for number in range(300)]

    with all_buffers_taken(cache):
        warm = background(cache.command, "warm", "gs://data/")
        wait_until(lambda: len(gcs.requests(operation="list")) >= 2, "the page is asked for again")

    assert warm.result().returncode == 0
    assert cache.verify(versions[-1]) == HIT


@pytest.mark.concurrent
@pytest.mark.parametrize("second", [Stall(), Reset()], ids=["silent", "reset"])
def test_silent_listing_is_raced_again_when_its_second_try_fails_too(gcs, make_cache, second):
    cache = make_cache(stall_timeout="200ms")
    gcs.put("data/a", b"x")
    gcs.inject(Stall())
    gcs.inject(second)

    assert [item["name"] for item in cache.list("data").json()["items"]] == ["a"]
    assert len(gcs.requests()) >= 3
