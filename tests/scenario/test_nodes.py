"""Two machines, each with a daemon on its default TTLs, share one bucket."""

import random
import sys
import time

import pytest

from tests.support import HIT, MIB


@pytest.fixture
def writer(make_cache):
    return make_cache()


@pytest.fixture
def reader(make_cache):
    return make_cache()


def test_marker_that_has_changed_before_is_current_within_a_second(writer, reader):
    writer.put("data/run/latest", b"step-1")
    assert reader.get("data/run/latest").body == b"step-1"
    writer.put("data/run/latest", b"step-2")
    reader.expire()
    assert reader.get("data/run/latest").body == b"step-2"

    writer.put("data/run/latest", b"step-3")
    time.sleep(1)
    assert reader.get("data/run/latest").body == b"step-3"

    writer.put("data/run/latest", b"step-400")
    assert reader.stat("data/run/latest").json()["size"] == "8"

    writer.delete("data/run/latest")
    time.sleep(1)
    assert reader.get("data/run/latest").status == 404


@pytest.mark.parametrize("history", ["overwritten-here", "deleted-there", "before-a-restart"])
def test_every_kind_of_change_marks_the_name(writer, reader, history):
    writer.put("data/run/latest", b"step-1")
    assert reader.get("data/run/latest").body == b"step-1"
    if history == "deleted-there":
        writer.delete("data/run/latest")
        reader.expire()
        assert reader.get("data/run/latest").status == 404
    (reader if history == "overwritten-here" else writer).put("data/run/latest", b"step-2")
    if history == "before-a-restart":
        reader.restart()
    assert reader.get("data/run/latest").body == b"step-2"

    writer.put("data/run/latest", b"step-3")
    time.sleep(1)

    assert reader.get("data/run/latest").body == b"step-3"


def test_name_that_never_changed_keeps_the_whole_ttl(gcs, writer, reader):
    writer.put("data/sample", b"x")
    version = gcs.object("data/sample")
    for node in (writer, reader):
        node.verify(version)
        node.expire()
        node.verify(version)

    time.sleep(1.1)

    assert [writer.verify(version), reader.verify(version)] == [HIT, HIT]


def test_job_started_by_run_sees_all_earlier_writes(writer, make_cache):
    reader = make_cache(negative_ttl="1h", list_ttl="1h")
    job = """if True:
        import json, os, urllib.request
        def get(path):
            return urllib.request.urlopen(os.environ["STORAGE_EMULATOR_HOST"] + path).read().decode()
        print(get("/data/config"), get("/data/done"), len(json.loads(get("/storage/v1/b/data/o"))["items"]))
    """
    writer.put("data/config", b"old")
    assert (reader.get("data/config").body, reader.get("data/done").status) == (b"old", 404)
    assert len(reader.list("data").json()["items"]) == 1
    writer.put("data/config", b"new")
    writer.put("data/done", b"yes")

    result = reader.command("run", "--require", "--", sys.executable, "-c", job)

    assert (result.returncode, result.stdout) == (0, "new yes 2\n"), result.stderr


@pytest.mark.parametrize("new_size", [11 * MIB, 12 * MIB, 13 * MIB], ids=["shorter", "same-size", "longer"])
def test_gcsfs_opens_the_whole_new_checkpoint(writer, reader, make_gcsfs, new_size):
    saving, loading = make_gcsfs(writer), make_gcsfs(reader)

    for step, size in enumerate([12 * MIB, new_size]):
        checkpoint = random.Random(step).randbytes(size)
        with saving.open("data/run/model.pt", "wb") as file:
            file.write(checkpoint)

        with loading.open("data/run/model.pt", block_size=MIB) as file:
            assert b"".join(iter(lambda: file.read(MIB), b"")) == checkpoint


def test_gcsfs_gets_one_whole_version_of_a_small_file(writer, reader, make_gcsfs):
    loading = make_gcsfs(reader)

    def load():
        with loading.open("data/run/state.json") as file:
            return file.read()

    writer.put("data/run/state.json", b"short")
    assert load() == b"short"
    writer.put("data/run/state.json", b"much longer")

    assert load() in (b"short", b"much longer")
    reader.expire()
    assert load() == b"much longer"
