"""`gcscache run --mount`: a mount for the life of a job."""

import contextlib
import itertools
import os
import signal
from pathlib import Path

import pytest

from tests.support import MIB, wait_until
from tests.support.jobs import Job, has_ended
from tests.support.mount import is_mounted
from tests.support.seeing import ME, bytes_by_job


@pytest.fixture
def point(gcs, tmp_path):
    gcs.put("data/year=2026/labels", b"cat")
    (tmp_path / "point").mkdir()
    yield tmp_path / "point"
    assert not is_mounted(tmp_path / "point")


@pytest.fixture
def start(gcscache, cache, point, tmp_path):
    numbers = itertools.count()

    def start_job():
        run = gcscache.command("run", "--daemon", cache.url, "--mount", f"gs://data/year=2026={point}")
        job = Job(run, tmp_path / f"job-{next(numbers)}.log", env=gcscache.environment())
        return closing.enter_context(contextlib.closing(job))

    with contextlib.ExitStack() as closing:
        yield start_job


def test_job_has_its_mounts_and_they_are_gone_when_run_returns(gcscache, cache, point, tmp_path):
    (tmp_path / "all").mkdir()
    mounts = ["--mount", f"gs://data/year=2026/={point}", "--mount=~/all"]
    job = ["sh", "-c", f"cat {point}/labels ~/all/data/*/labels; exit 3"]

    result = gcscache.run("run", "--daemon", cache.url, *mounts, "--", *job, environment={"HOME": str(tmp_path)})

    assert (result.returncode, result.stdout, result.stderr) == (3, "catcat", "")
    assert not is_mounted(tmp_path / "all")


def test_job_with_a_daemon_of_its_own_has_a_mount_too(gcs, gcscache, point, tmp_path):
    daemon = ["--serve", "--upstream", gcs.url, "--cache-dir", tmp_path / "cache", "--cache-size=64M", "--memory=64M"]

    result = gcscache.run("run", *daemon, "--mount", point, "--", "cat", point / "data/year=2026/labels")

    assert (result.returncode, result.stdout) == (0, "cat"), result.stderr


@pytest.mark.concurrent
def test_ranks_share_a_mount_until_the_last_has_ended(start, point):
    first = start()
    assert first.url
    others = [start() for _ in range(3)]
    assert all(job.url for job in others)

    for job in [first, *others]:
        assert (point / "labels").read_bytes() == b"cat"
        job.end()
        assert job.log == ""


@pytest.mark.concurrent
def test_jobs_that_come_and_go_together_all_find_their_files(cache, point, background):
    def read_in_jobs():
        return [cache.command("run", "--mount", point, "--", "ls", point / "data") for _ in range(4)]

    for series in [background(read_in_jobs) for _ in range(3)]:
        assert [(result.stdout, result.stderr) for result in series.result()] == [("year=2026\n", "")] * 4


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_mount_ends_with_a_run_that_is_stopped(start, point, number):
    job = start()
    assert job.url

    job.run.send_signal(number)

    assert job.run.wait(30) in (128 + number, -number)
    wait_until(lambda: not is_mounted(point), "it is unmounted")


def _helpers_of(process):
    """The keeper and its watcher."""
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    ours = [int(child) for child in children if b"\0--mount\0" in Path(f"/proc/{child}/cmdline").read_bytes()]
    return [helper for child in ours for helper in (child, *_helpers_of(child))]


def test_mount_outlives_a_warning_that_is_sent_to_all_of_a_jobs_processes(start, point):
    job = start()
    assert job.url
    keeper, watcher = _helpers_of(job.run.pid)

    for process, number in itertools.product((keeper, watcher), (signal.SIGUSR1, signal.SIGUSR2)):
        os.kill(process, number)

    assert (point / "labels").read_bytes() == b"cat"
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not is_mounted(point), "the watcher has unmounted it")


@pytest.mark.parametrize("ending", ["", "/"])
def test_job_replaces_the_dead_mount_of_one_that_was_killed_whole(cache, start, point, ending):
    job = start()
    assert job.url
    for process in reversed(_helpers_of(job.run.pid)):
        os.kill(process, signal.SIGKILL)
        wait_until(lambda process=process: has_ended(process))
    job.end()
    assert is_mounted(point)

    result = cache.command("run", "--mount", f"{point}{ending}", "--", "ls", point / "data")

    assert result.stdout == "year=2026\n", result.stderr


def test_reads_count_for_the_job_that_makes_them_and_not_for_the_mounts(gcs, cache, start, point):
    sizes = {"small": 100, "large": 3 * MIB}
    owner = start()
    assert owner.url

    for name, size in sizes.items():
        gcs.put_synthetic(f"data/year=2026/{name}", size)
        assert cache.command("run", "--name", name, "--", "sh", "-c", f"cat {point}/{name} | wc").returncode == 0

    assert bytes_by_job(cache) == {(name, ME): size for name, size in sizes.items()}
    owner.end()


def test_job_is_not_started_without_its_files(cache, start, point, tmp_path):
    def refusal(mount):
        result = cache.command("run", "--mount", mount, "--", "echo", "started")
        assert result.stdout == ""
        return result.returncode, result.stderr

    def expect(mount, status, message):
        returned, log = refusal(mount)
        assert (returned, message in log) == (status, True), log

    expect("gs://data", 2, "the directory is missing")
    expect(f"s3://data={point}", 2, "does not begin with gs://")
    expect(f"gs://missing={point}", 1, "there is no such bucket")
    expect(f"gs://data={tmp_path}/missing", 1, "No such file or directory")
    other = start()
    assert other.url
    expect(f"gs://data={point}", 1, "has gs://data/year=2026 there already")
    other.end()
    cache.stop()
    expect(point, 1, "--mount needs the daemon")
