"""The work that every client must get through. driver.py describes the calls."""

import contextlib
import random
import tempfile
from pathlib import Path

import pytest

from tests.clients.driver import ClientError
from tests.origin.http.faults import ShortBody, Status
from tests.support import KIB, MIB

NOT_FOUND = r"(?i)404|not ?found|no such|does(n't| not) exist|matched no objects|no URLs matched"

# Larger than a chunk of any client's resumable upload.
CHECKPOINT_SIZE = 17 * MIB + 5


def noise(size, seed):
    return random.Random(seed).randbytes(size)


def dataset():
    return {
        "empty": b"",
        "labels.txt": b"cat\ndog\n",
        "a b+c%20d&é.bin": noise(70 * KIB, "odd name"),
        "shard": noise(5 * MIB + 17, "shard"),
    }


def download(client, job, prefix):
    directory = Path(tempfile.mkdtemp(dir=job.scratch))
    client.download(prefix, directory)
    return {file.name: file.read_bytes() for file in directory.iterdir()}


def read(client, job, name, start, end):
    file = Path(tempfile.mkdtemp(dir=job.scratch)) / "range"
    client.read(name, start, end, file)
    return file.read_bytes()


def local_file(job, data):
    file = Path(tempfile.mkdtemp(dir=job.scratch)) / "upload"
    file.write_bytes(data)
    return file


def stored(gcs, path):
    version = gcs.object(path)
    return version.read(0, version.size)


def assert_same_files(found, wanted):
    """One at a time, because pytest is slow to explain a difference between dictionaries of megabytes."""
    assert sorted(found) == sorted(wanted)
    for name in wanted:
        assert found[name] == wanted[name], name


@contextlib.contextmanager
def served_from_cache(gcs, cache):
    """Demands that the block read through the daemon, and that no object's bytes leave the origin meanwhile."""
    cache.wait_for_disk()
    gcs.log.clear()
    hits = cache.metric("read_hits_total")
    yield
    assert gcs.data_bytes_sent() == 0
    assert cache.metric("read_hits_total") > hits


def read_twice(client, job, gcs):
    files = dataset()
    for name, data in files.items():
        gcs.put(f"data/train/{name}", data)
    # The daemon must absorb these: some clients hang on a short body, and others start again from nothing.
    gcs.inject(Status(503), "GET", "data/train/labels.txt", operation="read")
    gcs.inject(ShortBody(), "GET", "data/train/shard", operation="read")

    assert_same_files(download(client, job, "train/"), files)
    assert job.daemon.metric("reads_cut_total") == 0

    with served_from_cache(gcs, job.daemon):
        assert_same_files(download(client, job, "train/"), files)
        assert read(client, job, "train/shard", MIB - 3, 2 * MIB + 9) == files["shard"][MIB - 3 : 2 * MIB + 9]


def overwrite_and_read(client, job, gcs):
    old = {name: noise(100 * KIB, name) for name in ("backup", "latest", "model", "scrap")}
    for name, data in old.items():
        gcs.put(f"data/run/{name}", data)
    assert_same_files(download(client, job, "run/"), old)

    new = {"backup": b"step 2", "latest": b"step 2", "model": noise(CHECKPOINT_SIZE, "new model")}
    client.upload(local_file(job, new["latest"]), "run/latest")
    client.upload(local_file(job, new["model"]), "run/model")
    client.copy("run/latest", "run/backup")
    client.delete("run/scrap")

    assert_same_files({path.removeprefix("data/run/"): stored(gcs, path) for path in gcs.paths("data/run/")}, new)
    # By name first, because a listing could put the daemon right.
    assert read(client, job, "run/model", 0, 1000) == new["model"][:1000]
    with pytest.raises(ClientError, match=NOT_FOUND):
        read(client, job, "run/scrap", 0, 10)
    assert_same_files(download(client, job, "run/"), new)


def everyday_work(client, job, gcs):
    read_twice(client, job, gcs)
    overwrite_and_read(client, job, gcs)
