"""A read that GCS is slow to answer is asked again, on a new connection and within a budget."""

import pytest

from tests.origin import Stall
from tests.support import KIB, put_unnumbered

pytestmark = pytest.mark.concurrent


def read_many(cache, versions):
    with cache.session() as client:
        for version in versions:
            client.verify(version)


def test_stalled_read_is_overtaken_on_a_new_connection(gcs, make_cache, background):
    cache = make_cache(hedge=True, workers=1)
    ordinary = put_unnumbered(gcs, 208, KIB)
    with gcs.hold_next_response("GET", times=8) as gate:  # leaves idle connections that a hedge must not take
        reads = [background(cache.verify, version) for version in ordinary[:8]]
        gate.wait_until_reached(8)
    for read in reads:
        read.result()
    read_many(cache, ordinary[8:])
    unlucky = gcs.put_synthetic("data/unlucky", 100 * KIB)
    old_connections = {request.connection for request in gcs.requests()}

    with gcs.hold_next_response("GET", unlucky.path):
        cache.verify(unlucky)

    stalled, hedge = gcs.requests(path=unlucky.path)
    assert hedge.connection not in old_connections | {stalled.connection}
    assert cache.metric("upstream_hedges_total") >= 1


def test_hedges_add_at_most_five_percent_when_many_replies_are_slow(gcs, make_cache, background):
    cache = make_cache(hedge=True)
    quick, slow = put_unnumbered(gcs, 400, KIB, "data/quick/"), put_unnumbered(gcs, 100, KIB, "data/slow/")
    read_many(cache, quick)
    gcs.inject(Stall(2), "GET", "data/slow/*", times=None)

    for read in [background(cache.verify, version) for version in slow]:
        read.result()

    assert 500 < len(gcs.requests()) <= 525


def test_nothing_is_hedged_when_it_is_switched_off_and_no_write_ever_is(gcs, make_cache, background):
    hedging, plain = make_cache(hedge=True), make_cache(hedge=False)
    for cache in (hedging, plain):
        read_many(cache, put_unnumbered(gcs, 200, KIB))
    version = gcs.put("data/slow/read", b"x")
    gcs.inject(Stall(1.5), path="data/slow/*", times=None)

    read = background(plain.verify, version)
    assert hedging.put("data/slow/write", b"x").status == 200
    read.result()

    assert len(gcs.requests(path="data/slow/*")) == 2
