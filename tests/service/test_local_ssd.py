"""gcscache-local-ssd on loop devices. These tests need root."""

import contextlib
import hashlib
import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import MIB, wait_until
from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

SCRIPT = ROOT / "systemd/gcscache-local-ssd"


class Host:
    """Its mounts are in a namespace, which `reboot` replaces."""

    def __init__(self, root, closing):
        self.root = root
        self._closing = closing
        self._boot = closing.enter_context(contextlib.ExitStack())
        self.reboot()

    def reboot(self):
        self._boot.close()
        self._init = self._boot.enter_context(subprocess.Popen(["unshare", "--mount", "cat"], stdin=subprocess.PIPE))
        wait_until(lambda: Path(f"/proc/{self._init.pid}/comm").read_text() == "cat\n")

    def add_disk(self, ending=b""):
        image = self.root / f"disk-{len(list(self.root.glob('disk-*')))}"
        image.write_bytes(ending.rjust(32 * MIB, b"\0"))
        device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
        self._closing.callback(subprocess.run, ["losetup", "--detach", device], check=True)
        return device

    def run(self, *command, check=True):
        inside = ["nsenter", f"--target={self._init.pid}", "--mount"]
        result = subprocess.run([*inside, *command], capture_output=True, text=True)
        assert result.returncode == 0 or not check, result.stderr
        return result

    def set_up(self, device, *more, check=True):
        """A device is always named, so that the machine's own SSDs are never searched for."""
        return self.run(SCRIPT, "--root", self.root, "--user", "nobody", device, *more, check=check)

    def boot(self, device):
        """As the unit runs it, with no device named. It finds this one by its link, and so searches no further."""
        link = self.root / "dev/disk/by-id/google-local-nvme-ssd-0"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(device)
        return self.run(SCRIPT, "--root", self.root, "--user", "nobody", check=False)

    def cache_dirs(self):
        variables = dict(line.split("=") for line in (self.root / "run/gcscache/disks").read_text().splitlines())
        return variables["GCSCACHE_CACHE_DIR"].split(",")

    def device_of(self, path):
        return self.run("findmnt", "--noheadings", "--nofsroot", "--output=SOURCE", "--target", path).stdout.strip()


@pytest.fixture
def host(tmp_path):
    assert os.geteuid() == 0, "loop devices need root"
    with contextlib.ExitStack() as closing:
        yield Host(tmp_path, closing)


def digest(device):
    return hashlib.sha256(Path(device).read_bytes()).digest()


def test_only_blank_disks_are_formatted(host):
    blank, other_blank, formatted = host.add_disk(), host.add_disk(), host.add_disk()
    raw = host.add_disk(ending=b"data without a signature")
    host.run("mkfs.ext4", "-q", formatted)
    before = [digest(formatted), digest(raw)]

    result = host.set_up(blank, formatted, raw, other_blank)

    assert [host.device_of(directory) for directory in host.cache_dirs()] == [blank, other_blank]
    assert host.run("stat", "--format=%U %a", *host.cache_dirs()).stdout == "nobody 700\n" * 2
    assert [digest(formatted), digest(raw)] == before
    assert result.stderr.count("holds data, and is left alone") == 2


def test_new_disk_that_does_not_read_as_zeros_is_kept_and_the_advice_works(host):
    disk = host.add_disk(ending=random.Random(1).randbytes(32 * MIB))
    before = digest(disk)

    result = host.set_up(disk, check=False)

    assert (result.returncode, digest(disk)) == (1, before)
    assert "WARNING" in result.stderr
    assert "does not read as zeros" in result.stderr
    host.run(*re.search(r"sudo (mkfs\S+ [^&]*) &&", result.stderr)[1].split())
    host.set_up(disk)
    assert [host.device_of(directory) for directory in host.cache_dirs()] == [disk]


def test_blank_disk_is_found_by_its_link(host):
    disk = host.add_disk()

    assert host.boot(disk).returncode == 0
    assert [host.device_of(directory) for directory in host.cache_dirs()] == [disk]


@pytest.mark.parametrize(
    "unit", ["etc/systemd/system/create-localssd-raid.service", "usr/lib/systemd/system/slurmd.service"]
)
def test_blank_disks_are_left_to_cluster_toolkit_unless_named(host, unit):
    """At a node's first boot there is only Slurm's unit: the start-up script writes the other one later."""
    (host.root / unit).parent.mkdir(parents=True)
    (host.root / unit).touch()
    disk = host.add_disk()
    before = digest(disk)

    result = host.boot(disk)

    assert (result.returncode, digest(disk)) == (1, before)
    assert "Cluster Toolkit" in result.stderr
    host.set_up(disk)
    assert [host.device_of(directory) for directory in host.cache_dirs()] == [disk]


def test_second_run_and_next_boot_keep_the_cache(host):
    disk = host.add_disk()
    host.set_up(disk)
    [directory] = host.cache_dirs()
    host.run("touch", f"{directory}/cached")

    for between in (lambda: None, host.reboot):
        between()
        host.set_up(disk)
        assert host.cache_dirs() == [directory]
        assert host.run("ls", directory).stdout == "cached\n"


def test_mounted_file_system_is_used_as_it_is(host):
    disk, scratch = host.add_disk(), host.root / "my scratch"
    scratch.mkdir()
    host.run("mkfs.ext4", "-q", disk)
    host.run("mount", disk, scratch)
    host.run("touch", scratch / "precious")

    for _ in range(2):
        host.set_up(disk, disk)  # as two members of one array would

    [directory] = host.cache_dirs()
    host.run("touch", f"{directory}/cached")
    host.run("ls", scratch / "precious", scratch / "gcscache/cached")
    assert host.run("findmnt", "--noheadings", directory).stdout.count("\n") == 1


def test_dry_run_changes_nothing(host):
    disk = host.add_disk()
    before = digest(disk), sorted(host.root.iterdir())

    assert "would run: mkfs.ext4" in host.set_up(disk, "--dry-run").stdout
    assert (digest(disk), sorted(host.root.iterdir())) == before


def test_without_disks_the_cache_is_in_run(host):
    result = host.set_up(host.root / "absent", check=False)

    assert (result.returncode, host.cache_dirs()) == (1, [f"{host.root}/run/gcscache/no-disks"])
    assert "RAM only" in result.stderr
