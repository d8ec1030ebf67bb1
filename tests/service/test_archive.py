"""The relocatable archive, in a root that has none of its libraries, no loader and no shell."""

import contextlib
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.service.roots import inside, instead_of_binary
from tests.support import HIT, MIB, MISS
from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(1200)]

PREFIX = "opt/any place"
NOBODY = "65534:65534"


@pytest.fixture(scope="module")
def archive():
    return subprocess.check_output([ROOT / "scripts/install", "--archive-only"], text=True).strip()


@pytest.fixture
def root(archive, tmp_path):
    """The program is reached through a link. The machine's own libraries are files that no loader would take."""
    root = tmp_path / "root"
    for directory in (PREFIX, "bin", "dev", "etc", "lib", "lib64", "proc", "tmp"):
        (root / directory).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    subprocess.run(["tar", "-xf", archive, "-C", root / PREFIX, "--strip-components=1"], check=True)
    (root / "bin/gcscache").symlink_to(f"/{PREFIX}/bin/gcscache")
    for library in (root / PREFIX / "lib/gcscache").glob("lib*"):
        for directory in ("lib", "lib64"):
            (root / directory / library.name).write_text("not a library")
    return root


@pytest.fixture
def serve(root, make_cache):
    wrapper = instead_of_binary(*inside(root, NOBODY), "/bin/gcscache")
    return lambda **settings: make_cache(wrapper=wrapper, cache_dir="/tmp/cache", state_dir="/tmp/state", **settings)


@pytest.fixture
def run_in_root(root, gcscache):
    """Runs a command of gcscache, with busybox for its jobs."""
    shutil.copy("/bin/busybox", root / "bin")

    def run(*arguments, **variables):
        command = [*inside(root, NOBODY), "/bin/gcscache", *arguments]
        result = subprocess.run(command, env=gcscache.environment(variables), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    return run


@contextlib.contextmanager
def name_server(background):
    """Answers that every name has the address 127.0.0.1 and no other. Yields its own address."""

    def answer_forever(server):
        while True:
            query, client = server.recvfrom(512)
            if not query:
                return
            is_ipv4 = query.endswith(b"\0\1\0\1")
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x7f\0\0\1" if is_ipv4 else b""
            server.sendto(query[:2] + b"\x81\x80\0\1\0" + bytes([is_ipv4]) + bytes(4) + query[12:] + record, client)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.74.27.53", 53))
        answering = background(answer_forever, server)
        try:
            yield server.getsockname()[0]
        finally:
            server.sendto(b"", server.getsockname())
            answering.result()


def test_miss_and_hit_also_after_a_restart(gcs, serve):
    version = gcs.put_synthetic("data/shard", 3 * MIB)
    cache = serve(environment={"LD_LIBRARY_PATH": "/lib64"})

    assert [cache.verify(version), cache.verify(version)] == [MISS, HIT]
    assert Path(f"/proc/{cache.pid}/comm").read_text() == "gcscache\n"
    cache.wait_for_disk()
    cache.restart()
    cache.verify(version)
    assert gcs.data_bytes_sent("data/shard") == version.size


def test_miss_and_hit_over_tls(make_origin, root, serve):
    gcs = make_origin(tls=True)
    version = gcs.put("data/sample", b"cat")
    (root / "etc/authority.pem").write_bytes(gcs.ca_file.read_bytes())

    cache = serve(origin=gcs, ca_file="/etc/authority.pem")

    assert [cache.verify(version), cache.verify(version)] == [MISS, HIT]


@pytest.mark.parametrize("bundle", ["etc/pki/tls/certs/ca-bundle.crt", "etc/ssl/certs/ca-certificates.crt"])
def test_machines_authorities_are_found_where_red_hat_or_debian_keeps_them(make_origin, root, serve, bundle):
    gcs = make_origin(tls=True)
    (root / bundle).parent.mkdir(parents=True)
    (root / bundle).write_bytes(gcs.ca_file.read_bytes())

    assert serve(origin=gcs, ca_file=None).verify(gcs.put("data/sample", b"cat")) == MISS


def test_run_serve_starts_a_daemon_and_leaves_the_job_its_own_library_path(gcs, run_in_root):
    gcs.put("data/sample", b"cat")
    job = 'busybox wget -qO- "$STORAGE_EMULATOR_HOST/data/sample" && echo " $LD_LIBRARY_PATH"'
    flags = ["--serve", "--require", f"--upstream={gcs.url}", "--cache-size=128M"]

    result = run_in_root("run", *flags, "--", "busybox", "sh", "-c", job, HOME="/tmp", LD_LIBRARY_PATH="/lib64")

    assert result.stdout == "cat /lib64\n"


def test_hosts_and_users_are_found_without_the_machines_modules(gcs, root, serve, background):
    (root / "etc/nsswitch.conf").write_text("passwd: sss files systemd\nhosts: files myhostname dns\n")
    (root / "etc/passwd").write_text("trainer:x:1000:1000::/:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 metadata.test\n")
    version = gcs.put("data/sample", b"cat")

    with name_server(background) as address:
        (root / "etc/resolv.conf").write_text(f"nameserver {address}\n")
        cache = serve(
            upstream=f"http://storage.test:{gcs.port}",
            allow_user="trainer",
            environment=dict.fromkeys(gcs.tokens.environment, f"metadata.test:{gcs.tokens.port}"),
        )

        assert cache.verify(version) == MISS


def test_job_inherits_nothing_of_the_archive(cache, run_in_root):
    variables = run_in_root("run", "--require", "--daemon", cache.url, "--", "/bin/busybox", "env").stdout

    assert "STORAGE_EMULATOR_HOST=http://127.0.0.1:" in variables
    assert "LD_" not in variables
    assert PREFIX not in variables


def test_each_library_has_its_license(root):
    documents = root / PREFIX / "share/doc/gcscache"
    packages = {line.split()[0] for line in (documents / "libraries.txt").read_text().splitlines()}

    assert "libc6" in packages
    assert packages == {file.name for file in (documents / "licenses").iterdir()}
