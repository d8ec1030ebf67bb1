"""Libraries that load training data with another client inside."""

import pytest

from tests.clients import story
from tests.clients.driver import ClientError, installed

pytestmark = pytest.mark.slow


def litdata(job):
    # The second keeps google-cloud-storage on the daemon where STORAGE_EMULATOR_HOST is not set.
    variables = {"PYTHONPATH": str(installed("litdata")), "API_ENDPOINT_OVERRIDE": job.daemon.url}
    return job.python_with_extras("litdata", variables=variables, by_run=True)


def test_litdata_chunks(make_job, gcs, cache):
    litdata(make_job(cache, "--except", "google-cloud-storage")).write_chunks("gs://data/chunks", 300)
    client = litdata(make_job(cache))

    assert client.read_chunks("gs://data/chunks") == list(range(300))
    with story.served_from_cache(gcs, cache):
        assert client.read_chunks("gs://data/chunks") == list(range(300))


def test_litdata_raw_files_need_the_remedy_that_run_names(make_job, gcs, cache, capfd):
    texts = ["cat", "dog", "eel"]
    for text in texts:
        gcs.put(f"data/raw/{text}.txt", text.encode())

    with pytest.raises(ClientError, match="Anonymous credentials cannot be refreshed"):
        litdata(make_job(cache)).read_raw_files("gs://data/raw")
    assert "--except google-cloud-storage" in capfd.readouterr().err

    client = litdata(make_job(cache, "--except", "google-cloud-storage"))
    assert client.read_raw_files("gs://data/raw") == texts
    with story.served_from_cache(gcs, cache):
        assert client.read_raw_files("gs://data/raw") == texts


def test_smart_open(job, gcs, cache):
    client = job.python_with_extras("smart_open")

    for text in ("old", "the new one"):
        client.write_text("gs://data/labels", text)
        assert client.read_text("gs://data/labels") == text
    with story.served_from_cache(gcs, cache):
        assert client.read_text("gs://data/labels") == "the new one"
