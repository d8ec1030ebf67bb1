"""Real clients save checkpoints, with and without parallel-upload, and restore them without downloading."""

import contextlib

import pytest

from tests.clients import story
from tests.clients.driver import ClientError
from tests.origin.tokens import VM_IDENTITY
from tests.support import MIB, wait_until

OLD = b"the last good checkpoint"

# The Python SDK sends a first chunk only once it has 50 MiB.
FIRST_PIECE = {"storage": 51 * MIB, "gcsfs": 17 * MIB}

SLOW_LIBRARIES = [pytest.param(name, marks=pytest.mark.slow) for name in ("go", "java", "node", "pyarrow")]


@pytest.fixture(params=[False, True], ids=["forwarded", "parallel"])
def is_parallel(request):
    return request.param


@pytest.fixture
def cache(make_cache, is_parallel):
    return make_cache(metadata_ttl="1h", memory="512M", cache_size="1G", parallel_upload=is_parallel)


@pytest.fixture
def old_checkpoint(gcs, cache):
    version = gcs.put("data/run/model", OLD)
    cache.verify(version)
    return version


def assert_is_saved(client, job, gcs, data):
    assert story.stored(gcs, "data/run/model") == data
    assert story.read(client, job, "run/model", 0, 1000) == data[:1000]
    story.assert_same_files(story.download(client, job, "run/"), {"model": data})


def assert_nothing_is_left_over(gcs):
    wait_until(lambda: gcs.paths("data") == ["data/run/model"], "the temporary objects are gone")
    wait_until(lambda: not gcs.backend.multipart_uploads, "the parts are gone")


@pytest.mark.parametrize("library", ["storage", "gcsfs", "tensorstore", *SLOW_LIBRARIES])
def test_save_then_restore_without_downloading(library, job, gcs, cache, is_parallel, old_checkpoint):
    client, data = job.library(library), story.noise(FIRST_PIECE.get(library, 17 * MIB) + 3 * MIB + 1, library)

    if library in FIRST_PIECE:
        client.begin_saving("run/model")
        client.save_piece("run/model", story.local_file(job, data))
        client.finish_saving("run/model")
        assert gcs.object("data/run/model").properties["contentType"] == "application/x-checkpoint"
    else:
        client.upload(story.local_file(job, data), "run/model")

    assert (len(gcs.requests(operation="multipart-part")) > 1) == is_parallel
    with story.served_from_cache(gcs, cache):
        assert_is_saved(client, job, gcs, data)
    assert_nothing_is_left_over(gcs)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["storage", "gcsfs", "tensorstore", "go"])
def test_save_that_gcs_refuses_fails_and_leaves_the_old_checkpoint(library, job, gcs, old_checkpoint):
    client = job.library(library)
    gcs.access.permit(VM_IDENTITY, "data/run/", "read", "list")

    with pytest.raises(ClientError, match=r"storage\.objects\.create"):
        client.upload(story.local_file(job, story.noise(20 * MIB, library)), "run/model")

    assert_is_saved(client, job, gcs, OLD)
    assert_nothing_is_left_over(gcs)


@pytest.mark.slow
@pytest.mark.parametrize("library", FIRST_PIECE)
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_daemon_restarts_in_the_middle_of_a_save(library, ending, job, gcs, cache, is_parallel, old_checkpoint):
    client, first, last = job.library(library), story.noise(FIRST_PIECE[library], 1), story.noise(3 * MIB + 1, 2)
    client.begin_saving("run/model")
    client.save_piece("run/model", story.local_file(job, first))
    assert gcs.requests(operation="multipart-start" if is_parallel else "upload-chunk")

    getattr(cache, ending)()
    cache.start()
    assert_is_saved(client, job, gcs, OLD)

    wanted = OLD
    # After a kill, the client may be told to start again.
    with contextlib.suppress(*([ClientError] if ending == "kill" else [])):
        client.save_piece("run/model", story.local_file(job, last))
        client.finish_saving("run/model")
        wanted = first + last
    assert_is_saved(client, job, gcs, wanted)
    assert_nothing_is_left_over(gcs)


@pytest.mark.parametrize("library", ["gcsfs", pytest.param("pyarrow", marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_parallel", [True])
def test_small_file_of_unstated_length_costs_two_requests_and_has_its_md5(library, job, gcs):
    client, file = job.library(library), story.local_file(job, bytes(100))

    if library in FIRST_PIECE:
        client.begin_saving("run/model")
        client.save_piece("run/model", file)
        client.finish_saving("run/model")
    else:
        client.upload(file, "run/model")

    assert [request.operation for request in gcs.requests() if request.method != "GET"] == [
        "upload-start",
        "upload-chunk",
    ]
    assert gcs.object("data/run/model").content.md5
