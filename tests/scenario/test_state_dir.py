"""What is in state-dir belongs to one host and the paths of its cache."""

import shutil
import sys

import pytest

from tests.support import MIB, wait_until
from tests.support.parallel import CONFIG, Session


def pins(cache):
    return cache.request("GET", "/_gcscache/warm").json()["pins"]


def pin(cache, url):
    assert cache.command("warm", "--pin", url).returncode == 0


@pytest.fixture(autouse=True)
def _objects(gcs):
    for name in "ab":
        gcs.put(f"data/{name}/x", name.encode())


def test_other_cache_neither_adopts_nor_disturbs_the_pins(make_cache):
    first = make_cache(state_dir=None)
    pin(first, "gs://data/a/")
    first.stop()

    second = make_cache(state_dir=None)
    assert pins(second) == [] and "another host or cache uses the same state-dir" in second.log
    pin(second, "gs://data/b/")

    second.restart()
    first.start()
    assert (pins(first), pins(second)) == (["gs://data/a/"], ["gs://data/b/"])


def test_other_host_with_the_same_home_and_paths_has_pins_of_its_own(make_cache):
    cache = make_cache(state_dir=None, node_name="node-1")
    pin(cache, "gs://data/a/")

    cache.restart(node_name="node-2")
    assert pins(cache) == []

    cache.restart(node_name="node-1")
    assert pins(cache) == ["gs://data/a/"]


def test_host_without_a_node_name_goes_by_its_host_name(make_cache):
    rename = "import os, socket, sys; socket.sethostname(os.environ['HOST']); os.execvp(sys.argv[1], sys.argv[1:])"
    wrapper = ["unshare", "-r", "--uts", sys.executable, "-c", rename]
    cache = make_cache(state_dir=None, wrapper=wrapper, environment={"HOST": "node-1"})
    pin(cache, "gs://data/a/")

    cache.environment["HOST"] = "node-2"
    cache.restart()
    assert pins(cache) == []

    cache.restart(node_name="node-1")
    assert pins(cache) == ["gs://data/a/"]


def test_daemon_that_cannot_start_leaves_the_state_as_it_found_it(make_cache):
    cache = make_cache()
    state = cache.settings["state_dir"]
    pin(cache, "gs://data/a/")
    (state / "owner").unlink()  # as the first release left it

    def fail_to_start(**settings):
        mistake = make_cache(state_dir=state, listen=cache.settings["listen"], start=False, **settings)
        mistake.launch()
        assert mistake.wait() == 1

    fail_to_start()
    cache.restart()
    assert pins(cache) == ["gs://data/a/"]

    fail_to_start(cache_dir=cache.settings["cache_dir"])
    assert (state / "owner").is_symlink()


@pytest.mark.parametrize(
    ("settings", "name"), [({"state_dir": None}, "old"), ({}, "new")], ids=["spot-vm", "pod-with-a-new-name"]
)
def test_wiped_disks_are_refilled_in_whatever_order_they_are_named(gcs, make_cache, tmp_path, settings, name):
    disks = [tmp_path / "ssd-0/cache", tmp_path / "ssd-1/cache"]
    cache = make_cache(cache_dir=disks, node_name="old", **settings)
    pin(cache, "gs://data/a/")
    cache.stop()

    for disk in disks:
        shutil.rmtree(disk)
    cache.start(cache_dir=disks[::-1], node_name=name)

    cache.wait_for_metric("disk_pinned_bytes", 1)
    assert pins(cache) == ["gs://data/a/"]


def test_upload_waits_for_its_own_cache_and_state_without_an_owner_goes_to_the_first(gcs, make_cache):
    cache = make_cache(config=CONFIG)
    state, data = cache.settings["state_dir"], bytes(8 * MIB)
    pin(cache, "gs://data/a/")
    session = Session(cache, "data/ckpt/model")
    session.chunk(data, 0, 7 * MIB)
    cache.kill()

    make_cache(config=CONFIG, state_dir=state).stop()
    assert len(list(state.glob("uploads/*"))) == 1 and gcs.requests(operation="multipart-abort") == []

    (state / "owner").unlink()  # as the first release left it
    cache.start()
    assert pins(cache) == ["gs://data/a/"]
    wait_until(lambda: not list(state.glob("uploads/*")), "the upload is cleaned up")
