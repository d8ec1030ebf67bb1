"""HTTPS to GCS, with its certificate verified."""

import contextlib

import pytest

from tests.origin import CloseAfterReply
from tests.origin.http.tls import Authority
from tests.support import MIB, put_unnumbered, wait_until


@pytest.fixture
def gcs(make_origin):
    return make_origin(tls=True)


@pytest.mark.concurrent
def test_reads_and_writes_work_with_a_private_authority(gcs, cache):
    version = gcs.put_synthetic("data/shard", 20 * MIB)

    cache.verify(version)
    assert cache.put("data/copy", version.read(0, 2 * MIB)).status == 200

    assert gcs.object("data/copy").read() == version.read(0, 2 * MIB)
    assert cache.stat("data/copy").json()["mediaLink"].startswith(f"{cache.url}/")


def test_writes_succeed_after_gcs_has_closed_the_idle_connections(gcs, make_cache, background):
    cache = make_cache(workers=1)
    versions = put_unnumbered(gcs, 8, 3, "data/")
    with contextlib.ExitStack() as stack:
        gates = [stack.enter_context(gcs.hold_next_response("GET", version.path)) for version in versions]
        gcs.inject(CloseAfterReply(), "GET", times=len(versions))
        reads = [background(cache.verify, version) for version in versions]
        for gate in gates:
            gate.wait_until_reached()
    for read in reads:
        read.result()
    wait_until(lambda: gcs.listener.connections_open == 0, "the origin has closed them")

    assert [cache.put(version.path, b"new").status for version in versions] == [200] * len(versions)
    assert len(gcs.requests("PUT")) == len(versions)


def test_unverified_upstream_is_sent_nothing(gcs, make_cache, background, tmp_path):
    caches = [
        make_cache(ca_file=None),
        make_cache(ca_file=Authority(tmp_path / "other.pem").ca_file),
        make_cache(upstream=f"https://localhost:{gcs.port}"),  # the certificate is for 127.0.0.1
    ]
    gcs.put("data/x", b"abc")

    calls = [background(cache.get, "data/x") for cache in caches]
    calls += [background(cache.put, "data/y", b"abc") for cache in caches]

    assert {call.result().status for call in calls} <= {502, 503}
    assert gcs.requests() == []
    for cache in caches:
        cache.wait_for_log("(?i)certificate")
