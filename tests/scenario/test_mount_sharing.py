"""Who gets a mount's files: users and containers. Each test is root of a mount namespace of its own."""

import contextlib
import os
import pwd
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support import program, wait_until
from tests.support.mount import is_mounted
from tests.support.own_network import ran_in_own_network
from tests.support.seeing import bytes_by_job

pytestmark = pytest.mark.unsanitized


def as_user(number):
    return ["setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def cat(wrapper, path):
    result = subprocess.run([*wrapper, "cat", path], capture_output=True, text=True, env={"PATH": os.environ["PATH"]})
    return result.stdout + result.stderr.rpartition(": ")[2].strip()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_user_mounts_without_root_and_others_need_allow_other(request, gcs, cache, make_mount, monkeypatch, tmp_path):
    if ran_in_own_network(request):
        return
    version = gcs.put("data/sample", b"cat" * 10**6)
    owner, stranger = as_user(65534), as_user(1)
    # As on most machines, anyone may run the program and open /dev/fuse.
    shutil.copy(program.BINARY, tmp_path)
    subprocess.run(["mount", "--types=tmpfs", "none", "/srv"], check=True)
    monkeypatch.setattr(program, "BINARY", Path(shutil.move(tmp_path / program.BINARY.name, "/srv")))
    os.mknod("/srv/fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
    os.chmod("/srv/fuse", 0o666)
    subprocess.run(["mount", "--bind", "/srv/fuse", "/dev/fuse"], check=True)
    os.mkdir("/srv/own")
    os.chown("/srv/own", 65534, 65534)

    own = make_mount(cache, "gs://data", path=Path("/srv/own"), wrapper=owner)
    shared = make_mount(cache, "--allow-other", "gs://data", path=Path("/srv/shared"))

    assert cat(owner, own / "sample") == cat(stranger, shared / "sample") == version.read().decode()
    assert cat(stranger, own / "sample") == "Permission denied"
    assert {user for _, user in bytes_by_job(cache)} == {pwd.getpwuid(number).pw_name for number in (65534, 1)}
    own.close()
    assert not is_mounted(own.path)

    killed = make_mount(cache, "gs://data", path=own.path, wrapper=owner)
    killed.process.kill()
    killed.process.wait()
    wait_until(lambda: not is_mounted(own.path), "it is unmounted")


def test_containers_get_a_mount_from_the_host_and_get_its_successor(request, gcs, cache, make_mount, tmp_path):
    """The mounting container's volume is Bidirectional (rshared), and the job's HostToContainer (rslave)."""
    if ran_in_own_network(request):
        return
    gcs.put("data/sample", b"cat")
    host, volume = tmp_path / "host", tmp_path / "volume"
    volume.mkdir()
    subprocess.run(["mount", "--mkdir", "--types=tmpfs", "--make-shared", "none", host], check=True)
    (host / "gcs").mkdir()

    @contextlib.contextmanager
    def job_container(source):
        script = f"mount --rbind {source} {volume} && echo && exec cat"
        command = ["unshare", "--mount", "--propagation=slave", "sh", "-c", script]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as container:
            assert container.stdout.readline()
            yield ["nsenter", f"--target={container.pid}", "--mount"]

    def start_mounting_container():
        container = ["unshare", "--mount", "--propagation=unchanged", "--pid", "--kill-child"]
        return make_mount(cache, "gs://data", path=host / "gcs", wrapper=container)

    def kill(mount):
        """The whole container, the mount's watcher first: given a moment, that would remove the dead mount."""
        (watcher,) = children_of(*children_of(mount.process.pid))
        os.kill(watcher, signal.SIGKILL)
        mount.process.kill()
        mount.process.wait()
        wait_until(lambda: cat(early, volume / "gcs/sample") == "Transport endpoint is not connected")

    with job_container(host) as early:
        first = start_mounting_container()
        with job_container(host / "gcs") as docker:
            assert cat(early, volume / "gcs/sample") == cat(docker, volume / "sample") == "cat"
            cache.restart()
            assert cat(early, volume / "gcs/sample") == cat(docker, volume / "sample") == "cat"

            kill(first)
            second = start_mounting_container()
            assert cat(early, volume / "gcs/sample") == "cat"
            assert cat(docker, volume / "sample") == "Transport endpoint is not connected"
        kill(second)
