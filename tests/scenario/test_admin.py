"""The daemon's own routes."""

import re

from tests.support import KIB, MIB, read_onto_disk, wait_until


def test_health_does_not_depend_on_gcs(gcs, cache):
    with gcs.outage(), gcs.tokens.outage():
        reply = cache.request("GET", "/_gcscache/healthz")

    assert (reply.status, reply.body) == (200, b"ok\n")


def test_unknown_route_is_not_forwarded(gcs, cache):
    assert cache.request("GET", "/_gcscache/nothing").status == 404
    assert gcs.requests() == []


def test_port_zero_picks_a_port_and_logs_it(gcs, make_cache):
    cache = make_cache(listen="127.0.0.1:0")

    cache.verify(gcs.put("data/x", b"abc"))


def test_every_metric_is_declared_in_the_prometheus_format(cache):
    reply = cache.request("GET", "/_gcscache/metrics")

    assert reply.headers["content-type"].startswith("text/plain")
    family = r"# HELP (gcscache_\w+) .+\n# TYPE \1 (counter|gauge|histogram)\n(?:\1\w*(?:\{.*\})? [\d.]+\n)+"
    assert re.sub(family, "", reply.body.decode()) == ""
    kinds = dict(re.findall(family, reply.body.decode()))
    assert kinds["gcscache_requests_total"] == "counter"
    assert all(name.endswith("_total") == (kind == "counter") for name, kind in kinds.items())


def test_counters_tell_where_the_bytes_came_from(gcs, cache):
    version = gcs.put_synthetic("data/sample", 100 * KIB)

    def counts():
        metrics = cache.metrics()
        served = [metrics[f"served_{source}_bytes_total"] / version.size for source in ("upstream", "ram", "disk")]
        return {"misses": metrics["read_misses_total"], "hits": metrics["read_hits_total"], "served": served}

    read_onto_disk(cache, [version] * 3)
    assert counts() == {"misses": 1, "hits": 2, "served": [1, 2, 0]}
    assert (cache.metric("upstream_requests_total"), cache.metric("upstream_received_bytes_total")) == (1, version.size)
    assert cache.metric("disk_written_bytes_total") >= version.size

    cache.restart()
    cache.verify(version)
    assert counts() == {"misses": 0, "hits": 1, "served": [0, 0, 1]}


def test_gauges_return_to_rest(gcs, cache):
    with cache.download(gcs.put_synthetic("data/shard", 100 * MIB).path):
        assert cache.metric("requests_active") >= 2
    cache.get("data/missing")
    cache.put("data/new", b"abc")

    cache.wait_for_disk()
    # The request that reads them is the one that is left.
    wait_until(lambda: (cache.metric("requests_active"), cache.metric("connections_open")) == (1, 1))
    assert cache.metric("requests_forwarded_total") >= 1
