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


@pytest.mark.parametrize("flaw", ["not a system authority", "another authority", "another host"])
def test_unverified_upstream_is_sent_nothing(gcs, make_cache, tmp_path, flaw):
    settings = {
        "not a system authority": {"ca_file": None},
        "another authority": {"ca_file": Authority(tmp_path / "other.pem").ca_file},
        "another host": {"upstream": f"https://localhost:{gcs.port}"},
    }[flaw]
    cache = make_cache(**settings)
    gcs.put("data/x", b"abc")

    assert cache.get("data/x").status in (502, 503)
    assert cache.put("data/y", b"abc").status in (502, 503)

    assert gcs.requests() == []
    cache.wait_for_log("(?i)certificate")
