"""`gcscache run --serve`: a daemon that lives as long as its job."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support import MIB, Client, wait_until
from tests.support.jobs import daemon_of, has_ended
from tests.support.program import has_sanitizer_report

READ_TWICE = """
import os, urllib.request
for _ in range(2):
    print(len(urllib.request.urlopen(os.environ["STORAGE_EMULATOR_HOST"] + "/data/x").read()))
"""
SAVE_ON_SIGNAL = """
import os, signal, sys, urllib.request
numbers = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
url = os.environ["STORAGE_EMULATOR_HOST"]
print(url, flush=True)
name = signal.Signals(signal.sigwait(numbers)).name
urllib.request.urlopen(urllib.request.Request(url + "/data/checkpoint", name.encode(), method="PUT"))
sys.exit(4 if signal.sigpending() else 3)
"""


@pytest.fixture
def serve(gcs, tmp_path):
    """The arguments up to the job."""
    return [
        "run",
        "--serve",
        "--upstream",
        gcs.url,
        "--cache-dir",
        tmp_path / "cache",
        "--cache-size=64M",
        "--workers=1",
    ]


@pytest.fixture
def start(gcscache, serve, tmp_path):
    """Starts a job that prints the daemon's URL. Returns the process of `run`, the daemon's id, and a client."""

    def start_job(*job, wrapper=(), **options):
        command = [*wrapper, *gcscache.command(*serve, "--", *job)]
        run = subprocess.Popen(command, env=gcscache.environment(), stdout=subprocess.PIPE, stderr=log, **options)
        stack.enter_context(run)
        stack.callback(run.kill)
        client = Client(run.stdout.readline().decode().strip())
        return run, daemon_of(run), client

    with (tmp_path / "run.log").open("w") as log, contextlib.ExitStack() as stack:
        yield start_job
    assert not has_sanitizer_report((tmp_path / "run.log").read_text())


def test_job_uses_its_own_daemon_and_the_next_one_finds_the_cache(gcs, gcscache, serve):
    gcs.put_synthetic("data/x", 2 * MIB)

    for share in ["50.0%", "100%"]:
        result = gcscache.run(*serve, sys.executable, "-c", READ_TWICE)
        assert (result.returncode, result.stdout.split()) == (0, [str(2 * MIB)] * 2), result.stderr
        assert f"the job read 4.00 MiB, {share} of it from the cache" in result.stderr
    assert gcs.data_bytes_sent("data/x") == 2 * MIB


def test_job_keeps_its_input_and_status_and_inherits_nothing_else(gcscache, serve):
    result = gcscache.run(*serve, "--", "sh", "-c", "cat; env | grep LISTEN_; ls /proc/$$/fd; exit 7", stdin="in\n")

    assert (result.returncode, result.stdout.split()) == (7, ["in", "0", "1", "2"])
    assert gcscache.run(*serve, "--", "sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM
    assert gcscache.run(*serve, "--", "no-such-job").returncode == 127


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_signal_reaches_the_job_and_the_daemon_outlives_its_last_write(gcs, start, number):
    run, daemon, _ = start(sys.executable, "-c", SAVE_ON_SIGNAL)

    run.send_signal(number)

    assert run.wait() == 3
    assert gcs.object("data/checkpoint").read() == number.name.encode()
    assert has_ended(daemon)


def test_ctrl_c_reaches_the_job_once_and_not_the_daemon(gcs, start):
    keyboard, terminal = pty.openpty()
    run, _, _ = start(sys.executable, "-c", SAVE_ON_SIGNAL, wrapper=["setsid", "--ctty"], stdin=terminal)

    os.write(keyboard, b"\x03")

    assert run.wait() == 3
    assert gcs.object("data/checkpoint").read() == b"SIGINT"
    os.close(keyboard)
    os.close(terminal)


def test_daemon_that_is_killed_comes_back_on_its_port_and_none_outlives_run(gcs, start, tmp_path):
    run, daemon, client = start("sh", "-c", 'echo "$STORAGE_EMULATOR_HOST"; exec sleep 600')

    os.kill(daemon, signal.SIGKILL)
    wait_until(lambda: (tmp_path / "run.log").read_text().count("listening on") == 2, "the daemon is back")
    client.verify(gcs.put("data/x", b"x"))

    daemon = daemon_of(run)
    run.kill()
    assert run.stdout.read() == b""  # both children held the pipe
    wait_until(lambda: has_ended(daemon))


def test_daemon_that_cannot_start_leaves_the_job_on_gcs_unless_it_is_required(gcscache, serve, make_cache, tmp_path):
    make_cache(cache_dir=tmp_path / "cache")
    job = ["--", "sh", "-c", 'echo "ran ${STORAGE_EMULATOR_HOST-alone}"']

    optional, required = gcscache.run(*serve, *job), gcscache.run(*serve, "--require", *job)
    mistyped = gcscache.run(*serve, "--memory", "lots", *job)

    assert (optional.returncode, optional.stdout) == (0, "ran alone\n") and "runs without it" in optional.stderr
    assert (required.returncode, required.stdout) == (1, "")
    assert (mistyped.returncode, mistyped.stdout) == (2, "") and "--memory" in mistyped.stderr
