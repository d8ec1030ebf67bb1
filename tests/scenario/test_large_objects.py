"""Objects far larger than both the memory and the disk."""

import pytest

from tests.support import GIB, KIB, MIB, sampling


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("size", "cache_size"),
    [(GIB, 128 * MIB), pytest.param(20 * GIB, GIB, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])],
    ids=["1 GiB", "20 GiB"],
)
def test_object_streams_through_within_both_limits(gcs, make_cache, size, cache_size):
    cache = make_cache(memory="64M", cache_size=f"{cache_size // MIB}M", hedge=True)
    version = gcs.put_synthetic("data/weights", size)

    with sampling(cache.memory_usage) as memory, sampling(cache.disk_usage) as disk:
        cache.verify(version)
        cache.wait_for_disk()

    assert max(memory) <= 64 * MIB
    assert max(disk) <= cache_size
    assert cache.metric("disk_written_bytes_total") > 0
    assert gcs.data_bytes_sent() <= 1.05 * size


def test_offsets_beyond_32_bits_are_exact_from_gcs_and_from_disk(gcs, cache):
    version = gcs.put_synthetic("data/huge", 5 * 1024 * GIB)
    spans = [(edge - KIB, edge + KIB) for edge in (2**31, 2**32, 2**40, version.size)]

    for span in spans * 2:  # a small range is kept once it is repeated
        cache.verify(version, span)
        cache.wait_for_disk()
    cache.restart()
    gcs.log.clear()

    for span in spans:
        cache.verify(version, span)
    assert cache.metric("served_upstream_bytes_total") == 0
    assert cache.head(version.path).headers["content-length"] == str(version.size)
