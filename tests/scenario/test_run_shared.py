"""Jobs that use `gcscache run --serve` with one cache directory share one daemon."""

import contextlib
import fcntl
import itertools
import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support import HIT, MIB, MISS, Client, wait_until
from tests.support.jobs import Job, daemon_of, has_ended

RULE = "[rule labels]\nprefix = gs://data/labels/\nmetadata-ttl = {}\n"


@pytest.fixture
def start(gcs, gcscache, tmp_path):
    """Starts jobs with these flags besides the usual ones, and does not wait for them."""
    usual = ["--upstream", gcs.url, "--cache-size=32M", "--memory=32M", "--workers=1"]
    logs = (tmp_path / f"job-{number}.log" for number in itertools.count())

    def start_job(*flags, cache_dir="cache", environment=None, wrapper=(), **options):
        run = [*wrapper, *gcscache.command("run", "--serve", "--cache-dir", cache_dir, *usual, *flags)]
        job = Job(run, next(logs), env=gcscache.environment(environment), cwd=tmp_path, **options)
        return stack.enter_context(contextlib.closing(job))

    with contextlib.ExitStack() as stack:
        yield start_job


def running(job):
    assert job.url, job.log
    return job


def daemon_address(job):
    return Client(job.log.partition("listening on ")[2].split()[0]).address


def is_refused(address):
    with socket.socket() as connection:
        return connection.connect_ex(address) != 0


@pytest.mark.concurrent
def test_jobs_that_start_together_share_one_daemon_until_the_last_has_ended(gcs, start):
    version = gcs.put_synthetic("data/x", MIB)
    jobs = [start() for _ in range(4)]

    assert [job.client.verify(version) for job in jobs].count(MISS) == 1
    (daemon,) = filter(None, (daemon_of(job.run) for job in jobs))
    jobs.sort(key=lambda job: not daemon_of(job.run))
    for job in jobs:
        assert job.client.verify(version) == HIT and not has_ended(daemon)
        job.end()

    assert gcs.data_bytes_sent("data/x") == MIB
    assert "stopping" in jobs[-1].log and "stopping" not in jobs[0].log
    wait_until(lambda: has_ended(daemon))


def test_access_log_passes_to_the_job_that_remains(gcs, start):
    first = running(start("--access-log=-"))
    second = running(start("--access-log=-"))

    first.end()
    second.client.verify(gcs.put("data/late", b"x"))

    assert "late" in second.end()


def test_daemon_keeps_no_lock_of_the_job_that_started_it(start, tmp_path):
    first = running(start(wrapper=["sh", "-ec", 'exec 9>lock; flock 9; exec "$@"', "sh"]))
    running(start())

    first.end()

    with (tmp_path / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_job_that_joins_sees_what_was_written_before_it(gcs, start):
    start().client.verify(gcs.put("data/labels", b"old"))
    new = gcs.put("data/labels", b"new")

    start().client.verify(new)


def test_job_that_differs_names_the_difference_and_runs_without_the_daemon(gcs, start, make_origin, tmp_path):
    (tmp_path / "rules.conf").write_text(RULE.format("forever"))
    (tmp_path / "login.json").write_text(json.dumps(gcs.tokens.user_login()))
    first = running(start())

    for flags, environment, difference in [
        (["--upstream", make_origin().url], {}, "upstream"),
        (["--credentials=none"], {}, "credentials"),
        ([], {"GOOGLE_APPLICATION_CREDENTIALS": "login.json"}, "credentials"),
        (["--read-only", "--allow-bucket=data"], {}, "read-only, allow-bucket"),
        ([], {"GCSCACHE_ALLOW_USER": "root"}, "allow-user"),
        (["--metadata-ttl=forever"], {}, "metadata-ttl"),
        (["--config=rules.conf"], {}, "rules"),
    ]:
        job = start(*flags, environment=environment)
        assert job.url == "" and f"differs from this job in {difference}. " in job.log, job.log
        job.end()

    assert start("--read-only", "--require").run.wait() == 1
    first.client.verify(gcs.put("data/x", b"x"))


def test_same_settings_in_other_words_are_no_difference_and_tuning_is_only_mentioned(gcs, start, tmp_path):
    (tmp_path / "link").symlink_to("cache")
    (tmp_path / "job.conf").write_bytes(b"\xef\xbb\xbfmetadata-ttl = 1m\r\nallow-bucket = other, data\r\n")
    first = running(start("--allow-bucket=data,other"))

    second = running(start("--config=job.conf", "--credentials=metadata", "--memory=48M", cache_dir="link"))

    assert "which keeps its own memory\n" in second.log
    assert daemon_of(first.run) and not daemon_of(second.run)


def test_job_is_compared_with_the_rules_that_are_in_force(start, tmp_path):
    (tmp_path / "rules.conf").write_text(RULE.format("0s"))
    first = running(start("--config=rules.conf"))
    (tmp_path / "rules.conf").write_text(RULE.format("forever"))
    assert start("--config=rules.conf").url == ""

    os.kill(daemon_of(first.run), signal.SIGHUP)
    first.wait_for_log("reloaded the rules")

    running(start("--config=rules.conf"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_socket_of_another_user_is_named_and_not_joined(gcs, start, tmp_path):
    (tmp_path / "cache").mkdir()
    directory = (tmp_path / "cache").stat()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as others:
        others.bind(f"\0gcscache/{directory.st_dev}.{directory.st_ino}")
        listen = f"import os, socket; s = socket.socket(fileno={others.fileno()}); os.setuid(65534); s.listen()"
        subprocess.run([sys.executable, "-c", listen], pass_fds=[others.fileno()], check=True)

        job = running(start())

        assert "belongs to another user, nobody (uid 65534)" in job.log and daemon_of(job.run)
        assert others.accept()[0].recv(100) == b""


@pytest.mark.concurrent
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_daemon_that_dies_with_the_first_job_is_started_again_on_its_port(gcs, start, number):
    version = gcs.put_synthetic("data/x", MIB)
    first = running(start())
    others = [running(start()) for _ in range(2)]
    first.client.verify(version)
    daemon = daemon_of(first.run)

    first.run.kill()
    os.kill(daemon, number)
    wait_until(lambda: has_ended(daemon))
    late = start()

    wait_until(lambda: "listening on" in "".join(job.log for job in others), "the daemon is back")
    for job in [*others, late]:
        job.client.verify(version)
    (daemon,) = filter(None, (daemon_of(job.run) for job in [*others, late]))
    for job in [*others, late]:
        job.end()
    wait_until(lambda: has_ended(daemon))


def test_job_reaches_the_next_daemon_although_nothing_can_be_saved(gcs, start, tmp_path):
    (tmp_path / "file").touch()
    job = running(start("--state-dir=file/state"))

    os.kill(daemon_of(job.run), signal.SIGKILL)
    wait_until(lambda: job.log.count("listening on") >= 2, "the daemon is back")

    job.client.verify(gcs.put("data/x", b"x"))


def test_port_stays_open_while_there_is_no_daemon(start):
    job = running(start())
    daemon = daemon_of(job.run)

    job.run.send_signal(signal.SIGSTOP)
    os.kill(daemon, signal.SIGKILL)
    wait_until(lambda: has_ended(daemon))
    with socket.create_connection(daemon_address(job)) as connection:
        connection.sendall(b"GET /_gcscache/healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        job.run.send_signal(signal.SIGCONT)

        assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_daemon_that_cannot_come_back_is_given_up_and_its_port_closed(start, tmp_path):
    (tmp_path / "job.conf").write_text("")
    job = running(start("--config=job.conf"))
    address = daemon_address(job)

    (tmp_path / "job.conf").write_text("memory = lots\n")
    os.kill(daemon_of(job.run), signal.SIGKILL)

    job.wait_for_log("ended with status 2; giving up on it")
    assert job.log.count("starting it again") == 5
    wait_until(lambda: is_refused(address), "the port is closed")
    job.end()


def test_settings_from_a_pipe_hold_for_every_start_of_the_daemon(start):
    reading, writing = os.pipe()
    os.write(writing, b"read-only = yes\n")
    os.close(writing)
    job = running(start(f"--config=/dev/fd/{reading}", pass_fds=[reading]))
    os.close(reading)
    assert job.client.put("data/x", b"x").status == 403

    os.kill(daemon_of(job.run), signal.SIGKILL)
    wait_until(lambda: job.log.count("listening on") >= 2, "the daemon is back")

    assert job.client.put("data/x", b"x").status == 403


def test_commands_in_another_terminal_find_the_daemon_and_other_jobs_do_not(gcscache, start):
    """In a network namespace of its own, so that the daemons of other tests are not found."""
    set_up = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"'
    first = running(start("--credentials=none", wrapper=["unshare", "-rn", "sh", "-c", set_up, "sh"]))
    enter = ["nsenter", f"--target={first.run.pid}", "--user", "--net", "--preserve-credentials"]

    def command(*arguments):
        line = [*enter, *gcscache.command(*arguments)]
        return subprocess.run(line, env=gcscache.environment(), capture_output=True, text=True)

    assert json.loads(command("status", "--json").stdout)["memory_bytes"] == 32 * MIB
    assert command("evict", "gs://data/").returncode == 0
    assert command("run", "--require", "true").returncode == 1

    second = running(start("--credentials=none", cache_dir="other", wrapper=enter))
    both = command("status")
    assert both.returncode == 2 and both.stderr.count("127.0.0.1:") == 2 and "--daemon" in both.stderr

    first.end()
    second.end()
