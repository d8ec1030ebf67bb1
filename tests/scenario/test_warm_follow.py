"""`warm --follow` keeps a window of a list ahead of the job that reads it."""

import random
import re

import pytest

from tests.support import KIB, MIB, put_unnumbered, read_onto_disk, wait_until
from tests.support.warming import data_paths, describe_warm, start_warm, wait_for_warms, warm

SIZE = 100 * KIB
WINDOW = 75  # objects, at most: a quarter of the room in a cache of 32M


@pytest.fixture
def cache(make_cache):
    return make_cache(cache_size="32M", memory="16M")


def shuffled(versions, seed=0):
    return random.Random(seed).sample(versions, len(versions))


def follow(cache, versions):
    return start_warm(cache, "--follow", "--from-file", "-", stdin="".join(f"gs://{v.path}\n" for v in versions))


def wait_until_fetched(gcs, versions):
    wait_until(lambda: {version.path for version in versions} <= set(data_paths(gcs)), "the window has got there")


def wait_until_full(cache, job):
    def is_full():
        window = describe_warm(cache, job).get("follow")
        return not window or 0 < window["window_bytes"] < window["ahead_bytes"] + 2 * SIZE

    wait_until(is_full, "the window is full")


def read_behind_window(cache, job, versions):
    """Reads more slowly than the warm fetches, so that all of the window waits in the cache for its turn."""
    with cache.session() as client:
        for number, version in enumerate(versions):
            if number % 10 == 0:
                wait_until_full(cache, job)
            client.verify(version)


def test_window_waits_for_a_job_that_has_stopped_and_can_be_cancelled(gcs, cache):
    order = shuffled(put_unnumbered(gcs, 1000, SIZE))

    result = warm(cache, "--follow", "--detach", "--from-file", "-", stdin="".join(f"gs://{v.path}\n" for v in order))
    job = result.stdout.strip()
    wait_until_fetched(gcs, order[:60])
    read_behind_window(cache, job, order[:105])
    wait_until_fetched(gcs, order[:165])

    assert result.stderr == ""
    listed = warm(cache, "--list").stdout
    assert re.search(rf"{job} +follow running .* MiB ahead of the readers, at 10% of 1,000 objects", listed)
    warm(cache, "--cancel", job)
    assert [job["state"] for job in wait_for_warms(cache)] == ["cancelled"]
    assert set(data_paths(gcs)) <= {version.path for version in order[: 105 + WINDOW]}


@pytest.mark.parametrize("epochs", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_what_is_ahead_survives_in_a_cache_that_another_job_has_filled(gcs, cache, epochs):
    old = put_unnumbered(gcs, 40, MIB, "data/old/")
    read_onto_disk(cache, old + old)
    versions = put_unnumbered(gcs, 1000, SIZE, "data/new/")
    order = [version for epoch in range(epochs) for version in shuffled(versions, epoch)]
    gcs.log.clear()
    misses = cache.metric("read_misses_total")

    read_behind_window(cache, follow(cache, order), order)

    assert [job["state"] for job in wait_for_warms(cache)] == ["done"]
    assert gcs.data_bytes_sent() <= len(order) * SIZE
    assert cache.metric("read_misses_total") - misses < len(order) / 10


@pytest.mark.concurrent
def test_several_readers_slightly_out_of_order(gcs, cache, background):
    order = shuffled(put_unnumbered(gcs, 600, SIZE))
    turns = iter([version for start in range(0, 600, 20) for version in shuffled(order[start : start + 20])])
    job = follow(cache, order)

    for reader in [background(read_behind_window, cache, job, turns) for _ in range(4)]:
        reader.result()

    assert [job["state"] for job in wait_for_warms(cache)] == ["done"]
    assert gcs.data_bytes_sent() <= 1.1 * 600 * SIZE
    assert cache.metric("warm_fetched_bytes_total") > 0.8 * 600 * SIZE


def test_reader_that_skips_names_moves_the_window(gcs, cache):
    order = shuffled(put_unnumbered(gcs, 1000, SIZE))
    follow(cache, order)

    for version in order[:300:30]:
        wait_until_fetched(gcs, [version])
        cache.verify(version)

    wait_until_fetched(gcs, order[270:330])


@pytest.mark.concurrent
@pytest.mark.parametrize("padding", [0, 50_000], ids=["list in memory", "list in a file"])
def test_readers_are_found_in_the_middle_and_when_they_go_back(gcs, cache, padding):
    order = shuffled(put_unnumbered(gcs, 3000, SIZE))
    follow(cache, order[:2000] + order[1999:2000] * padding + order[2000:])

    for start in (2500, 700):
        for version in order[start : start + 3]:
            cache.verify(version)
        wait_until_fetched(gcs, order[start : start + 60])

    assert len(data_paths(gcs)) <= 3 * (WINDOW + 3)


def test_reader_is_found_in_the_right_epoch(gcs, cache):
    versions = put_unnumbered(gcs, 2000, SIZE)
    order = [version for epoch in range(5) for version in shuffled(versions, epoch)]
    job = follow(cache, order)

    read_behind_window(cache, job, order[7000:7020])

    wait_until_fetched(gcs, order[7020:7060])
    assert len(data_paths(gcs)) < 5 * WINDOW


def test_second_read_of_an_object_is_not_taken_for_its_next_turn(gcs, cache):
    versions = put_unnumbered(gcs, 500, SIZE)
    order = [*versions[:50], versions[0], *versions[50:]]
    job = follow(cache, order)
    wait_until_full(cache, job)

    for version in (versions[0], versions[0], versions[0], versions[5]):
        cache.verify(version)

    assert wait_until(lambda: describe_warm(cache, job)["follow"]["position"]) == pytest.approx(5 / 501)


@pytest.mark.concurrent
@pytest.mark.parametrize("listed", [False, True], ids=["names", "a folder"])
def test_window_leaps_over_readers_that_have_overtaken_it(gcs, cache, listed):
    versions = put_unnumbered(gcs, 900, SIZE)
    job = start_warm(cache, "--follow", "--from-file", "-", stdin="gs://data/\n") if listed else follow(cache, versions)
    wait_until_full(cache, job)

    for version in versions[300:303]:
        cache.verify(version)

    wait_until_fetched(gcs, versions[303:360])
    assert not set(data_paths(gcs)) & {version.path for version in versions[WINDOW:300]}


def test_other_jobs_and_a_lone_read_do_not_move_the_window(gcs, cache):
    order, others = put_unnumbered(gcs, 1000, SIZE, "data/a/"), put_unnumbered(gcs, 50, KIB, "data/b/")
    job = follow(cache, order)
    wait_until_full(cache, job)

    for version in [*others, order[800], order[50]]:
        cache.verify(version)

    wait_until_fetched(gcs, order[50:110])
    assert order[801].path not in data_paths(gcs)


def test_job_that_does_not_keep_to_the_order_wastes_little(gcs, cache):
    versions = put_unnumbered(gcs, 10_000, SIZE)
    gcs.latency = 0.005
    follow(cache, shuffled(versions, 1))

    for version in shuffled(versions, 2)[:200]:
        cache.verify(version)

    assert cache.metric("warm_fetched_bytes_total") < (200 + 5 * WINDOW) * SIZE


def test_object_larger_than_the_window_has_only_its_beginning_fetched(gcs, cache):
    versions = put_unnumbered(gcs, 1, 100 * MIB, "data/a/") + put_unnumbered(gcs, 20, 100 * MIB, "data/b/")

    job = follow(cache, versions)

    wait_until(lambda: describe_warm(cache, job)["cached_bytes"] >= 7 * MIB)
    warm(cache, "--cancel", job)
    wait_for_warms(cache)
    assert gcs.data_bytes_sent() < 28 * MIB


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--pin", "--from-file", "-"], "give one of them"), (["gs://data/"], "name a list with --from-file")],
)
def test_misuse_is_explained(make_cache, arguments, message):
    assert message in warm(make_cache(start=False), "--follow", *arguments, status=2).stderr
