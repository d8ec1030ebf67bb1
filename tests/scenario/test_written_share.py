"""Uploads that nobody has read take only a share of a full cache."""

import pytest

from tests.support import KIB, MIB, STALE, put_unnumbered, read_onto_disk


@pytest.fixture
def dataset(gcs):
    return put_unnumbered(gcs, 16, MIB, "data/train/")


def save(gcs, cache, name, size):
    """Returns the version that it made."""
    source = gcs.put_synthetic(f"data/source/{name}", size)
    assert cache.put(f"data/ckpt/{name}", source.read(0, size)).status == 200
    cache.wait_for_disk()
    return gcs.object(f"data/ckpt/{name}")


def fetched_after_a_restart(gcs, cache, versions):
    cache.restart()
    gcs.log.clear()
    for version in versions:
        cache.verify(version)
    return gcs.data_bytes_sent()


@pytest.mark.concurrent
def test_checkpoints_do_not_push_the_dataset_out_and_the_last_one_is_kept(gcs, make_cache, dataset):
    cache = make_cache(cache_size="24M", written_share="20%")
    read_onto_disk(cache, dataset)

    checkpoints = [save(gcs, cache, name, 3 * MIB) for name in "abcdefghij"]

    assert cache.metric("disk_evictions_total") > 16
    assert fetched_after_a_restart(gcs, cache, [*dataset, checkpoints[-1]]) == 0


def test_new_reads_take_back_all_but_the_share_also_after_a_restart(gcs, make_cache, dataset):
    cache = make_cache(cache_size="24M", written_share="20%")
    checkpoints = [save(gcs, cache, name, 3 * MIB) for name in "abcdefg"]
    assert cache.metric("disk_unread_bytes") == 21 * MIB
    cache.restart()

    read_onto_disk(cache, dataset + put_unnumbered(gcs, 12, MIB))

    assert cache.metric("disk_unread_bytes") == 4 * MIB
    assert fetched_after_a_restart(gcs, cache, checkpoints[-1:]) == 0


def test_share_is_a_tenth_by_default(gcs, make_cache, dataset):
    cache = make_cache(cache_size="24M")
    for name in "abcdefg":
        save(gcs, cache, name, 3 * MIB)

    read_onto_disk(cache, dataset + put_unnumbered(gcs, 12, MIB))

    assert cache.metric("disk_unread_bytes") == 2 * MIB


def test_upload_that_is_read_leaves_the_share(gcs, cache):
    version = save(gcs, cache, "a", 3 * MIB + KIB)
    assert cache.metric("disk_unread_bytes") == 4 * MIB

    assert cache.verify(version) == STALE

    cache.restart()
    assert cache.metric("disk_unread_bytes") == 0


def test_share_of_nothing_leaves_a_full_cache_as_it_is(gcs, make_cache, dataset):
    cache = make_cache(cache_size="12M", written_share="0%")
    read_onto_disk(cache, dataset)
    evictions = cache.metric("disk_evictions_total")

    version = save(gcs, cache, "a", 3 * MIB)

    assert cache.metric("disk_evictions_total") == evictions > 0
    cache.verify(version)
