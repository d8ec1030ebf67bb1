import json

import pytest

from tests.clients import story
from tests.clients.driver import ClientError, installed
from tests.origin.http.faults import Status
from tests.support import MIB

DAEMON_TRIES = 9


@pytest.fixture
def client(job):
    return job.python("gcsfs", by_run=True)


def test_everyday_work(client, job, gcs):
    story.everyday_work(client, job, gcs)

    client.move("run/latest", "train/labels.txt")
    assert client.read_texts("data/train/labels.txt") == ["step 2"]
    with pytest.raises(ClientError, match="FileNotFoundError"):
        client.read_texts("data/run/latest")


@pytest.mark.slow
def test_release_with_a_grpc_probe_does_not_stall(job, gcs, cache):
    client = job.python("gcsfs", variables={"PYTHONPATH": str(installed("old-gcsfs"))})
    assert client.version() == "2026.8.0"

    story.everyday_work(client, job, gcs)

    assert cache.metric("connections_tls_total") == 0


@pytest.mark.slow
def test_error_of_the_daemon_itself_is_retried(client, gcs, cache):
    """gcsfs gives up on a 503 that lacks a code, or that has the word "invalid" in it."""
    gcs.put("data/labels", b"cat")
    gcs.inject(Status(500), operation="read", times=DAEMON_TRIES)  # a 503 is throttling, which uses up no tries

    assert client.read_texts("data/labels") == ["cat"]
    assert cache.metric("upstream_retries_total") == DAEMON_TRIES - 1, "the last retry was the client's"


def test_many_small_reads_out_of_order_fetch_each_byte_once(client, gcs, cache, tmp_path):
    data = story.noise(24 * MIB, "shard")
    gcs.put("data/shard", data)

    client.read_in_small_steps("shard", tmp_path / "saved")

    assert (tmp_path / "saved").read_bytes() == data
    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= len(data) * 1.25


def test_rapid_bucket_can_be_read_and_a_write_names_the_way_out(client, job, gcs):
    gcs.create_bucket("rapid", rapid=True)
    gcs.put("rapid/labels", b"cat")
    assert client.read_texts("rapid/labels") == ["cat"]

    with pytest.raises(ClientError, match=r"tls = yes.*--except gcsfs"):
        client.pipe("rapid/labels", "dog")
    with pytest.raises(ClientError, match=r"tls = yes.*--except gcsfs"):
        client.write(story.local_file(job, bytes(6 * MIB)), "rapid/model")

    assert gcs.paths("rapid") == ["rapid/labels"]
    assert client.read_texts("rapid/labels") == ["cat"]


def test_except_parts_gcsfs_from_the_client_whose_variable_it_shares(make_job, cache):
    """Only asks each client where it would go."""
    google = "https://storage.googleapis.com"
    without_gcsfs = make_job(cache, "--except", "gcsfs")
    assert without_gcsfs.python("gcsfs").route() == {"endpoint": f"{google}/storage/v1/", "grpc": True}
    assert without_gcsfs.python("storage").endpoint() == cache.url

    only_gcsfs = make_job(cache, "--except", "google-cloud-storage")
    assert only_gcsfs.python("gcsfs").route() == {"endpoint": f"{cache.url}/storage/v1/", "grpc": False}
    assert only_gcsfs.python("storage").endpoint() == google


def test_token_cloud_needs_the_remedy_that_run_names(client, gcs, gcscache):
    gcs.put("data/labels", b"cat")

    with pytest.raises(ClientError, match="ValueError"):
        client.read_with_token("cloud", "data/labels")

    assert 'token="google_default"' in gcscache.run("run", "--help").stdout
    for token in ("google_default", "anon", ""):
        assert client.read_with_token(token, "data/labels") == "cat"


def test_signing_urls_while_the_variable_is_set(client, gcs):
    url = client.sign("data/report", json.dumps(gcs.tokens.service_account_key()))

    assert url.startswith("https://storage.googleapis.com/data/report?")
    assert "Signature=" in url
