"""gcsfs sends a stat and a directory probe with every file that it opens."""

import hashlib
import random

import pytest

COUNT = 150


def read_epoch(filesystem, versions, seed):
    for version in random.Random(seed).sample(versions, len(versions)):
        with filesystem.open(version.path) as file:
            assert file.read() == version.read()


@pytest.mark.parametrize(
    ("ttl", "between_epochs"),
    [("60s", None), ("60s", "expire"), ("forever", "restart")],
    ids=["within-the-ttl", "after-the-ttl", "forever-after-a-restart"],
)
def test_warm_epoch_makes_no_round_trip_per_file(gcs, make_cache, make_gcsfs, ttl, between_epochs):
    cache = make_cache(metadata_ttl=ttl)
    names = (hashlib.md5(b"%d" % number).hexdigest() for number in range(COUNT))
    versions = [gcs.put_synthetic(f"data/train/{name}x.jpg", 3000) for name in names]
    read_epoch(make_gcsfs(cache), versions, seed=1)
    cache.wait_for_disk()
    if between_epochs:
        getattr(cache, between_epochs)()
    gcs.log.clear()

    read_epoch(make_gcsfs(cache), versions, seed=2)

    cache.wait_for_upstream()
    # A few checks come before a listing, and gcsfs may have dropped probes unsent in the first epoch.
    assert len(gcs.requests()) <= COUNT / 10, [request.operation for request in gcs.requests()]
    assert gcs.data_bytes_sent() == 0
