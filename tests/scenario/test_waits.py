"""What a job waits for, and under which prefix; and how `top` shows that beside its GPUs."""

import contextlib
import json
import os
import subprocess

import pytest

from tests.origin import Status
from tests.support import KIB, MIB, put_unnumbered, wait_until
from tests.support.group import frozen
from tests.support.preload import compile_library
from tests.support.program import ROOT
from tests.support.seeing import ME, bytes_by_job, idle_job, jobs_of, wait_for_waiting, waits_of


@pytest.fixture
def nvml(tmp_path):
    """The variables under which `top` finds the stand-in for NVML, given a line for each GPU."""
    (tmp_path / "libnvidia-ml.so.1").write_bytes(compile_library(ROOT / "tests/support/nvml.c"))

    def describe(*gpus):
        (tmp_path / "gpus").write_text("".join(f"{line}\n" for line in gpus))
        return {"LD_LIBRARY_PATH": str(tmp_path), "NVML_GPUS": str(tmp_path / "gpus")}

    return describe


def top(cache, interval="10ms", **environment):
    result = cache.command("top", "--count=1", f"--interval={interval}", environment=environment)
    assert (result.returncode, result.stderr) == (0, "")
    assert max(map(len, result.stdout.splitlines())) <= 80
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.mark.concurrent
def test_wait_shows_while_it_lasts_and_each_moment_counts_once(gcs, gcscache, make_cache, background, tmp_path):
    cache = make_cache(access_log=tmp_path / "access.log")
    versions = [gcs.put(f"data/train/{name}", b"x") for name in "abcd"]

    with idle_job(gcscache, cache, "--name=train") as job, contextlib.ExitStack() as gates:
        held = [gates.enter_context(gcs.hold_next_response("GET", version.path)) for version in versions]
        reads = [background(job.verify, version) for version in versions]
        for gate in held:
            gate.wait_until_reached()
        wait_until(lambda: (now := jobs_of(cache)["train", ME])["request_wait_seconds"] > 3 * now["seconds"] / 2)
        train = jobs_of(cache)["train", ME]
        gates.close()
        for read in reads:
            read.result()

    [wait] = train["waits"]
    assert (wait["cause"], wait["prefix"]) == ("gcs", "data/train/") and 0 < wait["seconds"] <= train["seconds"]
    assert cache.metrics()[f'job_waited_seconds_total{{job_name="train",user="{ME}",cause="gcs"}}'] >= wait["seconds"]
    cache.stop()
    assert {json.loads(line)["waited_for"] for line in (tmp_path / "access.log").read_text().splitlines()} == {"gcs"}


@pytest.mark.parametrize("parallel", [False, True])
def test_slow_checkpoint_is_a_wait(gcs, gcscache, make_cache, background, parallel):
    cache = make_cache(parallel_upload=parallel)

    with idle_job(gcscache, cache, "--name=train") as job:
        with gcs.hold_next_request(operation="multipart-part" if parallel else "upload") as gate:
            upload = background(job.put, "data/run-1/ckpt", bytes(17 * MIB))
            gate.wait_until_reached()
            wait_for_waiting(cache, "train", "upload", "data/run-1/")
            assert "waits for uploads, under gs://data/run-1/" in top(cache, "200ms")
        assert upload.result().status == 200

    assert sum(row["upload_wait_seconds"] for row in cache.status()["usage"]) > 0
    assert sum(row["wait_seconds"] for row in cache.status()["usage"]) == 0


def test_client_that_is_slow_itself_does_not_wait(gcs, gcscache, cache):
    version = gcs.put_synthetic("data/large", 16 * MIB)

    with idle_job(gcscache, cache, "--name=slow") as job:
        cache.verify(version)  # After the job's start, which ends the trust in all names.
        with job.session(receive_buffer=64 * KIB) as client, client.download(version.path) as download:
            started = jobs_of(cache)["slow", ME]["seconds"]
            download.expect(version, 0, KIB)
            wait_until(lambda: jobs_of(cache)["slow", ME]["seconds"] > started + 0.3)
            download.expect(version, KIB)

    assert waits_of(cache, "slow") == {}


def test_throttling_is_told_from_a_slow_gcs_and_only_for_its_bucket(gcs, gcscache, cache, background):
    busy, calm = gcs.put("data/a/x", b"x"), gcs.put("models/b/x", b"x")

    with idle_job(gcscache, cache, "--name=train") as job:
        with gcs.hold_next_response("GET", calm.path):
            gcs.inject(Status(429, headers={"Retry-After": "1"}), "GET", busy.path)
            with gcs.hold_next_response("GET", busy.path, after_bytes=0):
                reads = [background(job.verify, version) for version in (busy, calm)]
                wait_for_waiting(cache, "train", "throttling", "data/a/")
                wait_for_waiting(cache, "train", "gcs", "models/b/")
        for read in reads:
            read.result()

    assert ("throttling", "models/b/") not in waits_of(cache, "train")


def test_many_folders_are_merged_into_the_prefix_that_they_share(gcs, gcscache, cache, background):
    with idle_job(gcscache, cache, "--name=train") as job:
        for folder in [*(f"data/images/class-{letter}/" for letter in "abcdefg"), "models/base/"]:
            waited = sum(waits_of(cache, "train").values())
            with gcs.hold_next_response("GET", f"{folder}x"):
                read = background(job.verify, gcs.put(f"{folder}x", b"x"))
                wait_until(lambda waited=waited: sum(waits_of(cache, "train").values()) > waited)
            read.result()

    prefixes = [prefix for _, prefix in waits_of(cache, "train")]
    assert len(prefixes) == 4 and {"data/images/", "models/base/"} < set(prefixes)


@pytest.mark.concurrent
def test_wait_for_a_peer_is_told_from_its_wait_for_gcs(gcs, gcscache, make_group, background):
    owner, asker = group = make_group(2)
    first, held, cold = (gcs.put(group.find_path(owner, prefix=f"data/{name}/"), b"x") for name in "abc")
    owner.verify(held)
    asker.verify(first)

    with idle_job(gcscache, asker, "--name=train") as job:
        with frozen(owner):
            read = background(job.verify, held)
            wait_for_waiting(asker, "train", "peer", "data/b/")
        read.result()
        with gcs.hold_next_response("GET", cold.path) as gate:
            read = background(job.verify, cold)
            gate.wait_until_reached()
            wait_for_waiting(asker, "train", "gcs", "data/c/", 0.3)
        read.result()

    assert jobs_of(asker)["train", ME]["served_bytes"]["peer"] == 2
    assert "peers 3 B" in asker.command("status").stdout


@pytest.mark.concurrent
def test_grpc_counts_under_its_job_and_waits(gcs, gcscache, cache, rpc, background):
    version = gcs.put_synthetic("data/train/x", 3 * MIB)

    with idle_job(gcscache, cache, "--name=train") as job:
        client = rpc(job)
        with gcs.hold_next_response("GET", version.path):
            read = background(client.read, version.path)
            wait_for_waiting(cache, "train", "gcs", "data/train/")
        assert read.result() == version.read()
        with gcs.hold_next_response(path="data/out/ckpt"):
            write = background(client.write, "data/out/ckpt", bytes(KIB))
            wait_for_waiting(cache, "train", "upload", "data/out/")
        write.result()

    assert bytes_by_job(cache) == {("train", ME): version.size}
    assert jobs_of(cache)["train", ME]["distinct_bytes"] > 0 and jobs_of(cache)["train", ME]["uploaded_bytes"] >= KIB


def test_reader_of_a_mount_waits_under_its_own_job(gcs, gcscache, cache, mount):
    version = gcs.put_synthetic("data/train/x", 32 * MIB)
    read = gcscache.command("run", "--daemon", cache.url, "--name=train", "tail", "-c", "1", mount / "train/x")

    with gcs.hold_next_response("GET", version.path, covering=version.size - 1):
        job = subprocess.Popen(read, env=gcscache.environment(), stdout=subprocess.PIPE)
        wait_for_waiting(cache, "train", "gcs", "data/train/", 0.2)

    assert job.communicate()[0] == version.read(version.size - 1, version.size)
    assert list(bytes_by_job(cache)) == [("train", ME)] and jobs_of(cache)["train", ME]["client"] == "mount"


def test_grpc_writer_waits_during_a_flush_and_not_while_it_is_idle(gcs, gcscache, cache, rpc, background):
    gcs.create_bucket("zonal", rapid=True)

    with idle_job(gcscache, cache, "--name=train") as job, rpc(job).append("zonal/logs/x") as writer:
        writer.write(b"one")
        idle_from = jobs_of(cache)["train", ME]["seconds"]
        wait_until(lambda: jobs_of(cache)["train", ME]["seconds"] > idle_from + 0.1)
        waited = waits_of(cache, "train")
        wait_until(lambda: jobs_of(cache)["train", ME]["seconds"] > idle_from + 0.3)
        assert waits_of(cache, "train") == waited

        with gcs.hold_next_response("flush"):
            flushed = background(writer.write, b"two")
            wait_for_waiting(cache, "train", "upload", "zonal/logs/", sum(waited.values()) + 0.05)
        assert flushed.result() == 6


def test_top_shows_the_starved_job_first_with_its_cause_and_its_gpus(gcs, gcscache, cache, nvml, background):
    [version] = put_unnumbered(gcs, 1, KIB)

    with (
        idle_job(gcscache, cache, "--name=fed") as fed,
        idle_job(gcscache, cache, "--name=starved") as starved,
        gcs.hold_next_response("GET", version.path),
    ):
        background(starved.verify, version)
        wait_for_waiting(cache, "starved", "gcs", "data/")
        gpus = nvml(f"98 {fed.process.pid}", f"94 {fed.process.pid} {fed.process.pid}", f"7 {starved.process.pid}", -1)
        lines = top(cache, "500ms", **gpus)

    first = lines.index("JOB USER READ/s CACHED UPLOAD/s GPU WAITING") + 1
    assert "GPUs 0: 98% 1: 94% 2: 7% 3: -" in lines
    assert lines[first].startswith(f"starved {ME} 0 B - 0 B 7% ") and "[|||" in lines[first]
    assert lines[first + 1 : first + 3] == ["waits for GCS, under gs://data/", f"fed {ME} 0 B - 0 B 96% 0% [ ]"]


def test_gpu_belongs_to_the_job_of_any_ancestor_of_its_process(gcscache, cache, nvml):
    command = gcscache.command("run", "--daemon", cache.url, "--name=ranks", "sh", "-c", "sh -c 'echo $$; exec cat'; :")

    with subprocess.Popen(command, env=gcscache.environment(), stdin=-1, stdout=-1, text=True) as job:
        rank = int(job.stdout.readline())
        lines = top(cache, **nvml(f"50 {rank}", f"100 {os.getpid()}", "100 4194303"))

    assert rank != job.pid and f"ranks {ME} 0 B - 0 B 50% 0% [ ]" in lines


def test_top_does_without_gpus(gcscache, cache, nvml, tmp_path):
    no_driver = nvml()

    with idle_job(gcscache, cache, "--name=train"):
        shown = [top(cache, **no_driver)]
        for library in [b"not a library", compile_library(ROOT / "tests/support/many_addresses.c")]:
            (tmp_path / "libnvidia-ml.so.1").write_bytes(library)
            shown.append(top(cache, **nvml(50)))

    assert all("JOB USER READ/s CACHED UPLOAD/s WAITING" in lines and "GPU" not in str(lines) for lines in shown)
