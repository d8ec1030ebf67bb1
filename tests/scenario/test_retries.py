"""A failed fetch is repeated inside the daemon."""

import itertools

import pytest

from tests.origin import VM_IDENTITY, IgnoreRange, Reset, ShortBody, Stall, Status, WrongRange
from tests.support import APIS, HIT, KIB, MIB

PASSING_FAULTS = [*map(Status, (408, 429, 500, 502, 503, 504)), Reset()]


def test_read_head_and_stat_outlast_each_passing_fault(gcs, cache):
    for letter, fault in zip("abcdefg", PASSING_FAULTS, strict=True):
        read, headed, statted = (gcs.put(f"data/{letter}/{name}", b"abc") for name in ("read", "head", "stat"))
        rules = [gcs.inject(fault, path=version.path) for version in (read, headed, statted)]

        cache.verify(read)
        assert (cache.head(headed.path).status, cache.stat(statted.path).status) == (200, 200), fault
        assert [rule.strikes for rule in rules] == [1, 1, 1]


@pytest.mark.concurrent
@pytest.mark.parametrize("offset", [0, 11 * MIB], ids=["first fetch", "later fetch"])
@pytest.mark.parametrize(
    "fault",
    [
        Status(500, b"Internal error"),
        Reset(after_bytes=300 * KIB),
        ShortBody(after_bytes=300 * KIB),
        Stall(),
        Stall(after_bytes=300 * KIB),
        IgnoreRange(),
        WrongRange(),
    ],
    ids=repr,
)
def test_faulty_fetch_leaves_no_trace_in_the_bytes(gcs, make_cache, fault, offset):
    cache = make_cache(stall_timeout="1s")
    version = gcs.put_synthetic("data/shard", 12 * MIB)
    rule = gcs.inject(fault, "GET", covering=offset)

    cache.verify(version)

    assert rule.strikes == 1
    assert cache.verify(version) == HIT


def test_broken_fetch_resumes_where_it_broke(gcs, cache):
    version = gcs.put_synthetic("data/sample", MIB)
    gcs.inject(ShortBody(after_bytes=300 * KIB), "GET")

    cache.verify(version)

    _, resumed = gcs.requests()
    assert resumed.headers["range"].startswith(f"bytes={300 * KIB}-")
    assert resumed.query["generation"] == str(version.generation)
    assert cache.metric("upstream_retries_total") == 1


def test_lasting_failure_is_tried_with_growing_pauses_and_ends_in_a_clean_error(gcs, cache):
    version = gcs.put("data/sample", b"abc")

    with gcs.inject(Status(503), times=None):
        reply = cache.get(version.path)

    assert reply.status == 503
    assert b"<Error>" in reply.body
    pauses = [later.arrived - earlier.arrived for earlier, later in itertools.pairwise(gcs.requests())]
    assert 2 <= len(pauses) <= 20
    assert max(pauses) >= 0.1
    cache.verify(version)


def test_read_waits_out_a_short_outage(gcs, cache, background):
    cache.verify(gcs.put("data/earlier", b"x"))
    version = gcs.put("data/sample", b"abc")

    with gcs.outage():
        read = background(cache.verify, version)
        cache.wait_for_metric("upstream_retries_total")

    read.result()


def test_refusal_reaches_the_client_without_retries(gcs, cache):
    gcs.put("data/secret", b"abc")
    gcs.access.permit(VM_IDENTITY, "data/secret")

    assert [cache.get("data/secret", api=api).status for api in APIS] == [403] * 3
    assert cache.metric("upstream_retries_total") == 0
