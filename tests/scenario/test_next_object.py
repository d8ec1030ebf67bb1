"""Across objects: a reader of numbered shards finds the next one on its way."""

import random

import pytest

from tests.support import KIB, MIB, was_fetched

SHARDS = "data/train-{:05}-of-00100.tar"


@pytest.fixture
def cache(make_cache):
    return make_cache(memory="256M")


def fetched_paths(gcs):
    return {request.path for request in gcs.requests("GET") if request.status in (200, 206)}


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        (SHARDS, range(14, 19)),
        (SHARDS, range(3, 43, 8)),
        ("data/v2/part-{}.mp4", range(6, 11)),
    ],
    ids=["in order", "stride of 8", "no padding"],
)
def test_next_shard_is_fetched_before_it_is_asked_for(gcs, cache, pattern, numbers):
    shards = gcs.put_dataset(pattern, 100, 2 * MIB)
    *read, following = (shards[number] for number in numbers)

    for shard in read:
        cache.verify(shard)
    cache.wait_for_upstream()

    assert was_fetched(gcs, following)
    cache.verify(following)
    assert len(gcs.requests(path=following.path)) == 1
    assert cache.metric("read_ahead_objects_total") > 0
    assert len(fetched_paths(gcs) - {shard.path for shard in shards[numbers.start :: numbers.step]}) <= 1  # the first


def test_ranks_that_stride_together_each_find_their_next_shard(gcs, cache):
    shards = gcs.put_dataset("data/train-{:05}-of-01000.tar", 1000, MIB + KIB)
    ranks = [2, 0, 3, 1]  # this node's share of 16

    for step in range(10):
        for rank in ranks:
            cache.verify(shards[16 * step + rank])
    cache.wait_for_upstream()

    assert [was_fetched(gcs, shards[160 + rank]) for rank in ranks] == [True] * 4


def test_guessing_stops_when_its_guesses_are_not_read(gcs, cache):
    shards = gcs.put_dataset("data/train-{:05}", 3000, MIB + KIB)

    def wasted_by_short_runs(starts):
        gcs.log.clear()
        read = [shard for start in starts for shard in shards[start : start + 3]]
        for shard in read:
            cache.verify(shard)
            cache.wait_for_upstream()
        return len(fetched_paths(gcs) - {shard.path for shard in read})

    starts = random.Random(1).sample(range(0, 3000, 50), 30)
    assert wasted_by_short_runs(starts[:20]) > 0
    assert wasted_by_short_runs(starts[20:]) <= 2


def test_shuffled_epoch_causes_few_guesses(gcs, cache):
    samples = random.Random(1).sample(gcs.put_dataset("data/image-{:05}.jpg", 2000, 10 * KIB), 300)

    with cache.session() as client:
        for sample in samples:
            client.verify(sample)

    cache.wait_for_upstream()
    assert len(gcs.requests()) <= 1.05 * len(samples)


def test_guess_past_the_last_shard_does_not_hide_one_written_later(gcs, make_cache):
    cache = make_cache(memory="256M", negative_ttl="forever")
    for shard in gcs.put_dataset("data/step-{}", 6, 2 * MIB):
        cache.verify(shard)
    cache.wait_for_upstream()
    assert [request.status for request in gcs.requests(path="data/step-6")][:1] == [404]

    cache.verify(gcs.put("data/step-6", b"new"))


def test_guesses_stay_out_of_a_prefix_that_is_not_cached(gcs, make_cache):
    cache = make_cache(memory="256M", config="[rule private]\nprefix = gs://data/part-5\ncache = no\n")

    for shard in gcs.put_dataset("data/part-{}", 6, 2 * MIB)[:5]:
        cache.verify(shard)

    cache.wait_for_upstream()
    assert gcs.requests(path="data/part-5") == []
