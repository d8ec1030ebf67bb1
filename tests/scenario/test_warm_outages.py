"""A warm waits while GCS is down or throttling, and gives up only what fails alone."""

import subprocess
import time

import pytest

from tests.origin import Status
from tests.support import KIB, MIB, put_unnumbered, wait_until
from tests.support.datasets import first_byte
from tests.support.warming import assert_on_disk, describe_warm, start_warm, wait_for_warms, warm


def failing(gcs, fault):
    return gcs.outage() if fault == "refused" else gcs.inject(Status(fault), times=None)


def wait_until_waiting(cache, job):
    wait_until(lambda: describe_warm(cache, job)["waiting"], "the warm waits for GCS")


def assert_all_warmed(cache, count, size):
    (job,) = wait_for_warms(cache)
    assert (job["state"], job["failed"], job["waiting"]) == ("done", 0, False)
    assert (job["objects"], job["cached_objects"]) == (count, count)
    assert (job["bytes"], job["cached_bytes"]) == (count * size, count * size)


@pytest.mark.concurrent
@pytest.mark.parametrize("fault", [503, 429, "refused"])
def test_outage_in_the_middle_loses_no_object(gcs, cache, fault):
    versions = put_unnumbered(gcs, 1500, KIB)

    with gcs.hold_next_request(operation="read", where=lambda r: r.path >= versions[200].path, times=None) as gate:
        job = start_warm(cache, "gs://data/")
        gate.wait_until_reached()
        with failing(gcs, fault):
            gate.open()
            wait_until_waiting(cache, job)

    assert_all_warmed(cache, 1500, KIB)
    assert_on_disk(gcs, cache, versions[::10])


def test_listing_waits_too_and_the_command_says_so(gcs, cache, gcscache):
    put_unnumbered(gcs, 5, KIB)
    command = gcscache.command("warm", "--daemon", cache.url, "gs://data/")

    with gcs.inject(Status(503), operation="list", times=None):
        process = subprocess.Popen(command, env=gcscache.environment(), stderr=subprocess.PIPE, text=True)
        assert "waiting for GCS" in process.stderr.readline()
        assert "waiting for GCS, 0 B of" in warm(cache, "--list").stdout

    process.communicate()
    assert process.returncode == 0
    assert_all_warmed(cache, 5, KIB)


def test_half_fetched_object_is_completed_and_counted_once(gcs, cache):
    version = gcs.put_synthetic("data/large", 6 * MIB)

    with gcs.hold_next_response(operation="read", where=lambda request: first_byte(request) == 0) as gate:
        job = start_warm(cache, "--from-file", "-", stdin="gs://data/large\n")
        gate.wait_until_reached()
        with failing(gcs, 503):
            gate.open()
            wait_until_waiting(cache, job)

    assert_all_warmed(cache, 1, 6 * MIB)
    assert_on_disk(gcs, cache, [version])


@pytest.mark.parametrize("others", [0, 20])
def test_object_that_alone_keeps_failing_is_reported(gcs, cache, others):
    put_unnumbered(gcs, others, KIB)
    gcs.put("data/bad", b"x")
    gcs.inject(Status(503), path="data/bad", times=None)

    result = warm(cache, "gs://data/", status=1)

    assert "gs://data/bad: cannot get it from GCS" in result.stderr and "waiting" not in result.stderr
    assert result.stdout.startswith(f"{others} objects cached")


@pytest.mark.slow
def test_listing_that_alone_keeps_failing_is_reported(gcs, cache):
    gcs.put("data/good/x", b"x")
    gcs.inject(Status(503), operation="list", where=lambda request: request.query["prefix"] == "bad/", times=None)

    result = warm(cache, "gs://data/bad/", "gs://data/good/", status=1)

    assert "gs://data/bad/: cannot get a listing" in result.stderr
    assert result.stdout.startswith("1 object cached")


@pytest.mark.concurrent
def test_waiting_warm_can_be_cancelled_and_lets_the_daemon_stop(gcs, cache):
    with failing(gcs, 503):
        jobs = [start_warm(cache, "--from-file", "-", stdin=f"gs://data/{name}\n") for name in "ab"]
        for job in jobs:
            wait_until_waiting(cache, job)
        warm(cache, "--cancel", jobs[0])
        wait_until(lambda: describe_warm(cache, jobs[0])["state"] == "cancelled")
        cache.stop()


@pytest.mark.slow
def test_request_limit_loses_no_object(gcs, cache):
    put_unnumbered(gcs, 1500, KIB)
    gcs.request_limit = 100

    warm(cache, "gs://data/")

    assert_all_warmed(cache, 1500, KIB)


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.timeout(300)
def test_outage_of_minutes_costs_few_requests_and_no_object(gcs, cache):
    names = "".join(f"gs://{version.path}\n" for version in put_unnumbered(gcs, 1500, KIB))

    with failing(gcs, 503):
        wait_until_waiting(cache, start_warm(cache, "--from-file", "-", stdin=names))
        time.sleep(150)  # The outage's length is the input.
        asked = {request.path for request in gcs.requests()}

    assert len(asked) < 750
    assert_all_warmed(cache, 1500, KIB)
