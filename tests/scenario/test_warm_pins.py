"""`warm --pin`, rules with `warm`, and `evict`."""

import os
import re
import shutil
import signal
import subprocess

import pytest

from tests.origin import VM_IDENTITY, Status
from tests.support import HIT, KIB, MIB, MISS, put_unnumbered, read_onto_disk, wait_until
from tests.support.faulty_disk import HANG, WRITES, FaultyDisk
from tests.support.seeing import AS_NOBODY, ME
from tests.support.warming import assert_on_disk, data_paths, wait_for_warms, warm
from tests.support.wire import send_batch

RULES = """
[rule datasets]
prefix = gs://data/sets/
warm = yes

[rule archive]
prefix = gs://data/sets/archive/
warm = no

[rule kept]
prefix = gs://data/sets/archive/kept/
warm = yes
"""


def evict(cache, *urls):
    result = cache.command("evict", *urls)
    assert result.returncode == 0, result.stderr
    return result


def pins(cache):
    return cache.request("GET", "/_gcscache/warm").json()["pins"]


def come_back_with_blank_disks(gcs, cache, **changes):
    cache.kill()
    shutil.rmtree(cache.cache_dirs[0])
    gcs.log.clear()
    cache.start(**changes)


@pytest.mark.concurrent
def test_pinned_data_outlasts_pressure_and_restarts(gcs, make_cache):
    cache = make_cache(cache_size="32M")
    early, late = put_unnumbered(gcs, 3, MIB, "data/pinned/early/"), put_unnumbered(gcs, 3, MIB, "data/pinned/late/")
    read_onto_disk(cache, early)
    warm(cache, "--pin", "gs://data/pinned/")
    gcs.access.permit(VM_IDENTITY, "", "read")  # so that no refill can hide a loss

    for dataset in ("a", "b"):
        read_onto_disk(cache, put_unnumbered(gcs, 40, MIB, f"data/{dataset}/"))
        cache.restart()

    assert_on_disk(gcs, cache, early + late)


def test_pins_refill_blank_disks_with_what_is_there_now(gcs, cache):
    versions = [gcs.put_synthetic(f"data/{name}", 100 * KIB) for name in ("set/a", "glob/a.tar", "named")]
    for name in ("glob/a.json", "named-not", "warmed"):
        gcs.put(f"data/{name}", b"x")
    warm(cache, "--pin", "gs://data/set/", "gs://data/glob/*.tar", "--from-file", "-", stdin="gs://data/named")
    warm(cache, "--pin", "gs://data/set/")
    warm(cache, "gs://data/warmed")
    versions.append(gcs.put_synthetic("data/set/later", 3 * MIB))

    come_back_with_blank_disks(gcs, cache)

    wait_for_warms(cache)
    assert pins(cache) == ["gs://data/set/", "gs://data/glob/*.tar", "gs://data/named"]
    assert sorted(data_paths(gcs)) == sorted(version.path for version in versions)
    assert_on_disk(gcs, cache, versions)


def test_rules_are_warmed_at_the_start_and_after_a_reload(gcs, make_cache):
    for name in ("sets/a", "sets/archive/b", "sets/archive/kept/c", "more/d"):
        gcs.put(f"data/{name}", b"x")

    cache = make_cache(config=RULES)

    assert [job["cached_objects"] for job in wait_for_warms(cache)] == [2]
    assert sorted(data_paths(gcs)) == ["data/sets/a", "data/sets/archive/kept/c"]
    gcs.log.clear()
    cache.settings["config"].write_text(RULES + "[rule more]\nprefix = gs://data/more/\nwarm = yes\n")
    cache.send_signal(signal.SIGHUP)
    assert wait_until(lambda: data_paths(gcs)) == ["data/more/d"]


@pytest.mark.slow
def test_refill_waits_for_gcs_to_become_reachable(gcs, make_cache):
    version = gcs.put("data/sets/a", b"x")

    with gcs.inject(Status(503), times=None):
        cache = make_cache(config=RULES)
        cache.wait_for_log("warming had 1 failure")

    wait_until(lambda: data_paths(gcs) == [version.path])


def test_pin_beyond_its_share_gets_a_warning(gcs, make_cache):
    cache = make_cache(cache_size="32M", pin_share="10%")
    put_unnumbered(gcs, 8, MIB)

    assert "raise pin-share" in warm(cache, "--pin", "gs://data/").stderr
    assert cache.metric("disk_pinned_bytes") <= 4 * MIB


REMOVALS = {
    "xml": lambda cache: cache.delete("data/ckpt/old"),
    "json": lambda cache: cache.delete("data/ckpt/old", api="json"),
    "batch": lambda cache: send_batch(cache, "DELETE /storage/v1/b/data/o/ckpt%2Fold"),
    "move": lambda cache: cache.request("POST", "/storage/v1/b/data/o/ckpt%2Fold/moveTo/o/archived", b""),
}


@pytest.mark.parametrize("removal", REMOVALS)
def test_deleted_object_gives_its_pinned_space_back(gcs, cache, removal):
    gcs.put_synthetic("data/ckpt/old", 8 * MIB)
    gcs.put("data/other", b"x")
    warm(cache, "--pin", "gs://data/ckpt/")
    assert cache.metric("disk_pinned_bytes") >= 8 * MIB

    assert REMOVALS[removal](cache).status < 300

    warm(cache, "--pin", "gs://data/other")  # has the pins looked over now, and not once the share is full
    assert cache.metric("disk_pinned_bytes") <= MIB


def test_refused_delete_leaves_a_pinned_object_cached(gcs, cache):
    version = gcs.put_synthetic("data/ckpt/old", 3 * MIB)
    warm(cache, "--pin", "gs://data/ckpt/")

    assert cache.delete(version.path, api="json", ifGenerationMatch=1).status == 412

    assert_on_disk(gcs, cache, [version])


def test_warm_has_only_the_room_that_other_pins_leave(gcs, make_cache):
    cache = make_cache(cache_size="64M")
    pinned = put_unnumbered(gcs, 40, MIB, "data/pinned/")
    put_unnumbered(gcs, 30, MIB, "data/set/")
    warm(cache, "--pin", "gs://data/pinned/")

    assert "only its beginning is warmed" in warm(cache, "gs://data/set/").stderr

    assert 10 * MIB <= wait_for_warms(cache)[-1]["cached_bytes"] <= 18 * MIB
    listed = "".join(f"gs://{version.path}\n" for version in pinned)
    assert "warning" not in warm(cache, "gs://data/pinned/").stderr
    assert "warning" not in warm(cache, "--from-file", "-", stdin=listed).stderr


def test_pin_that_cannot_be_saved_is_refused(gcs, make_cache, tmp_path):
    gcs.put("data/x", b"x")
    cache = make_cache(state_dir=tmp_path / "state")
    (tmp_path / "state/pins.new").mkdir(parents=True)

    assert "state-dir" in warm(cache, "--pin", "gs://data/", status=1).stderr
    assert pins(cache) == []


@pytest.mark.concurrent
@pytest.mark.parametrize(
    ("command", "expected"), [(("warm", "--pin", "gs://data/b"), "abc"), (("evict", "gs://data/a"), "c")]
)
def test_state_dir_that_hangs_holds_up_only_changes_of_the_pins(gcs, make_cache, background, command, expected):
    cache = make_cache(workers=1, start=False)
    disk = FaultyDisk(cache)
    cache.start()
    versions = [gcs.put(f"data/{name}", b"x") for name in "abcd"]
    warm(cache, "--pin", "gs://data/a")

    with disk.suffering(HANG, WRITES, under=cache.settings["state_dir"]):
        first = background(cache.command, *command)
        wait_until(lambda: disk.struck, "the pins are being saved")
        second = background(warm, cache, "--pin", "gs://data/c")
        assert cache.verify(versions[1]) == MISS
        warm(cache, "gs://data/d")
        assert pins(cache) == ["gs://data/a"]

    assert first.result().returncode == second.result().returncode == 0
    cache.restart()
    assert pins(cache) == [f"gs://data/{name}" for name in expected]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_pins_record_who_made_them_and_the_log_says_who_released_them(gcs, cache):
    def as_nobody(route, *lines):
        curl = ["curl", "-sSf", "--data-binary", "".join(f"prefix {line}\n" for line in lines)]
        subprocess.run([*AS_NOBODY, *curl, f"{cache.url}/_gcscache/{route}"], check=True, capture_output=True)

    def listed():
        return warm(cache, "--list").stdout.partition("PINNED\n")[2].splitlines()

    for name in ("a/1", "a/2", "b/1", "c"):
        gcs.put(f"data/{name}", b"x")
    cache.stop()
    cache.settings["state_dir"].mkdir(exist_ok=True)
    (cache.settings["state_dir"] / "pins").write_text("prefix data/c\n")  # As earlier versions wrote it.
    cache.start()

    warm(cache, "--pin", "gs://data/a/1")
    as_nobody("pin", "data/a/1", "data/a/2", "data/b/1")
    cache.restart()
    assert listed() == ["gs://data/c", "gs://data/a/1  by root", "gs://data/a/2  by nobody", "gs://data/b/1  by nobody"]

    assert cache.command("evict", "gs://data/a/").stdout.endswith("released 2 pins, made by root and nobody\n")
    as_nobody("evict", "data/c")
    assert listed() == ["gs://data/b/1  by nobody"]
    assert re.findall(r"\w+ (?:pins|evicts) gs:.*", cache.log) == [
        "root pins gs://data/a/1",
        "nobody pins gs://data/a/1 and 2 more",
        "root evicts gs://data/a/, which releases 2 pins, made by root and nobody",
        "nobody evicts gs://data/c, which releases 1 pin",
    ]


def test_every_member_of_a_group_knows_who_made_a_pin(gcs, make_group):
    first, second = make_group(2)
    gcs.put("data/x", b"x")

    warm(first, "--pin", "gs://data/")

    assert f"gs://data/  by {ME}\n" in warm(second, "--list").stdout


def test_warm_that_failed_is_not_listed_as_done(gcs, cache):
    gcs.put("data/good", b"x")
    gcs.inject(Status(403), path=gcs.put("data/bad", b"x").path, times=None)

    assert [cache.command("warm", f"gs://data/{name}").returncode for name in ("good", "bad", "none")] == [0, 1, 1]

    assert re.findall(r"warm +(\w+) +gs:", warm(cache, "--list").stdout) == ["done", "failed", "failed"]


def test_damaged_line_of_the_pin_file_costs_only_that_pin(gcs, make_cache, tmp_path):
    gcs.put("data/x", b"x")
    (tmp_path / "pins").write_bytes(b"\0\xff\nprefix other/\nprefix data/")

    cache = make_cache(state_dir=tmp_path, allow_bucket="data")

    wait_for_warms(cache)
    assert "pins:1: ignoring this pin" in cache.log
    assert {request.bucket for request in gcs.requests()} == {"data"}
    assert data_paths(gcs) == ["data/x"]


def test_evict_drops_data_names_and_pins_under_its_prefix_only(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    dropped = [gcs.put_synthetic("data/a/small", KIB), gcs.put_synthetic("data/a/large", 3 * MIB)]
    kept = gcs.put("data/ab", b"x")
    warm(cache, "--pin", "gs://data/a/", "gs://data/ab")

    result = evict(cache, "gs://data/a/")

    assert result.stdout == f"gs://data/a/: evicted 2 objects, 3.00 MiB, and released 1 pin, made by {ME}\n"
    assert (cache.verify(dropped[0]), cache.verify(kept)) == (MISS, HIT)
    cache.restart()
    assert pins(cache) == ["gs://data/ab"]
    assert cache.verify(dropped[1]) == MISS
    assert gcs.paths("data") == ["data/a/large", "data/a/small", "data/ab"]


def test_evict_drops_what_has_just_been_read(gcs, cache):
    version = gcs.put("data/x", b"abc")

    for _ in range(3):
        assert cache.verify(version) == MISS
        evict(cache, "gs://data/")


def test_evict_inside_a_wider_pin_says_that_it_stays(gcs, cache):
    gcs.put("data/set/a", b"x")
    warm(cache, "--pin", "gs://data/set/")

    assert "gs://data/set/ is still pinned" in evict(cache, "gs://data/set/a").stderr
    evict(cache, "gs://data/set/")
    assert (pins(cache), cache.metric("disk_pinned_bytes")) == ([], 0)


@pytest.mark.concurrent
def test_evict_is_not_undone_by_a_warm_under_way(gcs, cache, background):
    dropped, kept = put_unnumbered(gcs, 10, 5 * MIB, "data/a/"), put_unnumbered(gcs, 2, MIB, "data/b/")

    with gcs.hold_next_response(operation="read", times=None) as gate:
        warm(cache, "--detach", "--pin", "gs://data/a/", "gs://data/b/")
        gate.wait_until_reached()
        evicting = background(evict, cache, "gs://data/a/")
        wait_until(lambda: pins(cache) == ["gs://data/b/"])
    evicting.result()

    wait_for_warms(cache)
    assert_on_disk(gcs, cache, kept)
    assert {cache.verify(version, (0, KIB)) for version in dropped} == {MISS}
