"""Small ranges of large objects cost about their own bytes, and still come to be cached."""

import random

import pytest

from tests.origin import Reset
from tests.support import APIS, GIB, HIT, KIB, MIB, MISS


@pytest.fixture
def table(gcs, cache):
    """An object that the daemon knows, and of which it has nothing."""
    version = gcs.put_synthetic("data/table", 10 * GIB)
    cache.head(version.path)
    gcs.log.clear()
    return version


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "span", [(5 * MIB + 1, 5 * MIB + 8 * KIB), (7 * MIB - 10, 7 * MIB + 10), (9 * MIB - 300 * KIB, 9 * MIB + 300 * KIB)]
)
def test_range_is_fetched_alone_and_is_a_hit_once_it_has_been_repeated(gcs, cache, table, span, api):
    assert cache.verify(table, span, api=api) == MISS
    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() == span[1] - span[0]

    assert cache.verify(table, span, api=api) == MISS
    cache.wait_for_upstream()
    assert cache.verify(table, span, api=api) == HIT


def test_third_touch_of_a_block_fetches_all_of_it(gcs, cache, table):
    starts = [50 * MIB + offset * KIB for offset in (900, 100, 500, 300, 700)]

    assert [cache.verify(table, (start, start + KIB)) for start in starts[:3]] == [MISS] * 3
    cache.wait_for_upstream()
    assert [cache.verify(table, (start, start + KIB)) for start in starts[3:]] == [HIT] * 2

    assert gcs.data_bytes_sent() == 2 * KIB + MIB
    assert cache.metric("sparse_fetches_total") == 2


def test_epoch_of_shuffled_records_costs_few_requests_and_caches_the_object(gcs, cache):
    version = gcs.put_synthetic("data/records", 1200 * 20_000)
    starts = random.Random(1).sample(range(0, version.size, 20_000), 1200)

    with cache.session() as client:
        for start in starts:
            client.verify(version, (start, start + 20_000))
    cache.wait_for_upstream()

    assert gcs.data_bytes_sent() <= 1.1 * version.size
    assert len(gcs.requests()) <= len(starts) / 10
    assert cache.verify(version) == HIT


def test_groups_of_adjacent_ranges_soon_get_no_guesses(gcs, cache, table):
    for group in range(20):
        for start in range(group * 64 * MIB, (group * 64 + 3) * MIB, MIB):
            cache.verify(table, (start, start + MIB))
        cache.wait_for_upstream()

    assert gcs.data_bytes_sent() <= 1.15 * 20 * 3 * MIB


def test_range_resumes_after_a_reset_and_never_comes_from_another_generation(gcs, cache, table):
    gcs.inject(Reset(after_bytes=KIB), "GET")
    cache.verify(table, (MIB, MIB + 100 * KIB))

    newer = gcs.put_synthetic(table.path, table.size)

    cache.verify(newer, (30 * MIB, 30 * MIB + KIB))
