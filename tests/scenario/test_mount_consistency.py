"""When a mount shows a change. Unless a test says otherwise, no trust runs out during it."""

import os

import pytest

from tests.support import MIB, wait_until
from tests.support.mount import drop_pages, failing_with


@pytest.fixture
def cache(make_cache):
    return make_cache(metadata_ttl="1h")


def test_writes_through_the_daemon_show(gcs, cache, mount):
    gcs.put("data/run/latest", b"old")
    assert os.listdir(mount / "run") == ["latest"]
    assert (mount / "run/latest").read_bytes() == b"old"

    cache.put("data/run/latest", b"newer")
    wait_until(lambda: (mount / "run/latest").stat().st_size == 5)
    assert (mount / "run/latest").read_bytes() == b"newer"

    cache.delete("data/run/latest")
    wait_until(lambda: not (mount / "run/latest").exists())
    wait_until(lambda: not (mount / "run").exists())


def test_list_ttl_does_not_hide_a_new_folder_from_a_rank_that_polls(gcs, make_cache, make_mount):
    gcs.put("data/other", b"")
    mount = make_mount(make_cache(list_ttl="1h"), "gs://data")
    assert not (mount / "step/_SUCCESS").exists()

    gcs.put("data/step/_SUCCESS", b"")

    assert (mount / "step/_SUCCESS").exists()


def test_rank_that_polls_sees_a_new_object_at_once(gcs, mount):
    gcs.put("data/step/part", b"part")
    assert os.listdir(mount / "step") == ["part"]
    assert not (mount / "step/_SUCCESS").exists()
    assert not (mount / "next").exists()

    gcs.put("data/step/_SUCCESS", b"")
    gcs.put("data/next/part", b"part")

    assert (mount / "step/_SUCCESS").is_file()
    assert (mount / "next").is_dir()
    assert os.listdir(mount / "step") == ["_SUCCESS", "part"]


@pytest.mark.parametrize("size", [0, 100, 2 * MIB])
def test_open_does_not_rely_on_a_listing(gcs, mount, size):
    gcs.put_synthetic("data/replaced", size)
    gcs.put_synthetic("data/deleted", size)
    assert len(os.listdir(mount.path)) == 2

    new = gcs.put_synthetic("data/replaced", size + 1)
    gcs.delete("data/deleted")

    assert (mount / "replaced").read_bytes() == new.read(0, new.size)
    with failing_with("ENOENT"):
        (mount / "deleted").read_bytes()


def test_large_file_is_checked_once_at_each_open(gcs, mount):
    gcs.put_synthetic("data/model", 2 * MIB)
    (mount / "model").read_bytes()
    gcs.log.clear()

    (mount / "model").read_bytes()
    assert [request.method for request in gcs.requests()] == ["HEAD"]

    new = gcs.put_synthetic("data/model", 2 * MIB)
    assert (mount / "model").read_bytes() == new.read(0, new.size)


@pytest.mark.parametrize("news", ["expiry", "listing", "restart"])
def test_small_file_is_trusted_until_the_daemon_stops_trusting_it(gcs, cache, mount, news):
    gcs.put("data/labels", b"old")
    for _ in range(2):
        assert (mount / "labels").read_bytes() == b"old"
    gcs.put("data/labels", b"new")
    assert (mount / "labels").read_bytes() == b"old"

    {"expiry": cache.expire, "listing": lambda: cache.list("data"), "restart": cache.restart}[news]()

    wait_until(lambda: (mount / "labels").read_bytes() == b"new")


def test_lease_is_what_is_left_of_the_daemons_trust(gcs, make_cache):
    cache = make_cache(metadata_ttl="1h", config="[rule live]\nprefix = gs://data/run/latest\nmetadata-ttl = 7s\n")
    gcs.put("data/small", b"small")
    gcs.put_synthetic("data/large", 2 * MIB)

    def lease(method, target):
        return int(cache.request(method, target, headers={"Gcscache-Lease": "yes"}).headers["Gcscache-Lease"])

    first = lease("GET", "/data/small")
    assert 3_000_000 < first <= 3_595_000
    wait_until(lambda: lease("HEAD", "/data/small") < first)
    assert lease("GET", "/data/large") == 0
    assert lease("GET", "/storage/v1/b/data/o") == 3_600_000
    assert lease("GET", "/storage/v1/b/data/o?prefix=run/") == 7000


def test_negative_ttl_and_list_ttl_hold(gcs, make_cache, make_mount):
    cache = make_cache(negative_ttl="1h", config="[rule listed]\nprefix = gs://data/listed/\nlist-ttl = 1h\n")
    mount = make_mount(cache, "gs://data")
    gcs.put("data/listed/first", b"1")
    assert (os.listdir(mount / "listed"), (mount / "missing").exists()) == (["first"], False)
    gcs.put("data/listed/second", b"2")
    gcs.put("data/missing", b"3")
    gcs.log.clear()

    assert (os.listdir(mount / "listed"), (mount / "missing").exists()) == (["first"], False)
    assert gcs.requests() == []


@pytest.mark.parametrize("versioning", [False, True])
def test_open_file_keeps_its_generation_or_goes_stale(gcs, mount, versioning):
    gcs.create_bucket("data", versioning=versioning)
    old = gcs.put_synthetic("data/model", 24 * MIB)

    with (mount / "model").open("rb", buffering=0) as file:
        assert file.read(100) == old.read(0, 100)
        new = gcs.put_synthetic("data/model", 24 * MIB)
        with (mount / "model").open("rb") as reopened:
            assert os.pread(reopened.fileno(), 100, 20 * MIB) == new.read(20 * MIB, 20 * MIB + 100)
            assert os.fstat(reopened.fileno()).st_ino != os.fstat(file.fileno()).st_ino

        drop_pages(file.fileno())
        if versioning:
            assert os.pread(file.fileno(), 100, 20 * MIB) == old.read(20 * MIB, 20 * MIB + 100)
        else:
            with failing_with("ESTALE"):
                os.pread(file.fileno(), 100, 20 * MIB)
