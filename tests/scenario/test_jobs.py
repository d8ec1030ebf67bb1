"""Whose job is it? Requests count under a job and a Unix user, whichever library sends them."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import KIB, MIB, Client, put_unnumbered, wait_until
from tests.support.network import ROUTER, Network
from tests.support.own_network import ran_in_own_network
from tests.support.seeing import AS_NOBODY, ME, bytes_by_job, idle_job, jobs_of

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user, or make a cgroup")
FETCH = 'curl -sSf -o /dev/null "$STORAGE_EMULATOR_HOST/data/x"'


def register(cache, name, pid=0):
    """As `run` does."""
    query = f"name={quote(name)}&pid={pid}&pid_namespace={os.stat('/proc/self/ns/pid').st_ino}"
    return cache.request("POST", f"/_gcscache/jobs?{query}", b"")


@pytest.fixture
def cgroup():
    """Makes cgroups in one of the test's own, and returns a command that execs the rest in there."""
    lines = Path("/proc/mounts").read_text().splitlines()
    root = next((Path(line.split()[1]) for line in lines if line.split()[2] == "cgroup2"), None)
    if not root or not os.access(root, os.W_OK):
        pytest.skip("needs a cgroup v2 tree that it may write to")

    def make(path):
        directory = root
        for part in [f"gcscache-test-{os.getpid()}", *path.split("/")]:
            directory /= part
            if not directory.exists():
                directory.mkdir()
                stack.callback(directory.rmdir)
        return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(directory)]

    with contextlib.ExitStack() as stack:
        yield make


@pytest.mark.concurrent
def test_jobs_of_one_shell_are_told_apart_everywhere(gcs, gcscache, make_cache, tmp_path):
    cache = make_cache(access_log=tmp_path / "access.log")
    version = gcs.put("data/x", bytes(KIB))
    odd = 'é "b\\'

    with idle_job(gcscache, cache, "--name=train") as train, idle_job(gcscache, cache, "--name", odd) as other:
        for client in [train, train, train, other, other, cache]:
            client.verify(version)
        assert other.put("data/out", bytes(7)).status == 200

        assert bytes_by_job(cache) == {("train", ME): 3 * KIB, (odd, ME): 2 * KIB, ("(none)", ME): KIB}
        assert jobs_of(cache)["train", ME]["pid"] == train.process.pid
        for command in (["status"], ["top", "--count=1", "--interval=10ms"]):
            rows = [" ".join(line.split()) for line in cache.command(*command).stdout.splitlines()]
            assert [any(row.startswith(f"{name} {ME} ") for row in rows) for name in ("train", odd)] == [True, True]
    wait_until(lambda: not jobs_of(cache)["train", ME]["running"])

    assert cache.metric(f'job_served_bytes_total{{job_name="train",user="{ME}",source="ram"}}') == 2 * KIB
    assert cache.metric(rf'job_uploaded_bytes_total{{job_name="é \"b\\",user="{ME}"}}') == 7
    cache.stop()
    log = [json.loads(line) for line in (tmp_path / "access.log").read_text().splitlines()]
    assert sorted(entry.get("job", "") for entry in log) == ["", *["train"] * 3, *[odd] * 3]
    assert {entry["user"] for entry in log} == {ME}


@needs_root
def test_users_are_told_apart_with_or_without_run(gcs, gcscache, cache):
    gcs.put("data/x", b"x")

    with idle_job(gcscache, cache, "--name=train") as job:
        for wrapper in ([], AS_NOBODY, ["setpriv", "--reuid=54321"]):
            for url in (cache.url, job.url):
                subprocess.run([*wrapper, "sh", "-c", FETCH], env={"STORAGE_EMULATOR_HOST": url}, check=True)

    assert bytes_by_job(cache).keys() == {
        (name, user) for name in ("(none)", "train") for user in ("root", "nobody", "54321")
    }


@pytest.mark.unsanitized
def test_every_library_counts_under_its_job(gcs, cache):
    gcs.put("data/x", b"x")
    job = """
import gcsfs, pyarrow.fs, tensorstore
from google.cloud import storage
gcsfs.GCSFileSystem(token="anon").cat_file("data/x")
pyarrow.fs.GcsFileSystem(anonymous=True).open_input_stream("data/x").read()
tensorstore.KvStore.open("gs://data/").result().read("x").result()
storage.Client().bucket("data").blob("x").download_as_bytes()
"""
    assert cache.command("run", "--name=mixed", "--", sys.executable, "-c", job).returncode == 0

    assert bytes_by_job(cache) == {("mixed", ME): 4}


@pytest.mark.parametrize(
    ("command", "environment", "name"),
    [
        (["true", "-u", "exp/train.py", "--out=x.py"], {}, "train.py"),
        (["python3", "-m", "this"], {}, "this"),
        (["/bin/true", "x"], {}, "true"),
        (["true", "\xe9" * 40 + ".py"], {}, "\xe9" * 30),
        (["true", "a\x1bb.py"], {}, "job"),
        (["true"], {"SLURM_JOB_ID": "42"}, "slurm-42"),
        (["true"], {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "HOSTNAME": "trainer-0"}, "trainer-0"),
    ],
)
def test_job_without_a_name_gets_one(cache, command, environment, name):
    result = cache.command("run", "--", *command, environment=environment)

    assert (result.returncode, result.stderr) == (0, "")
    assert list(jobs_of(cache)) == [(name, ME)]


def test_two_runs_of_one_command_are_two_jobs_and_ranks_are_one(gcscache, cache):
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(idle_job(gcscache, cache)) for _ in range(2)]
        ranks = [stack.enter_context(idle_job(gcscache, cache, "--name=ranks")) for _ in range(2)]

        assert [name for name, _ in jobs_of(cache)] == ["sh", "sh#2", "ranks"]
        assert runs[0].url != runs[1].url and ranks[0].url == ranks[1].url


def test_next_run_counts_from_zero_even_if_the_last_left_a_connection(gcs, gcscache, cache):
    version = gcs.put("data/x", b"x")

    with contextlib.ExitStack() as stack:
        with idle_job(gcscache, cache, "--name=train") as first:
            stack.enter_context(first.session()).verify(version)
        with idle_job(gcscache, cache, "--name=train") as second:
            assert bytes_by_job(cache) == {}
            second.verify(version)

    assert bytes_by_job(cache) == {("train", ME): 1}


@pytest.mark.concurrent
@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_job_keeps_its_port_and_name_through_a_restart(gcs, gcscache, cache, ending):
    with idle_job(gcscache, cache, "--name=train") as job:
        getattr(cache, ending)()
        cache.start()
        job.verify(gcs.put("data/x", b"x"))

        assert bytes_by_job(cache) == {("train", ME): 1}
        assert jobs_of(cache)["train", ME]["pid"] == job.process.pid


@pytest.mark.parametrize("text", ["", "[1]", '{"owner": 3, "jobs": [{"name": "x", "port": 1}]}', "\0\xff"])
def test_damaged_file_of_ports_costs_only_the_names(gcs, gcscache, cache, text):
    assert cache.command("run", "true").returncode == 0
    cache.stop()
    (cache.settings["state_dir"] / "jobs.json").write_text(text)
    cache.start()

    with idle_job(gcscache, cache, "--name=train") as job:
        job.verify(gcs.put("data/x", b"x"))
    assert bytes_by_job(cache) == {("train", ME): 1}


def test_name_that_a_mount_gives_is_believed_only_if_it_is_sound(gcs, cache):
    version = gcs.put("data/x", b"x")
    here = os.stat("/proc/self/ns/pid").st_ino
    unsound = ["", ";", f"{here},0,1", f"{here},{2**32};", f"{here},0;(other)", f"{here},0{',1' * 17};", "1,0,1;"]

    for reader in [*unsound, f"{here},{os.geteuid()},1;slurm-1", f"1,{os.geteuid()},1;slurm-1"]:
        Client(cache.url, {"User-Agent": "gcscache-mount", "Gcscache-Reader": reader}).verify(version)

    assert bytes_by_job(cache) == {("(none)", ME): len(unsound), ("slurm-1", ME): 2}


def test_job_gets_the_daemons_own_port_if_another_would_not_last_or_reach(gcscache, cache, make_cache, tmp_path):
    (tmp_path / "file").touch()
    forgetful = make_cache(state_dir=tmp_path / "file/state")
    batch_script = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "2"}

    for daemon, environment in [(forgetful, {}), (cache, batch_script)]:
        result = daemon.command("run", "--name=x", "printenv", "STORAGE_EMULATOR_HOST", environment=environment)
        assert result.stdout.strip() == daemon.url and "--name has no effect" in result.stderr
    assert "goes without its name" in forgetful.log


def test_port_of_a_job_is_on_loopback_only_and_obeys_the_access_settings(gcs, gcscache, make_cache):
    cache = make_cache(read_only=True, allow_bucket="data")

    with idle_job(gcscache, cache) as job, socket.socket() as probe:
        assert job.address[0] == "127.0.0.1" and job.address != cache.address
        assert probe.connect_ex(("127.0.0.2", job.address[1])) != 0
        assert (job.put("data/x", b"x").status, job.get("other/x").status) == (403, 403)
        assert Client(f"http://localhost:{job.address[1]}").get("data/absent").status == 404


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 65, "\udcff", "(other)"])
def test_bad_name_is_refused_before_the_job_starts(cache, name):
    result = cache.command("run", f"--name={name}", "echo", "ran")

    assert (result.returncode, result.stdout) == (2, "") and "--name" in result.stderr
    assert register(cache, name.encode(errors="surrogateescape")).status == 400


def test_jobs_and_ports_are_bounded_and_a_running_job_keeps_its_own(gcs, gcscache, cache):
    version = gcs.put("data/x", b"x")

    with idle_job(gcscache, cache, "--name=long") as long:
        long.verify(version)
        ports = set()
        for number in range(80):
            ports.add(port := register(cache, f"short-{number}").json()["port"])
            Client(f"http://127.0.0.1:{port}").verify(version)
        long.verify(version)

        served = bytes_by_job(cache)
        assert len(ports) == 31 and long.address[1] not in ports and len(served) < 64
        assert (served["long", ME], served["short-79", ME]) == (2, 1)

        running = [register(cache, f"running-{number}", os.getpid()).json() for number in range(32)]
        assert running[-2]["port"] > 0 and running[-1] == {"name": "(none)", "user": ME, "port": 0}


def test_jobs_past_the_limit_count_together(gcs, cache):
    version = gcs.put("data/x", b"x")

    with contextlib.ExitStack() as stack:
        for number in range(70):
            client = Client(f"http://127.0.0.1:{register(cache, str(number)).json()['port']}")
            stack.enter_context(client.session()).verify(version)

        served = bytes_by_job(cache)
        assert len(served) <= 64 and sum(served.values()) == 70 and served["(other)", "(other)"] >= 7


@needs_root
def test_cgroup_names_a_job_that_run_did_not_start(gcs, gcscache, cache, cgroup):
    gcs.put("data/x", b"x")
    groups = {
        "slurmstepd.scope/job_77/step_0/user/task_0": "slurm-77",
        "kubepods.slice/kubepods-burstable-pod1a2b3c4d_0000.slice/cri-containerd-ab.scope": "pod-1a2b3c4d",
        f"docker-{'ab' * 32}.scope": "docker-abababababab",
        "system.slice/indexer.service": "indexer",
        "user.slice/session-3.scope": "(none)",
    }
    for path in groups:
        subprocess.run([*cgroup(path), "sh", "-c", FETCH], env={"STORAGE_EMULATOR_HOST": cache.url}, check=True)

    assert bytes_by_job(cache) == {(name, ME): 1 for name in groups.values()}


@needs_root
def test_job_in_a_container_is_named_without_a_port(gcs, gcscache, cache, cgroup):
    gcs.put("data/x", b"x")
    container = [*cgroup(f"docker-{'cd' * 32}.scope"), "unshare", "--pid", "--fork"]
    run = gcscache.command("run", "--daemon", cache.url, "--name=boxed", "sh", "-c", f"{FETCH}; printenv")

    output = subprocess.check_output([*container, *run], env=gcscache.environment(), text=True)

    assert f"STORAGE_EMULATOR_HOST={cache.url}\n" in output
    assert bytes_by_job(cache) == {("boxed", ME): 1}


def test_job_in_another_network_is_known_by_its_address(request, gcs, gcscache, make_cache):
    if ran_in_own_network(request):
        return
    gcs.put("data/x", b"x")
    with Network() as network:
        named, unnamed = network.add_host("a"), network.add_host("b")
        cache = make_cache(listen=f"{ROUTER}:7427", allow_from="10.77.0.0/16")
        environment = gcscache.environment({"STORAGE_EMULATOR_HOST": cache.url})

        run = gcscache.command("run", "--require", "--name=pod", "--")
        for wrapper in ([*named.enter, *run], unnamed.enter):
            subprocess.run([*wrapper, "sh", "-c", FETCH], env=environment, check=True)

        assert bytes_by_job(cache) == {("pod", "(none)"): 1, (unnamed.address, "(none)"): 1}
        # Nor does a daemon that keeps off loopback open a port there.
        assert register(cache, "local").json()["port"] == 0


def test_job_keeps_an_address_that_its_containers_can_reach(request, gcs, gcscache, make_cache):
    if ran_in_own_network(request):
        return
    gcs.put("data/x", b"x")
    with Network() as network:
        container = network.add_host("a")
        make_cache(listen="0.0.0.0:7427", allow_from="10.77.0.0/16")

        run = gcscache.command("run", "--require", f"--daemon={ROUTER}:7427", "--")
        subprocess.run([*run, *container.enter, "sh", "-c", FETCH], env=gcscache.environment(), check=True)


def test_size_of_a_jobs_data_counts_each_block_once(gcs, cache):
    small, large = put_unnumbered(gcs, 150, 100 * KIB), gcs.put_synthetic("data/large", 30 * MIB)

    with cache.session() as client:
        for version in [*small, large]:
            client.verify(version)
        once = jobs_of(cache)["(none)", ME]["distinct_bytes"]
        for version in small[:20]:
            client.verify(version)
        client.verify(large, (3 * MIB - 1, 5 * MIB + 1))

    assert jobs_of(cache)["(none)", ME]["distinct_bytes"] == once == pytest.approx(150 * 100 * KIB + 30 * MIB, rel=0.25)
