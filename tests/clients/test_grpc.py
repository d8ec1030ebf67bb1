"""Clients that speak gRPC, and Rapid buckets. test_tools.py has gcsfuse."""

import pytest

from tests.clients import story
from tests.support import MIB

slow = pytest.mark.slow


@pytest.fixture
def rapid(gcs):
    """All that a zonal bucket may do to a client."""
    gcs.create_bucket("data", rapid=True)
    gcs.backend.size_lag = 5
    gcs.backend.routing_token = "zone-a"


@pytest.fixture
def tls_job(make_cache, make_job):
    return make_job(make_cache(tls=True, metadata_ttl="1h", memory="256M", cache_size="512M"))


def everyday_work_by_grpc(client, job, gcs):
    story.everyday_work(client, job, gcs)
    assert gcs.requests("BidiWriteObject") or gcs.requests("WriteObject")
    assert not gcs.requests("ReadObject") and not gcs.requests("BidiReadObject"), "reads were relayed"


def test_gcsfs_writes_appends_to_renames_and_reads_back_in_a_rapid_bucket(rapid, tls_job, gcs):
    client, job = tls_job.python("gcsfs", by_run=True), tls_job
    first, more = story.noise(5 * MIB + 1, "first"), story.noise(MIB, "more")

    client.write(story.local_file(job, first), "data/run/log")
    assert story.read(client, job, "run/log", MIB, len(first)) == first[MIB:]
    client.append("data/run/log", story.local_file(job, more))
    assert story.read(client, job, "run/log", 0, 7 * MIB) == first + more
    assert not gcs.object("data/run/log").finalized

    client.write_finalized(story.local_file(job, first), "data/run/model.new")
    with story.served_from_cache(gcs, job.daemon):
        assert story.read(client, job, "run/model.new", 0, len(first)) == first
    client.move("run/model.new", "run/model")
    assert story.read(client, job, "run/model", 0, len(first)) == first

    client.move_folder("run", "done")
    assert gcs.requests("RenameFolder") and gcs.paths("data") == ["data/done/log", "data/done/model"]
    story.assert_same_files(story.download(client, job, "done/"), {"log": first + more, "model": first})
    assert job.daemon.get("data/run/model").status == 404


@slow
@pytest.mark.parametrize("is_hierarchical", [False, True])
def test_gcsfs_with_tls_in_other_buckets(tls_job, gcs, is_hierarchical):
    gcs.create_bucket("data", hierarchical=is_hierarchical)
    client = tls_job.python("gcsfs")

    story.everyday_work(client, tls_job, gcs)
    client.move_folder("run", "done")

    assert gcs.paths("data/done/") and bool(gcs.requests("RenameFolder")) == is_hierarchical


@slow
@pytest.mark.parametrize(("start_method", "uses_grpc"), [("forkserver", True), ("fork", False)])
def test_gcsfs_in_workers_with_either_remedy_for_forks(tls_job, gcs, start_method, uses_grpc):
    """With neither, they hang."""
    gcs.put("data/labels", b"cat")
    client = tls_job.python("gcsfs", by_run=True, variables={"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": str(uses_grpc)})
    assert client.read_texts("data/labels") == ["cat"]

    assert client.read_texts_in_workers(start_method, *["data/labels"] * 4) == ["cat"] * 4
    assert bool(gcs.requests("GetStorageLayout")) == uses_grpc


@slow
@pytest.mark.timeout(300)
def test_lightning_saves_and_resumes_in_a_rapid_bucket(rapid, tls_job, gcs, tmp_path):
    first_job = tls_job.python_with_extras("lightning_checkpoints", by_run=True)
    uninterrupted = first_job.train(tmp_path / "local", 4)
    first_job.train("gs://data/run", 2)
    assert gcs.paths("data") == ["data/run/epoch=1.ckpt", "data/run/last.ckpt"]

    second_job = tls_job.python_with_extras("lightning_checkpoints", by_run=True)
    resumed = second_job.train("gs://data/run", 4, "gs://data/run/last.ckpt")

    assert resumed == {"steps": uninterrupted["steps"] / 2, "weights": uninterrupted["weights"]}
    assert gcs.paths("data") == ["data/run/epoch=3.ckpt", "data/run/last.ckpt"]


@slow
def test_async_client_of_python(rapid, job, gcs):
    everyday_work_by_grpc(job.python("async_grpc"), job, gcs)


@slow
@pytest.mark.parametrize("read_call", ["ReadObject", "BidiReadObject"])
def test_go(make_job, cache, gcs, read_call):
    job = make_job(cache, "--grpc")
    everyday_work_by_grpc(job.library("go", read_call), job, gcs)


@slow
def test_java(job, gcs):
    everyday_work_by_grpc(job.library("java", "grpc"), job, gcs)


@slow
@pytest.mark.parametrize("is_rapid", [False, True], ids=["regional", "rapid"])
def test_tensorstore(job, gcs, cache, is_rapid):
    gcs.create_bucket("data", rapid=is_rapid)
    client = job.python("tensorstore")
    client.use_grpc(cache.url.removeprefix("http://"))

    everyday_work_by_grpc(client, job, gcs)
