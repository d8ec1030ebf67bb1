"""Each verdict of `doctor` and of `run --serve`, on a job that really has that trouble."""

import contextlib
import itertools
import re
import shlex
import subprocess
import sys

import pytest

from tests.support import KIB, MIB, put_unnumbered, read_onto_disk, wait_until
from tests.support.faulty_disk import HANG, READS, FaultyDisk
from tests.support.group import frozen
from tests.support.seeing import ME, idle_job, is_held_up, jobs_of

NOT_THE_LIMIT = "storage is not your limit"


def verdict(cache):
    """What `doctor` says of the job, in one line."""
    findings = (" ".join(part.split()) for part in re.split(r"\n(?=\S)", cache.command("doctor").stdout))
    [finding] = [finding for finding in findings if f"the job train of {ME} " in finding]
    return finding


def suffer(cache, cause, step=lambda: None):
    """Repeats the step until the job has waited enough, mostly for that."""

    def step_and_look():
        step()
        return is_held_up(cache, "train", cause)

    wait_until(step_and_look, f"the job is held up by {cause}")


@pytest.fixture
def train(gcscache):
    with contextlib.ExitStack() as stack:
        yield lambda cache, **options: stack.enter_context(idle_job(gcscache, cache, "--name=train", **options))


@pytest.fixture
def hold_up(gcs, background):
    """Holds the origin's answer to a step of the job for long enough."""

    def hold(cache, cause, step, *arguments, **request):
        with gcs.hold_next_response(**request):
            result = background(step, *arguments)
            suffer(cache, cause)
        result.result()

    return hold


def test_cold_epoch_is_told_to_warm_and_that_ends_the_wait(gcs, gcscache, cache):
    versions = [gcs.put(f"data/it's a set/{folder}/{name}", bytes(KIB)) for folder in "abcdef" for name in "xy"]
    gcs.latency = 0.12

    with idle_job(gcscache, cache, "--name=train") as job:
        for version in versions:
            job.verify(version)
    said = verdict(cache)

    assert re.match(
        r"warning .* waited [\d.]+ s of its [\d.]+ s \(\d+%\), most of all for GCS, under gs://data/it", said
    )
    command = shlex.split(re.search(r"`gcscache (warm .*?)`", said)[1])
    assert command == ["warm", "gs://data/it's a set/"]

    assert cache.command("evict", "gs://data/").returncode == 0
    with idle_job(gcscache, cache, "--name=train") as job:
        assert cache.command(*command).returncode == 0
        for version in versions:
            job.verify(version)
    assert re.fullmatch(f"ok .*: {NOT_THE_LIMIT}", verdict(cache))


def test_job_on_several_nodes_is_told_of_peers_unless_it_has_them(gcs, cache, make_group, train, hold_up):
    step = {"SLURM_JOB_NUM_NODES": "4", "SLURM_STEP_ID": "0"}
    member, _ = group = make_group(2)
    version = gcs.put(group.find_path(member), b"x")

    for daemon in (cache, member):
        hold_up(daemon, "gcs", train(daemon, environment=step).verify, version, path=version.path)

    assert "its 4 nodes" in verdict(cache) and "`peers`" in verdict(cache)
    assert "`gcscache warm gs://data/`" in verdict(member)


@pytest.mark.unsanitized
def test_data_larger_than_the_cache_is_told_the_hit_ratio_that_it_then_gets(gcs, gcscache, make_cache):
    versions = put_unnumbered(gcs, 80, MIB)

    def run_epochs(cache):
        with idle_job(gcscache, cache, "--name=train") as job, job.session() as client:
            for version in versions * 3:
                assert client.get(version.path).status == 200
            if gcs.latency:
                gcs.latency = 0.5
                extra = itertools.count()
                suffer(cache, "gcs", lambda: client.verify(gcs.put(f"data/{'x' * (1 + next(extra))}", b"x")))
        served = jobs_of(cache)["train", ME]["served_bytes"]
        return 100 * (1 - served["upstream"] / sum(served.values()))

    small = make_cache(cache_size="32M", memory="32M")
    gcs.latency = 0.005
    had = run_epochs(small)
    data, promised, told = re.search(
        r"about (\S+) MiB again.*`cache-size`.* (\d+)% instead of (\d+)%", verdict(small)
    ).groups()
    gcs.latency = 0

    assert float(data) == pytest.approx(80, rel=0.2) and int(told) == pytest.approx(had, abs=1) and had < 50
    assert int(promised) == pytest.approx(run_epochs(make_cache(memory="192M")), abs=7)


@pytest.mark.unsanitized
def test_one_pass_over_too_much_data_is_told_to_follow(gcs, make_cache, train, hold_up):
    cache = make_cache(cache_size="32M", memory="32M")
    job, last = train(cache), gcs.put("data/last", b"x")

    assert job.get(gcs.put_synthetic("data/large", 64 * MIB).path).status == 200
    hold_up(cache, "gcs", job.verify, last, path=last.path)

    assert "warm --follow" in verdict(cache)


def test_slow_checkpoint_is_told_of_parallel_upload_unless_it_has_that(make_cache, train, hold_up):
    cache = make_cache(config="[rule fast]\nprefix = gs://data/fast/\nparallel-upload = yes\n")
    job = train(cache)

    hold_up(cache, "upload", job.put, "data/run/ckpt", bytes(17 * MIB), path="data/run/ckpt")
    said = verdict(cache)
    assert "for uploads, under gs://data/run/" in said and "`parallel-upload = yes`" in said

    job.process.communicate()
    hold_up(cache, "upload", train(cache).put, "data/fast/ckpt", bytes(17 * MIB), operation="compose")
    assert "parallel-upload" not in verdict(cache) and "in the background" in verdict(cache)


@pytest.mark.parametrize(
    ("settings", "cause", "advice"),
    [
        ({"metadata_ttl": "0s"}, "recheck", "give gs://data/set/ a rule with `metadata-ttl = forever`"),
        ({"cache": False}, "forwarded", "has `cache = no`"),
        ({}, "listing", "give gs://data/set/ a rule with a `list-ttl`"),
    ],
)
def test_round_trips_that_a_rule_would_save_are_told_that_rule(gcs, make_cache, train, settings, cause, advice):
    cache = make_cache(**settings)
    version = gcs.put("data/set/x", b"x")
    cache.verify(version)
    job = train(cache)
    gcs.latency = 0.15

    suffer(cache, cause, lambda: job.list("data", prefix="set/") if cause == "listing" else job.get(version.path))

    assert advice in verdict(cache)


def test_throttled_bucket_is_named_and_told_to_warm(gcs, cache, train):
    versions = iter(put_unnumbered(gcs, 200, 1))
    job = train(cache)
    gcs.request_limit = 4

    suffer(cache, "throttling", lambda: job.verify(next(versions)))

    assert "for GCS's throttling, under gs://data/" in verdict(cache) and "gcscache warm gs://data/" in verdict(cache)


def test_slow_disk_is_named(gcs, make_cache, train, background):
    cache = make_cache(start=False)
    disk = FaultyDisk(cache)
    cache.start()
    version = gcs.put_synthetic("data/x", MIB)
    read_onto_disk(cache, [version])
    cache.restart()
    job = train(cache)

    with disk.suffering(HANG, READS):
        read = background(job.verify, version)
        suffer(cache, "disk")
    read.result()

    assert "for the cache's disks" in verdict(cache) and "faster disk" in verdict(cache)


def test_memory_that_another_job_holds_is_named(gcs, make_cache, train, background):
    cache = make_cache(memory="32M")
    wanted, *others = put_unnumbered(gcs, 31, 32 * MIB)
    job, far = train(cache), (20 * MIB, 21 * MIB)
    for version in [wanted, *others]:
        assert cache.head(version.path).status == 200

    with gcs.hold_next_response("GET", "data/*", times=None):
        reads = [background(cache.verify, version, far) for version in others]
        cache.wait_for_metric("memory_waits_total")
        reads.append(background(job.verify, wanted, far))
        suffer(cache, "memory")
    for read in reads:
        read.result()

    assert "for the daemon's memory" in verdict(cache) and "Raise the setting `memory`" in verdict(cache)


def test_slow_peer_is_named(gcs, make_group, train, background):
    owner, asker = group = make_group(2)
    first, version = (gcs.put(group.find_path(owner, prefix=f"data/{name}/"), b"x") for name in "ab")
    owner.verify(version)
    asker.verify(first)
    job = train(asker)

    with frozen(owner):
        read = background(job.verify, version)
        suffer(asker, "peer")
    read.result()

    assert "for peers, under gs://data/b/" in verdict(asker) and "slow member" in verdict(asker)


@pytest.mark.unsanitized
def test_many_small_reads_from_python_are_told_of_the_mount(gcs, gcscache, cache, train):
    cache.verify(gcs.put("data/x", bytes(KIB)))
    # On a busy machine the import would be most of the job's time, so it comes first.
    loader = """
import gcsfs
print(flush=True)
files = gcsfs.GCSFileSystem(token="anon", endpoint_url=input())
for _ in range(1100):
    files.cat_file("data/x")
"""
    variables = {"STORAGE_EMULATOR_HOST": cache.url, "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
    command, pipe = [sys.executable, "-c", loader], subprocess.PIPE
    with subprocess.Popen(command, env=gcscache.environment(variables), stdin=pipe, stdout=pipe, text=True) as python:
        python.stdout.readline()
        job = train(cache)
        python.communicate(job.url)
    job.process.communicate()

    assert python.returncode == 0
    assert re.match(
        r"note .* the cache kept up, but .* small requests from Python -> .*`gcscache mount`", verdict(cache)
    )


def test_job_that_computes_after_its_last_read_is_not_held_up(gcs, cache, train):
    version = gcs.put("data/x", b"x")
    job = train(cache)
    job.verify(version)

    wait_until(lambda: jobs_of(cache)["train", ME]["seconds"] > 0.5)
    job.process.communicate()

    assert jobs_of(cache)["train", ME]["seconds"] > 0.5
    assert re.fullmatch(f"ok the job train of {ME} waited .*: {NOT_THE_LIMIT}", verdict(cache))


def test_run_serve_ends_with_the_verdict_on_a_job_that_failed(gcs, gcscache, tmp_path):
    gcs.put("data/set/x", bytes(KIB))
    serve = ["run", "--serve", "--upstream", gcs.url, "--cache-dir", tmp_path / "c", "--cache-size=32M", "--memory=32M"]
    job = ["sh", "-c", 'curl -sSf -o /dev/null "$STORAGE_EMULATOR_HOST/data/set/x"; exit 3']
    gcs.latency = 1.3

    starved = gcscache.run(*serve, "--", *job)
    gcs.latency = 0
    fed = gcscache.run(*serve, "--", *job)

    assert (starved.returncode, fed.returncode) == (3, 3)
    assert "the job read 1.00 KiB, 0.0% of it from the cache" in starved.stderr
    assert "for GCS, under gs://data/set/" in starved.stderr and "`gcscache warm gs://data/set/`" in starved.stderr
    assert "100% of it from the cache" in fed.stderr and NOT_THE_LIMIT in fed.stderr
