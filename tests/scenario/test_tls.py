"""HTTPS to GCS, with its certificate verified."""

import pytest

from tests.origin.http.tls import Authority
from tests.support import MIB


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
