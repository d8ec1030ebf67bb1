"""Faults of GCS that come in numbers stay inside the daemon. test_retries.py takes them one at a time."""

import ctypes
import json
import random
import socket

import pytest

from tests.origin import IgnoreRange, Reset, ShortBody, Stall, Status, WrongRange
from tests.support import APIS, BYPASS, HIT, KIB, MIB, STALE, put_unnumbered, wait_until
from tests.support.faults import fail_one_reply_in_five, sockets_besides_the_pool, wait_until_idle
from tests.support.preload import preload


def run_all(background, function, arguments):
    return [future.result() for future in [background(function, argument) for argument in arguments]]


@pytest.mark.concurrent
@pytest.mark.parametrize("hedge", [False, True], ids=["plain", "hedged"])
def test_no_read_fails_when_one_reply_in_five_does(gcs, make_cache, background, hedge):
    cache = make_cache(stall_timeout="500ms", hedge=hedge)
    small = gcs.put_dataset("data/small/{:04}", 160, 20 * KIB)
    large = put_unnumbered(gcs, 8, 5 * MIB + 1, "data/large/")
    rules = fail_one_reply_in_five(gcs)

    def read(number):
        chance = random.Random(number)
        for version in small[number::8]:
            assert cache.stat(version.path).json()["generation"] == str(version.generation)
            cache.verify(version, api=chance.choice(APIS))
        assert cache.head(large[number].path).status == 200
        assert cache.get(large[number].path, "bytes=-1000").body == large[number].read(5 * MIB - 999, 5 * MIB + 1)
        cache.verify(large[number], (2 * MIB + 5, 3 * MIB + 5))
        cache.verify(large[number])
        assert len(cache.list("data", prefix="large/").json()["items"]) == 8
        assert cache.get(f"data/absent-{number}").status == 404

    run_all(background, read, range(8))

    assert all(rule.strikes for rule in rules)
    assert cache.metric("reads_cut_total") == 0


def test_no_forwarded_read_fails_before_its_bytes_flow(gcs, make_cache, background):
    cache = make_cache(stall_timeout="500ms", cache=False)
    versions = put_unnumbered(gcs, 200, 20 * KIB)
    rules = fail_one_reply_in_five(gcs, in_long_bodies=False)

    def read(number):
        return {cache.verify(version, (100, 9000), api=APIS[number % 3]) for version in versions[number::8]}

    assert run_all(background, read, range(8)) == [{BYPASS}] * 8
    assert sum(rule.strikes for rule in rules) >= 25


def test_download_that_keeps_breaking_but_advances_is_finished(gcs, cache):
    version = gcs.put_synthetic("data/sample", 600 * KIB)
    rule = gcs.inject(ShortBody(after_bytes=20 * KIB), times=None)

    cache.verify(version)

    assert rule.strikes == 30
    assert gcs.data_bytes_sent() == version.size


def test_origin_that_always_ignores_ranges_is_read_through(gcs, cache):
    version = gcs.put_synthetic("data/shard", 9 * MIB)
    gcs.inject(IgnoreRange(), times=None)

    assert cache.get(version.path, "bytes=-10").body == version.read(version.size - 10, version.size)
    cache.verify(version, (6 * MIB + 1, 6 * MIB + 99))
    cache.verify(version)


@pytest.mark.parametrize("is_cached", [True, False], ids=["cached", "forwarded"])
def test_origin_that_always_sends_the_wrong_range_gives_an_error(gcs, make_cache, is_cached):
    cache = make_cache(cache=is_cached)
    version = gcs.put_synthetic("data/shard", 3 * MIB)

    with gcs.inject(WrongRange(), times=None):
        assert cache.get(version.path, (MIB + 1, MIB + 99)).status == 503

    cache.verify(version)


@pytest.mark.parametrize("fault", [ShortBody(), Reset(after_bytes=10), Status(200, b'{"kind": "stor')], ids=repr)
def test_half_a_stat_or_listing_is_fetched_again(gcs, make_cache, fault):
    cache = make_cache(list_ttl="60s")
    gcs.put("data/sample", b"abc")
    rules = [gcs.inject(fault, operation=operation) for operation in ("stat", "list")]

    assert cache.stat("data/sample").json()["size"] == "3"
    assert [item["name"] for item in cache.list("data").json()["items"]] == ["sample"]
    assert [rule.strikes for rule in rules] == [1, 1]


@pytest.mark.concurrent
def test_blocks_are_not_damaged_by_cut_fetches_and_clients_that_leave(gcs, make_cache, background):
    cache = make_cache(cache_size="16M", memory="32M")
    versions = put_unnumbered(gcs, 32, 3 * MIB + 17)
    rule = gcs.inject_randomly(ShortBody(), 0.1)

    def read(number):
        if number % 3 == 0:
            with cache.download(versions[number].path) as download:
                download.expect(versions[number], 0, 40 * KIB * number)
        else:
            cache.verify(versions[number])

    run_all(background, read, range(32))
    run_all(background, cache.verify, versions)

    assert rule.strikes > 0


@pytest.mark.concurrent
def test_silent_fetch_is_replaced_for_those_who_still_wait(gcs, make_cache, background):
    cache = make_cache(stall_timeout="1s")
    version = gcs.put_synthetic("data/sample", MIB)
    silences = [gcs.inject(Stall()), gcs.inject(Stall(after_bytes=300 * KIB))]

    with socket.create_connection(cache.address) as first:
        first.sendall(b"GET /data/sample HTTP/1.1\r\nHost: localhost\r\n\r\n")
        wait_until(lambda: silences[0].strikes)
        others = [background(cache.verify, version) for _ in range(7)]
        cache.wait_for_metric("reads_coalesced_total", 7)

    for read in others:
        read.result()
    _, _, resumed, *_ = gcs.requests()
    assert resumed.query["generation"] == str(version.generation)
    assert resumed.headers["range"].startswith(f"bytes={300 * KIB}-")


@pytest.mark.unsanitized
@pytest.mark.parametrize("call", ["read", "write"])
def test_one_silent_address_of_gcs_is_left_for_another(gcs, make_cache, call):
    cache = make_cache(upstream=f"http://origin.test:{gcs.port}", stall_timeout="500ms", start=False)
    preload(cache, "many_addresses", ctypes.c_int())
    version = gcs.put("data/x", b"abc")
    silent = ("127.0.0.2", gcs.port)

    # A listener whose queue is full ignores every further SYN.
    with socket.create_server(silent, backlog=0), socket.create_connection(silent):
        cache.start()
        reply = cache.get(version.path) if call == "read" else cache.put(version.path, b"new")

    assert reply.status == 200
    assert cache.metric("upstream_retries_total") > 0


def test_unreachable_gcs_is_not_taken_for_a_deletion(gcs, make_cache, background):
    cache = make_cache(negative_ttl="60s")
    version = gcs.put_synthetic("data/shard", 2 * MIB)
    cache.verify(version)
    cache.expire()

    with gcs.outage():
        calls = [background(cache.get, version.path, api=api) for api in APIS]
        calls += [background(call, version.path) for call in (cache.head, cache.stat)]
        calls += [background(cache.list, "data"), background(cache.request, "GET", "/storage/v1/b/data")]
        assert [call.result().status for call in calls] == [503] * 7

    assert cache.verify(version) == STALE
    assert gcs.data_bytes_sent() == version.size
    assert "cannot read gs://data" in cache.log


@pytest.mark.concurrent
def test_connections_outlast_a_thousand_aborts_misses_and_evictions(gcs, make_cache, background):
    cache = make_cache(cache_size="16M", memory="32M")
    versions = put_unnumbered(gcs, 100, 512 * KIB)
    idle_sockets = sockets_besides_the_pool(cache, gcs)

    def read(seed):
        chance = random.Random(seed)
        for _ in range(125):
            version, kind = chance.choice(versions), chance.randrange(3)
            if kind == 0:
                assert cache.get(f"{version.path}.absent").status == 404
            elif kind == 1:
                cache.verify(version, (KIB, 9 * KIB))
            else:
                with cache.download(version.path) as download:
                    download.expect(version, 0, KIB)

    run_all(background, read, range(8))

    cache.verify(gcs.put("data/afterwards", b"abc"))
    wait_until_idle(cache)
    wait_until(lambda: sockets_besides_the_pool(cache, gcs) <= idle_sockets, "the sockets are closed")
    assert gcs.listener.connections_accepted <= 64


def test_error_replies_do_not_cost_their_connection(gcs, make_cache):
    cache = make_cache(workers=1)
    gcs.inject(Status(503), times=3)

    assert [cache.get("data/absent", api=api).status for api in APIS] == [404] * 3
    assert cache.stat("data/absent").status == 404
    assert cache.verify(gcs.put("data/sample", b"abc")) != HIT
    # The next try may set out while the last error's body is still being read.
    assert gcs.listener.connections_accepted <= 2


def test_stopping_does_not_wait_for_a_silent_gcs(gcs, make_cache, background):
    cache = make_cache(drain_timeout="100ms")
    gcs.put("data/sample", b"abc")

    with gcs.hold_next_response(times=None) as gate:
        background(cache.get, "data/sample")
        background(cache.list, "data")
        background(cache.put, "data/other", b"x")
        gate.wait_until_reached(3)
        cache.stop()


def test_listing_too_large_to_hold_is_rewritten_as_it_passes(gcs, make_cache, direct, background):
    cache = make_cache(memory="16M")
    note = json.dumps({"selfLink": f"{gcs.url}/storage/v1/b", "text": '"},{[\\' * 700})
    for number in range(1000):
        gcs.put(f"data/{number:04}", b"", metadata={"note": note, "mediaLink": f"{gcs.url}/storage/v1/b"})
    expected = direct.list("data").json()
    for item in expected["items"]:
        for key in ("selfLink", "mediaLink"):
            item[key] = item[key].replace(gcs.url, cache.url)

    replies = [background(cache.list, "data") for _ in range(4)]

    assert all(reply.result().json() == expected for reply in replies)
