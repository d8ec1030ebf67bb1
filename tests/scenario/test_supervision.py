"""The daemon's side of systemd's protocols. tests/service has the units, under the real thing."""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import MIB, wait_until
from tests.support.files import look_at
from tests.support.seeing import ME, bytes_by_job, idle_job

PASS_STDIN_AS_SOCKET = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_FOR_THREADS = 17, 0x4206, 0x4207, 0x40000000


@pytest.fixture
def notifications():
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind("")  # picks an abstract name
        receiver.settimeout(30)
        yield receiver


def supervised(make_cache, notifications, **variables):
    return make_cache(environment={"NOTIFY_SOCKET": "@" + notifications.getsockname()[1:].decode(), **variables})


def activated(make_cache, listener, **settings):
    cache = make_cache(wrapper=PASS_STDIN_AS_SOCKET, start=False, **settings)
    cache.stdin = listener.fileno()
    return cache


@contextlib.contextmanager
def one_worker_frozen(cache):
    names = look_at(Path(f"/proc/{cache.pid}/task").iterdir(), lambda task: (task / "comm").read_text())
    thread = max(int(task.name) for task, name in names.items() if name == "worker\n")
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(PTRACE_SEIZE, thread, None, None) == ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
    try:
        os.waitpid(thread, WAIT_FOR_THREADS)
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


def test_readiness_and_stopping_are_reported(make_cache, notifications):
    cache = supervised(make_cache, notifications)
    assert notifications.recv(100) == b"READY=1"

    cache.stop()
    assert notifications.recv(100) == b"STOPPING=1"


@pytest.mark.concurrent
def test_watchdog_starves_while_one_worker_is_stuck(make_cache, notifications):
    cache = supervised(make_cache, notifications, WATCHDOG_USEC="40000")
    assert [notifications.recv(100) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]

    with one_worker_frozen(cache):
        notifications.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(200):  # more than can have queued up
                notifications.recv(100)

    notifications.settimeout(30)
    assert notifications.recv(100) == b"WATCHDOG=1"
    notifications.close()  # or its queue would fill, and block the sender


@pytest.mark.concurrent
def test_client_that_connects_between_two_runs_is_served_from_the_same_cache(gcs, make_cache):
    version = gcs.put_synthetic("data/shard", 3 * MIB)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cache = activated(make_cache, listener, listen=listener.getsockname()[1])
        cache.start()
        cache.verify(version)
        cache.stop()

        with cache.session(receive_buffer=MIB) as early:  # connects at once
            cache.start()
            early.verify(version)
    assert gcs.data_bytes_sent() == version.size


def test_port_of_a_job_is_stored_with_systemd_and_stays_open_between_two_runs(gcs, gcscache, make_cache, notifications):
    version = gcs.put("data/x", b"x")
    both = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3<&0 4<&1 </dev/null >&2', "sh"]
    cache = supervised(make_cache, notifications)
    assert notifications.recv(100) == b"READY=1"

    with idle_job(gcscache, cache, "--name=train") as job:
        message, [stored], *_ = socket.recv_fds(notifications, 100, 1)
        assert message.startswith(b"FDSTORE=1\n")
        cache.stop()

        with socket.create_server(cache.address) as own, job.session(receive_buffer=MIB) as early:  # connects at once
            command = [*both, *cache.serve_command()]
            with subprocess.Popen(command, env=cache.serve_environment(), stdin=own, stdout=stored) as successor:
                try:
                    early.verify(version)
                    assert bytes_by_job(cache) == {("train", ME): 1}
                finally:
                    successor.terminate()
        os.close(stored)
    assert successor.returncode == 0


def test_listen_adds_to_the_sockets_that_are_passed(make_cache):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cache = activated(make_cache, listener)
        own_url = cache.url
        cache.start()

        assert cache.address == listener.getsockname()
        assert cache.status()
        cache.url = own_url
        assert cache.status()


@pytest.mark.parametrize(
    ("kind", "host", "advice"),
    [(socket.SOCK_STREAM, "0.0.0.0", "allow-from"), (socket.SOCK_DGRAM, "127.0.0.1", "ListenStream")],
)
def test_unfit_socket_is_refused(make_cache, kind, host, advice):
    with socket.socket(type=kind) as listener:
        listener.bind((host, 0))
        if kind == socket.SOCK_STREAM:
            listener.listen()
        cache = activated(make_cache, listener)
        cache.launch()

        assert cache.wait() == 1
    assert advice in cache.log


def test_lines_for_the_journal_begin_with_their_priority(make_cache):
    cache = make_cache(start=False)
    log = (cache.directory / "daemon.log").stat()
    cache.environment["JOURNAL_STREAM"] = f"{log.st_dev}:{log.st_ino}"
    cache.start()

    wait_until(lambda: "\n<6>listening on" in cache.log)
    assert all(line.startswith("<") for line in cache.log.splitlines())
