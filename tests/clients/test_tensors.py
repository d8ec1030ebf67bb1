"""The libraries that read and write tensors."""

import hashlib

import pytest

from tests.clients import story
from tests.support import KIB


def test_tensorstore(job, gcs):
    story.everyday_work(job.python("tensorstore"), job, gcs)


def test_tensorstore_updates_a_sharded_array_under_conditions(job, gcs, cache):
    client, url = job.python("tensorstore"), "gs://data/weights/"
    client.create_array(url)
    row = list(range(700 * 1024, 701 * 1024))
    assert client.read_row(url, 700) == row

    with story.served_from_cache(gcs, cache):
        assert client.read_row(url, 700) == row
        assert client.read_row_afresh(url, 700) == row

    client.fill_row(url, 700, -1)
    assert client.read_row(url, 700) == [-1] * 1024
    assert client.read_row(url, 701) == [value + 1024 for value in row]


def test_tensorstore_does_not_lose_an_update_made_on_another_node(job, make_job, make_cache):
    url = "gs://data/weights/"
    here = job.python("tensorstore")
    here.create_array(url)
    here.fill_row(url, 0, 1)
    assert here.read_row_afresh(url, 0) == [1] * 1024

    make_job(make_cache()).python("tensorstore").fill_row(url, 1, 2)

    # This starts from a stale shard. GCS refuses the write, and the read that follows must be fresh.
    here.fill_row(url, 2, 3)
    assert [here.read_row_afresh(url, row) for row in range(3)] == [[1] * 1024, [2] * 1024, [3] * 1024]


@pytest.mark.slow
def test_pytorch_data_loader_with_workers(job, gcs, cache):
    samples = gcs.put_dataset("data/train/{:04}.bin", 200, 30 * KIB)
    digests = {sample.name: hashlib.sha256(sample.read(0, sample.size)).hexdigest() for sample in samples}
    client = job.python_with_extras("torch", by_run=True)

    assert client.epoch("train/") == digests
    with story.served_from_cache(gcs, cache):
        assert client.epoch("train/") == digests


@pytest.mark.slow
def test_pytorch_save_and_load(job, gcs, cache):
    client = job.python_with_extras("torch", by_run=True)

    for seed in (1, 2):
        client.save("gs://data/run/model.pt", seed)
        assert client.loads_as("gs://data/run/model.pt", seed)

    with story.served_from_cache(gcs, cache):
        assert client.loads_as("gs://data/run/model.pt", 2)
