"""`run --warm` starts a warm with the job."""

import sys

import pytest

from tests.support import KIB, put_unnumbered
from tests.support.warming import assert_on_disk, wait_for_warms

AWAIT_WARM = """
import json, os, time, urllib.request
url = os.environ["STORAGE_EMULATOR_HOST"] + "/_gcscache/warm"
while (job := json.load(urllib.request.urlopen(url))["jobs"][0])["state"] == "running":
    time.sleep(0.01)
print(job["kind"], job["cached_objects"])
"""


@pytest.fixture
def serve(gcs, tmp_path):
    return ["run", "--serve", "--upstream", gcs.url, "--cache-dir", tmp_path / "own", "--cache-size=64M"]


def test_job_does_not_wait_for_its_warms(gcs, cache):
    versions = put_unnumbered(gcs, 3, KIB, "data/a/") + put_unnumbered(gcs, 3, KIB, "data/b/")

    with gcs.hold_next_request(times=None):
        result = cache.command("run", "--warm", "gs://data/a/", "--warm=gs://data/b/*", "echo", "ran")

    assert (result.returncode, result.stdout, result.stderr) == (0, "ran\n", "")
    assert [job["cached_objects"] for job in wait_for_warms(cache)] == [6]
    assert_on_disk(gcs, cache, versions)


def test_job_runs_although_the_warm_is_refused_or_the_daemon_is_down(make_cache):
    for cache, warning in [(make_cache(allow_bucket="other"), "allow-bucket"), (make_cache(start=False), "directly")]:
        result = cache.command("run", "--warm", "gs://data/", "--", "echo", "ran")

        assert (result.returncode, result.stdout) == (0, "ran\n")
        assert warning in result.stderr


@pytest.mark.parametrize("setting", [[], ["--warm"], ["--warm=yes"], ["--warm=no"]])
def test_own_daemon_warms_and_still_takes_the_setting(gcs, gcscache, serve, setting):
    put_unnumbered(gcs, 3, KIB)

    result = gcscache.run(*serve, *setting, "--warm", "gs://data/", "--", sys.executable, "-c", AWAIT_WARM)

    assert (result.returncode, result.stdout) == (0, "warm 3\n"), result.stderr


def test_own_daemon_stops_with_the_job_in_the_middle_of_the_warm(gcs, gcscache, serve):
    with gcs.hold_next_request(times=None):
        assert gcscache.run(*serve, "--warm", "gs://data/", "--", "sh", "-c", "exit 7").returncode == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--warm", "s3://data/"], "does not begin with gs://"),
        (["--warm=gs://Not!/x"], "the bucket's name is not valid"),
        (["--warm"], "--warm is a setting of the daemon"),
        (["--warm=no"], "--warm is a setting of the daemon"),
    ],
)
def test_mistake_is_explained(cache, arguments, message):
    result = cache.command("run", *arguments, "--", "echo", "ran")

    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
