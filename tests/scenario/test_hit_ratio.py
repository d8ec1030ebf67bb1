"""Epochs over more data than the cache holds. docs/eviction.md has the policy, and its figures in a model."""

import hashlib
import random

import pytest

from tests.support import KIB, MIB

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(600)]

CACHE_SIZE = 256 * MIB
OBJECT_SIZE = 512 * KIB


@pytest.fixture
def cache(make_cache):
    return make_cache(cache_size="256M", memory="16M", metadata_ttl="forever")


def put_dataset(gcs, prefix, size):
    """The names form no series, so that only eviction decides what is a hit."""
    names = (hashlib.md5(b"%d" % number).hexdigest() for number in range(size // OBJECT_SIZE))
    return [gcs.put_synthetic(f"{prefix}/{name}x", OBJECT_SIZE) for name in names]


def third_epochs_hit_ratio(gcs, cache, versions, shuffled):
    for epoch in range(3):
        gcs.log.clear()
        with cache.session() as client:
            for count, version in enumerate(
                random.Random(epoch).sample(versions, len(versions)) if shuffled else versions
            ):
                client.verify(version)
                if count % 4 == 0:  # A disk that falls behind skips writes.
                    cache.wait_for_disk()
    return 1 - gcs.data_bytes_sent() / sum(version.size for version in versions)


@pytest.mark.parametrize(("shuffled", "least"), [(False, 0.45), (True, 0.40)], ids=["in-order", "shuffled"])
def test_dataset_twice_the_cache_keeps_its_half_and_then_makes_way(gcs, cache, shuffled, least):
    large = put_dataset(gcs, "data/large", 2 * CACHE_SIZE)
    small = put_dataset(gcs, "data/small", CACHE_SIZE * 8 // 10)

    ratios = [third_epochs_hit_ratio(gcs, cache, dataset, shuffled) for dataset in (large, small)]

    print(f"hit ratios: {ratios[0]:.1%} at twice the cache, {ratios[1]:.1%} for the next dataset")
    assert ratios[0] >= least
    assert ratios[1] >= 0.90
