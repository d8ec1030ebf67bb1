"""The daemon in front of an emulator that this project did not write, in case tests/origin shares its mistakes."""

import contextlib

import pytest

from tests.clients import story
from tests.clients.driver import ClientError, installed, running
from tests.origin.http.listener import reserve_port
from tests.support import MIB, Client, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def emulator():
    with reserve_port("127.0.0.1", 0) as reservation:
        port = reservation.getsockname()[1]
        direct = Client(f"http://127.0.0.1:{port}")
        command = [installed("bin/fake-gcs-server"), "-backend=memory", "-scheme=http", "-log-level=error"]
        command += ["-host=127.0.0.1", f"-port={port}", f"-public-host=127.0.0.1:{port}", f"-external-url={direct.url}"]

        def create_bucket():
            with contextlib.suppress(ConnectionError):
                return direct.send_json("POST", "/storage/v1/b", {"name": "data"}).status == 200

        with running(command, {}):
            wait_until(create_bucket, "fake-gcs-server answers")
            yield direct


@pytest.fixture
def cache(emulator, make_cache):
    return make_cache(upstream=emulator.url, ca_file=None, credentials="none", metadata_ttl="1h", memory="256M")


@pytest.mark.parametrize("library", ["storage", "gcsfs"])
def test_python_client_with_fake_gcs_server(library, job, emulator, cache):
    client, files = job.python(library), story.dataset()
    for name, data in files.items():
        assert emulator.put(f"data/train/{name}", data, api="json").status == 200
    story.assert_same_files(story.download(client, job, "train/"), files)

    cache.wait_for_disk()
    before = cache.metrics()
    story.assert_same_files(story.download(client, job, "train/"), files)
    assert story.read(client, job, "train/shard", MIB - 3, 2 * MIB) == files["shard"][MIB - 3 : 2 * MIB]
    assert cache.metric("read_hits_total") >= before["read_hits_total"] + len(files)
    assert cache.metric("upstream_received_bytes_total") - before["upstream_received_bytes_total"] < 50_000

    files["shard"] = files["copy"] = story.noise(story.CHECKPOINT_SIZE, "new shard")
    client.upload(story.local_file(job, files["shard"]), "train/shard")
    client.copy("train/shard", "train/copy")
    client.delete("train/labels.txt")
    del files["labels.txt"]

    assert emulator.get("data/train/shard", api="json").body == files["shard"]
    assert story.read(client, job, "train/shard", 0, 1000) == files["shard"][:1000]
    with pytest.raises(ClientError, match=story.NOT_FOUND):
        story.read(client, job, "train/labels.txt", 0, 3)
    story.assert_same_files(story.download(client, job, "train/"), files)
