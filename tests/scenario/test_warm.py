"""`warm`: the daemon fetches a dataset onto its disks before, or while, a job reads it."""

import errno
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.origin import VM_IDENTITY, FlipByte, Reset, Status
from tests.support import KIB, MIB, put_unnumbered, read_onto_disk, sampling, wait_until
from tests.support.datasets import first_byte
from tests.support.faulty_disk import HANG, WRITES, FaultyDisk
from tests.support.warming import assert_on_disk, data_paths, wait_for_warms, warm


@pytest.mark.concurrent
def test_prefix_is_fetched_once_onto_the_disk(gcs, cache):
    sizes = [0, 1, 20 * KIB, 100 * KIB, MIB, 4 * MIB + 1, 30 * MIB]
    wanted = [version for size in sizes for version in put_unnumbered(gcs, 2, size, f"data/train/{size}/")]
    gcs.put("data/trail", b"x")
    gcs.put("data/trainer", b"x")

    result = warm(cache, "gs://data/train/")

    assert result.stdout.startswith("14 objects cached, 70.2 MiB: fetched 70.2 MiB in ")
    assert gcs.data_bytes_sent() == 2 * sum(sizes)
    assert (cache.metric("disk_write_queue_bytes"), cache.metric("read_ahead_bytes_total")) == (0, 0)
    assert_on_disk(gcs, cache, wanted)


def test_repeat_costs_a_listing_and_fetches_only_what_changed(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    put_unnumbered(gcs, 30, 10 * KIB)
    gcs.put_synthetic("data/large", 6 * MIB)
    warm(cache, "gs://data")
    cache.wait_for_disk()
    cache.kill()
    cache.start()
    gcs.log.clear()

    assert warm(cache, "gs://data").stdout == "31 objects cached, 6.29 MiB: nothing fetched\n"
    assert [request.operation for request in gcs.requests()] == ["list"]

    cache.get("data/aaaaa")
    changed, added = gcs.put("data/aaaaa", b"changed"), gcs.put("data/new", b"added")
    gcs.log.clear()
    warm(cache, "gs://data")
    assert sorted(data_paths(gcs)) == [changed.path, added.path]
    assert_on_disk(gcs, cache, [changed, added])


def test_partly_cached_object_is_completed(gcs, cache):
    version = gcs.put_synthetic("data/shard", 12 * MIB)
    for block in (2, 7):
        cache.verify(version, (block * MIB, (block + 1) * MIB))

    warm(cache, "gs://data/shard")

    assert gcs.data_bytes_sent() == version.size
    assert_on_disk(gcs, cache, [version])


def test_glob_and_several_prefixes(gcs, cache):
    for name in ("a/x.tar", "a/x.json", "a/deep/y.tar", "b/z", "c/z"):
        gcs.put(f"data/{name}", b"x")
    gcs.put("other/w", b"x")

    warm(cache, "gs://data/a/*.tar", "gs://data/b", "gs://other/")

    assert sorted(data_paths(gcs)) == ["data/a/x.tar", "data/b/z", "other/w"]


def test_many_pages_are_counted_ahead_and_all_fetched(gcs, cache):
    gcs.backend.page_size = 100
    gcs.put_dataset("data/{:05}", 2500, 10)

    with gcs.hold_next_response(operation="read", times=None):
        warm(cache, "--detach", "gs://data/")
        wait_until(lambda: cache.request("GET", "/_gcscache/warm").json()["jobs"][0]["objects"] == 2500)

    [job] = wait_for_warms(cache)
    assert (job["cached_objects"], job["cached_bytes"], gcs.data_bytes_sent()) == (2500, 25000, 25000)


@pytest.mark.concurrent
@pytest.mark.parametrize(("count", "size"), [(100, 50 * KIB), (1, 200 * MIB)], ids=["small", "large"])
def test_more_than_32_fetches_run_at_once(gcs, make_cache, count, size):
    cache = make_cache(memory="512M", cache_size="256M")
    put_unnumbered(gcs, count, size)

    with gcs.hold_next_response(operation="read", times=None, where=lambda r: count > 1 or not r.covers(0)) as gate:
        warm(cache, "--detach", "gs://data/")
        gate.wait_until_reached(33)
        cache.stop()


@pytest.mark.concurrent
def test_reads_go_on_while_a_warm_is_stuck_and_share_its_fetches(gcs, make_cache, background):
    cache = make_cache(memory="32M")
    dataset = put_unnumbered(gcs, 6, 5 * MIB, "data/train/")

    with gcs.hold_next_response(path="data/train/*", operation="read", after_bytes=KIB, times=None):
        warming = background(warm, cache, "gs://data/train/")
        # The first runs of two objects have their memory, which the other's read-ahead would otherwise take.
        cache.wait_for_metric("warm_fetched_bytes_total", 8 * MIB)
        cache.verify(gcs.put_synthetic("data/other", 20 * MIB))
        read = background(cache.verify, dataset[0])
        cache.wait_for_metric("read_misses_total", 2)

    read.result()
    warming.result()
    assert gcs.data_bytes_sent(dataset[0].path) == dataset[0].size


def test_warm_narrows_while_clients_wait_for_gcs(gcs, make_cache, background):
    cache = make_cache(memory="256M")
    put_unnumbered(gcs, 150, KIB, "data/warm/")

    with gcs.hold_next_response(path="data/warm/*", times=None) as warming:
        with gcs.hold_next_response(path="data/read/*", times=None) as reading:
            reads = [background(cache.verify, version) for version in put_unnumbered(gcs, 8, KIB, "data/read/")]
            reading.wait_until_reached(8)
            warm(cache, "--detach", "gs://data/warm/")
            warming.wait_until_reached(64)
            assert cache.metric("upstream_requests_active") == 8 + 64
        warming.wait_until_reached(150)

    for read in reads:
        read.result()


@pytest.mark.unsanitized
def test_dataset_far_larger_than_memory_loses_no_write(gcs, make_cache):
    cache = make_cache(memory="32M", cache_size="256M")
    versions = put_unnumbered(gcs, 2, 80 * MIB)

    with sampling(cache.memory_usage) as memory:
        warm(cache, "gs://data/")

    assert max(memory) <= 32 * MIB
    assert (gcs.data_bytes_sent(), cache.metric("disk_skipped_bytes_total")) == (160 * MIB, 0)
    assert_on_disk(gcs, cache, versions)


def test_next_object_waits_while_the_window_leaves_no_room_for_its_first_bytes(gcs, make_cache):
    cache = make_cache(memory="32M")
    first, _ = put_unnumbered(gcs, 2, 9 * MIB)

    with gcs.hold_next_response("GET", first.path, where=lambda request: first_byte(request) > 0, times=None):
        warm(cache, "--detach", "gs://data/")
        cache.wait_for_metric("warm_fetched_bytes_total", first.size)
        wait_until(lambda: len(gcs.requests("GET", first.path)) == 4, "all of the first object is asked for")
        assert data_paths(gcs) == [first.path]

    wait_for_warms(cache)
    assert gcs.data_bytes_sent() == 18 * MIB


@pytest.mark.concurrent
def test_warm_waits_for_a_disk_that_hangs_for_a_while(gcs, make_cache, background):
    cache = make_cache(memory="32M", disk_timeout="200ms", start=False)
    disk = FaultyDisk(cache)
    cache.start()
    versions = put_unnumbered(gcs, 10, 3 * MIB)

    with disk.suffering(HANG, WRITES):
        warming = background(warm, cache, "gs://data/")
        cache.wait_for_metric("disks_degraded")
        assert gcs.data_bytes_sent() <= 12 * MIB

    warming.result()
    assert gcs.data_bytes_sent() == 30 * MIB
    cache.settings["disk_timeout"] = "60s"
    assert_on_disk(gcs, cache, versions)


@pytest.mark.concurrent
@pytest.mark.parametrize("disks", ["a", "ab"], ids=["one disk", "two disks"])
def test_warm_that_starts_during_a_slow_write_warms_all(gcs, make_cache, tmp_path, disks):
    directories = [tmp_path / name for name in disks]
    cache = make_cache(cache_dir=directories, cache_size="64M", disk_timeout="200ms", start=False)
    disk = FaultyDisk(cache)
    cache.start()
    versions = put_unnumbered(gcs, 40, MIB, "data/set/")

    # The second disk alone is too small for the set, so the bytes must not outrun the first one's recovery.
    def is_held(request):
        return len(disks) > 1 and request.name.startswith("set/")

    with gcs.hold_next_request(where=is_held, times=None):
        with disk.suffering(HANG, WRITES, under=tmp_path / "a/segments", period=0):
            cache.verify(gcs.put_synthetic("data/other", MIB))
            cache.wait_for_metric("disks_degraded")
            assert "warning" not in warm(cache, "--detach", "gs://data/set/").stderr
        wait_until(lambda: cache.metric("disks_degraded") == 0, "the disk is back")

    (job,) = wait_for_warms(cache)
    assert (job["state"], job["cached_objects"]) == ("done", 40)
    cache.settings["disk_timeout"] = "60s"
    assert_on_disk(gcs, cache, versions)


def test_warm_tries_a_disk_whose_last_writes_failed(gcs, make_cache):
    cache = make_cache(start=False)
    disk = FaultyDisk(cache)
    cache.start()
    versions = put_unnumbered(gcs, 4, MIB)
    with disk.suffering(errno.ENOSPC, WRITES, under=cache.cache_dirs[0] / "segments"):
        read_onto_disk(cache, versions)
    assert cache.metric("disks_degraded") == 1

    warm(cache, "gs://data/")

    assert_on_disk(gcs, cache, versions)


@pytest.mark.slow
def test_disk_that_stays_broken_fails_the_warm(gcs, make_cache):
    cache = make_cache(start=False)
    disk = FaultyDisk(cache)
    cache.start()
    put_unnumbered(gcs, 10, MIB)

    with disk.suffering(errno.EIO, WRITES):
        assert "no cache disk takes it" in warm(cache, "gs://data/", status=1).stderr


def test_warm_displaces_a_dataset_that_fills_the_cache(gcs, make_cache):
    cache = make_cache(cache_size="32M")
    old, new = put_unnumbered(gcs, 40, MIB, "data/old/"), put_unnumbered(gcs, 5, 4 * MIB, "data/new/")
    for _ in range(2):
        read_onto_disk(cache, old)

    warm(cache, "gs://data/new/")

    assert_on_disk(gcs, cache, new)


def test_data_that_cannot_fit_gets_a_warning_first_and_its_beginning_is_kept(gcs, make_cache):
    cache = make_cache(cache_size="32M")
    versions = put_unnumbered(gcs, 50, 2 * MIB)

    with gcs.hold_next_response(operation="read", times=None):
        result = warm(cache, "--detach", "gs://data/")

    assert re.search(r"the data is 100 MiB and the cache has room for 28\.\d MiB", result.stderr)
    wait_for_warms(cache)
    assert_on_disk(gcs, cache, versions[:14])


def test_failures_are_named_and_the_rest_is_warmed(gcs, cache):
    good, _, _ = (gcs.put_synthetic(f"data/{name}", 100 * KIB) for name in ("good", "secret", "damaged\x1b[2J"))
    gcs.access.permit(VM_IDENTITY, "data/secret")
    gcs.access.permit(VM_IDENTITY, "data/unlisted/", "read")
    gcs.inject(FlipByte(), path="data/damaged*", times=None)
    gcs.inject(Status(403), operation="list", where=lambda request: request.query["prefix"] == "unlisted/")

    urls = ["gs://data/", "gs://data/typo", "gs://data/unlisted/", "gs://no-such-bucket/"]
    result = warm(cache, *urls, "--from-file", "-", stdin="gs://data/missing\n", status=1)

    for line in [
        "gs://data/secret: GCS refuses to let the daemon read it",
        "gs://data/typo: it matches no object",
        "gs://data/unlisted/: GCS refuses to list it (HTTP 403)",
        "gs://no-such-bucket/: GCS refuses to list it (HTTP 404): The specified bucket does not exist.",
        "gs://data/missing: no such object",
        "[2J: the bytes that GCS sent do not match its CRC32C",
    ]:
        assert line in result.stderr
    assert "\x1b" not in result.stderr
    assert result.stdout.startswith("1 object cached")
    assert_on_disk(gcs, cache, [good])


def test_only_the_first_hundred_failures_are_named(cache):
    result = warm(cache, "--from-file", "-", stdin="".join(f"gs://data/{n}\n" for n in range(130)), status=1)

    assert result.stderr.count("no such object") == 100
    assert "and 30 more failures" in result.stderr


@pytest.mark.concurrent
def test_passing_faults_are_not_failures(gcs, cache):
    versions = put_unnumbered(gcs, 30, 100 * KIB, "data/small/") + put_unnumbered(gcs, 2, 10 * MIB, "data/large/")
    gcs.inject(Status(503), operation="list")
    gcs.inject_randomly(Status(503), 0.1, operation="read")
    gcs.inject_randomly(Reset(after_bytes=50 * KIB), 0.1, operation="read")

    warm(cache, "gs://data/")

    gcs.clear_faults()
    assert_on_disk(gcs, cache, versions)


def test_object_that_is_replaced_on_the_way_is_warmed_anew(gcs, cache, background):
    old = gcs.put_synthetic("data/shard", 10 * MIB)

    with gcs.hold_next_request(operation="read", covering=9 * MIB) as gate:
        warming = background(warm, cache, "gs://data/")
        gate.wait_until_reached()
        new = gcs.put_synthetic(old.path, 8 * MIB)

    assert warming.result().stdout.startswith("1 object cached, 8.00 MiB")
    assert_on_disk(gcs, cache, [new])


@pytest.mark.concurrent
def test_late_404_of_the_old_version_does_not_lose_the_new_one(gcs, cache, background):
    old = gcs.put_synthetic("data/shard", 10 * MIB)

    with (
        gcs.hold_next_request(operation="read", covering=4 * MIB) as early,
        gcs.hold_next_request(operation="read", covering=9 * MIB) as late,
    ):
        warming = background(warm, cache, "gs://data/")
        early.wait_until_reached()
        late.wait_until_reached()
        new = gcs.put_synthetic(old.path, 8 * MIB)
        with gcs.hold_next_response(operation="read", where=lambda r: "generation" not in r.query) as lookup:
            early.open()
            lookup.wait_until_reached()
            late.open()
            wait_until(lambda: cache.metric("upstream_requests_active") == 1, "only the look-up is under way")

    assert warming.result().stdout.startswith("1 object cached, 8.00 MiB")
    assert cache.metric("lookups_total") == 2
    assert_on_disk(gcs, cache, [new])


@pytest.mark.concurrent
def test_warm_follows_a_name_that_a_reader_has_seen_change(gcs, cache, background):
    old = gcs.put_synthetic("data/shard", 6 * MIB)

    with gcs.hold_next_response(operation="read", covering=5 * MIB) as gate:
        warming = background(warm, cache, "gs://data/")
        gate.wait_until_reached()
        new = gcs.put_synthetic(old.path, 8 * MIB)
        cache.expire()
        assert cache.request("HEAD", "/data/shard").status == 200

    assert warming.result().stdout.startswith("1 object cached, 8.00 MiB")
    assert_on_disk(gcs, cache, [new])


def test_allow_bucket_and_cache_rules_hold(gcs, make_cache):
    cache = make_cache(
        allow_bucket="data", read_only=True, config="[rule logs]\nprefix = gs://data/logs/\ncache = no\n"
    )
    for path in ("data/x", "data/logs/x", "other/x"):
        gcs.put(path, b"x")

    assert "allow-bucket" in warm(cache, "gs://data/", "gs://other/", status=1).stderr
    assert "cache = no" in warm(cache, "gs://data/logs/", status=1).stderr
    assert gcs.requests() == []
    warm(cache, "gs://data/")
    assert data_paths(gcs) == ["data/x"]


@pytest.mark.concurrent
def test_detached_warm_is_listed_and_can_be_cancelled(gcs, cache):
    versions = put_unnumbered(gcs, 20, 5 * MIB)

    with gcs.hold_next_response(operation="read", times=None) as gate:
        job = warm(cache, "--detach", "gs://data/").stdout.strip()
        gate.wait_until_reached()
        assert re.search(rf"{job} +warm +running +gs://data/  0 B of 100 MiB", warm(cache, "--list").stdout)
        warm(cache, "--cancel", job)

    assert [job["state"] for job in wait_for_warms(cache)] == ["cancelled"]
    assert versions[-1].path not in data_paths(gcs)
    assert "no such warm" in warm(cache, "--cancel", int(job) + 1, status=1).stderr


def test_small_warm_does_not_wait_for_a_large_one(gcs, make_cache):
    cache = make_cache(cache_size="1G")
    large = put_unnumbered(gcs, 5000, 100 * KIB, "data/large/")
    gcs.put("data/small", b"x")
    gcs.latency = 0.1

    warm(cache, "--detach", "gs://data/large/")
    warm(cache, "gs://data/small")

    assert gcs.requests(path=large[-1].path) == []


def test_terminal_gets_a_bar_and_an_interrupt_cancels(gcs, cache, gcscache):
    put_unnumbered(gcs, 4, MIB)
    screen, terminal = pty.openpty()
    command = gcscache.command("warm", "--daemon", cache.url, "gs://data/")

    with (
        gcs.hold_next_response(path="data/aaaad", operation="read"),
        subprocess.Popen(command, env=gcscache.environment(), stderr=terminal) as process,
    ):
        shown = b""
        while not re.search(rb"\r\x1b\[K\[#{15}-{5}\]  75%, .*/s, .* left, 3.00 MiB of 4.00 MiB", shown):
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
    os.close(screen)
    os.close(terminal)

    assert [job["state"] for job in wait_for_warms(cache)] == ["cancelled"]


def test_detaching_explains_the_id_only_to_a_terminal(gcs, cache, gcscache):
    gcs.put("data/x", b"x")
    screen, terminal = pty.openpty()
    command = gcscache.command("warm", "--daemon", cache.url, "--detach", "gs://data/")

    with gcs.hold_next_response(operation="read"):
        assert warm(cache, "--detach", "gs://data/").stderr == ""
        assert subprocess.check_output(command, env=gcscache.environment(), stderr=terminal).strip().isdigit()

    assert b"gcscache top" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)


@pytest.mark.slow  # The first line comes after 10 s.
def test_progress_is_plain_lines_without_a_terminal(gcs, cache, gcscache):
    last = put_unnumbered(gcs, 4, MIB)[-1]
    command = gcscache.command("warm", "--daemon", cache.url, "gs://data/")

    with (
        gcs.hold_next_response(path=last.path, operation="read") as gate,
        subprocess.Popen(command, env=gcscache.environment(), stderr=subprocess.PIPE, text=True) as process,
    ):
        line = process.stderr.readline()
        gate.open()

    assert re.fullmatch(r"3\.00 MiB of 4\.00 MiB, 3 of 4 objects, [\w. ]+/s(, [\w. ]+ left)?\n", line)
    assert process.returncode == 0


@pytest.mark.concurrent
def test_daemon_stops_cleanly_in_the_middle_and_the_command_fails(gcs, cache, background):
    put_unnumbered(gcs, 20, 5 * MIB)

    with (
        gcs.hold_next_response(operation="read", after_bytes=KIB, times=None) as read_gate,
        gcs.hold_next_response(operation="list", where=lambda request: request.query["prefix"] == "z") as list_gate,
    ):
        warming = background(warm, cache, "gs://data/", "gs://data/z", status=1)
        read_gate.wait_until_reached()
        list_gate.wait_until_reached()
        cache.stop()

    assert "daemon" in warming.result().stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["warm"], 2, "what to warm is missing"),
        (["warm", "names.txt"], 2, "--from-file"),
        (["warm", "gs://Not_Valid!/x"], 2, "the bucket's name is not valid"),
        (["warm", "--pim", "gs://data/"], 2, "did you mean --pin?"),
        (["warm", "--list", "gs://data/"], 2, "go alone"),
        (["warm", "--from-file", "/nonexistent"], 2, "cannot read /nonexistent"),
        (["warm", "gs://data/"], 1, "does not answer"),
        (["evict"], 2, "what to evict is missing"),
        (["evict", "gs://data/*"], 2, "no wildcards"),
        (["evict", "gs://data/"], 1, "does not answer"),
    ],
)
def test_mistakes_are_explained(make_cache, arguments, status, message):
    result = make_cache(start=False).command(*arguments)

    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_routes_refuse_bad_bodies(gcs, make_cache):
    cache = make_cache(memory="16M")
    bodies = [b"", b"gs://data/x\n", b"object data/\n", b"prefix data/a\0b\n", b"glob data/\xff\n", b"prefix ../x\n"]

    for route in ("warm", "pin", "evict"):
        assert [cache.request("POST", f"/_gcscache/{route}", body).status for body in bodies] == [400] * len(bodies)
        assert cache.request("POST", f"/_gcscache/{route}", b"prefix data/x\n" * 100_000).status == 413
    assert gcs.requests() == []
