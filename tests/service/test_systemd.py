"""The life of the package on a machine with a real systemd, from installation to purge."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from tests.clients.driver import installed
from tests.origin import VM_IDENTITY
from tests.service.machine import HOST, Machine
from tests.support import MIB
from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(2400)]

DAEMON = "http://localhost:7427"
SSD_SIZE = 256 * MIB


@pytest.fixture
def ssds(tmp_path):
    """The first is blank, and the second holds data."""
    disks = [tmp_path / "ssd-0", tmp_path / "ssd-1"]
    for disk, data in zip(disks, [b"", b"precious"], strict=True):
        with disk.open("wb") as file:
            file.write(data)
            file.truncate(SSD_SIZE)
    return disks


@pytest.fixture
def downloads(make_origin):
    return make_origin(require_token=False)


@pytest.fixture
def machine(gcs, downloads, ssds, tmp_path):
    package = subprocess.check_output([ROOT / "scripts/install", "--package-only"], text=True).strip()
    downloads.put("data/gcscache.deb", Path(package).read_bytes())
    mocks = [f"{name}={HOST}:{gcs.tokens.port}" for name in gcs.tokens.environment]

    with contextlib.closing(Machine(tmp_path, ssds)) as machine:
        machine.wait_for_shell()
        machine.run(f"""
            curl -fsS --retry 20 --retry-all-errors -o /gcscache.deb http://{HOST}:{downloads.port}/data/gcscache.deb
            printf '%s\\n' GCSCACHE_UPSTREAM=http://{HOST}:{gcs.port} >/etc/default/gcscache
            printf '[Manager]\\nDefaultEnvironment={" ".join(mocks)}\\n' >>/etc/systemd/system.conf
            systemctl daemon-reexec
            # The links that Google's images make.
            echo 'KERNEL=="nvme*n1", SYMLINK+="disk/by-id/google-local-nvme-ssd-$attr{{device/serial}}"' \
                >/etc/udev/rules.d/99-local-ssd.rules
            udevadm control --reload && udevadm trigger --subsystem-match=block
        """)
        yield machine


def installation_starts_an_unprivileged_service(machine, gcs):
    machine.run("dpkg --install /gcscache.deb")

    assert machine.run(f"curl -fsS {DAEMON}/data/sample") == "cat"
    assert gcs.requests()[-1].identity == VM_IDENTITY
    assert machine.run("stat --format=%U /proc/$(systemctl show -P MainPID gcscache)") == "gcscache"
    assert machine.run("systemd-analyze verify --man=no /usr/lib/systemd/system/gcscache* 2>&1") == ""
    assert machine.run("journalctl --quiet --unit=gcscache --priority=warning") == ""
    assert "io_uring" in machine.run("ls -l /proc/$(systemctl show -P MainPID gcscache)/fd")


def restart_and_upgrade_fail_no_read_and_keep_the_cache(machine, gcs):
    reads = machine.run(f"""
        until [ -e /done ]; do
            curl -fsS --retry 1 --retry-all-errors {DAEMON}/data/sample && echo || echo failed
        done &
        first=$(systemctl show -P MainPID gcscache)
        systemctl restart gcscache
        second=$(systemctl show -P MainPID gcscache)
        dpkg --install /gcscache.deb >/dev/null
        touch /done && wait
        [ $first != $second -a $second != $(systemctl show -P MainPID gcscache) ]
    """).split()

    assert "cat" in reads
    assert "failed" not in reads
    assert gcs.data_bytes_sent("data/sample") == len("cat")


def reload_applies_rules(machine, gcs):
    machine.run(f"""
        printf '[rule logs]\\nprefix = gs://data/log\\ncache = no\\n' >>/etc/gcscache/gcscache.conf
        before=$(systemctl show -P MainPID gcscache)
        systemctl reload gcscache
        timeout 60 sh -c 'until curl -si {DAEMON}/data/log | grep -q bypass; do :; done'
        echo 'cahce = no' >>/etc/gcscache/gcscache.conf
        if systemctl reload gcscache; then exit 1; fi
        sed -i '$d' /etc/gcscache/gcscache.conf
        [ $before = $(systemctl show -P MainPID gcscache) ]
    """)


def blank_local_ssd_takes_the_cache(machine, gcs):
    machine.run("systemctl enable gcscache-local-ssd && systemctl restart gcscache")

    assert machine.run(f"curl -fsS {DAEMON}/data/on-ssd") == "dog"
    assert machine.run("ls /mnt/gcscache") == "google-local-nvme-ssd-0"
    assert "data.mdb" in machine.run("ls /mnt/gcscache/*/gcscache")


def any_user_reads_and_writes_under_gcs(machine, gcs):
    as_nobody = "setpriv --reuid=nobody sh -c"
    machine.run("systemctl enable --now gcscache-gcsfuse")

    assert machine.run(f"{as_nobody} 'cat /gcs/data/on-ssd'") == "dog"
    machine.run(f"systemctl restart gcscache && {as_nobody} 'echo 0.9 >/gcs/data/score'")
    assert gcs.object("data/score").read() == b"0.9\n"


def any_user_reads_the_mount_through_an_upgrade_and_a_crash(machine, gcs):
    gcs.put("data/after-upgrade", b"eel")
    machine.run("systemctl enable --now gcscache-mount")
    assert machine.run("setpriv --reuid=nobody cat /mnt/gcs/data/on-ssd") == "dog"

    # A working directory would not survive a new mount.
    assert machine.run("(cd /mnt/gcs/data && dpkg -i /gcscache.deb >/dev/null && cat after-upgrade)") == "eel"

    machine.run("""
        crashed=$(systemctl show -P MainPID gcscache-mount)
        kill -KILL $crashed
        timeout 120 sh -c "while [ -e /proc/$crashed ] || ! cat /mnt/gcs/data/on-ssd; do sleep 0.5; done"
    """)


def last_checkpoint_gets_out_at_shutdown(machine, gcs):
    machine.run(f"""
        echo 'trap "sleep 5; echo 1 >/gcs/data/last-file; curl -X PUT -d 2 {DAEMON}/data/last-put; exit" TERM
            touch /training; while :; do sleep 1; done' >/train
        systemd-run --property=After=systemd-user-sessions.service sh /train  # as a login session is
        until [ -e /training ]; do sleep 0.1; done
    """)

    machine.reboot()

    assert [gcs.object(f"data/last-{kind}").read() for kind in ("file", "put")] == [b"1\n", b"2"]


def boot_brings_everything_back(machine, gcs):
    assert machine.run("systemctl is-system-running --wait || systemctl --failed") == "running"
    assert machine.run("cat /gcs/data/on-ssd /mnt/gcs/data/on-ssd") == "dogdog"
    assert gcs.data_bytes_sent("data/on-ssd") == len("dog")


def purge_leaves_nothing_running(machine, gcs):
    machine.run("dpkg --purge gcscache")

    assert machine.run("systemctl list-units --no-legend 'gcscache*'; grep gcs /proc/mounts | grep fuse || true") == ""
    assert machine.run("find /etc /var/cache /var/lib /var/log -name 'gcscache*' ! -path /etc/default/gcscache") == ""


def test_life_of_the_package(machine, gcs, downloads, ssds):
    downloads.put("data/gcsfuse", installed("bin/gcsfuse").read_bytes())
    machine.run(f"curl -fsS http://{HOST}:{downloads.port}/data/gcsfuse | install /dev/stdin /usr/local/bin/gcsfuse")
    gcs.put("data/sample", b"cat")
    gcs.put("data/on-ssd", b"dog")

    for step in (
        installation_starts_an_unprivileged_service,
        restart_and_upgrade_fail_no_read_and_keep_the_cache,
        reload_applies_rules,
        blank_local_ssd_takes_the_cache,
        any_user_reads_and_writes_under_gcs,
        any_user_reads_the_mount_through_an_upgrade_and_a_crash,
        last_checkpoint_gets_out_at_shutdown,
        boot_brings_everything_back,
        purge_leaves_nothing_running,
    ):
        try:
            step(machine, gcs)
        except AssertionError:
            print(machine.run("journalctl --unit='gcscache*' --lines=60 --output=cat | cat"))
            raise
    assert ssds[1].read_bytes() == b"precious".ljust(SSD_SIZE, b"\0")


def test_cache_goes_onto_cluster_toolkits_array_at_the_first_boot_and_the_next(machine, gcs):
    """The units stand in for Toolkit's, with their names and order. One disk stands in for the array."""
    disk = "/dev/disk/by-id/google-local-nvme-ssd-0"
    units = {
        "slurmd": "ExecStart=true\n[Install]\nWantedBy=multi-user.target",
        "create-localssd-raid": f"ExecStartPre=udevadm settle\nExecStart=mkfs.ext4 -qF {disk}\n"
        "[Install]\nWantedBy=slurmd.service",
        "mount-localssd-raid": f"ExecStart=systemd-mount {disk} /mnt/localssd\n"
        "[Unit]\nAfter=create-localssd-raid.service\n[Install]\nWantedBy=slurmd.service",
    }
    gcs.put("data/sample", b"cat")

    def start_unit(name):
        text = f"[Service]\nType=oneshot\nRemainAfterExit=yes\n{units[name]}"
        machine.run(f"echo '{text}' >/etc/systemd/system/{name}.service && systemctl enable --now {name}")

    def expect_cache_on_array():
        machine.run("timeout 300 sh -c 'until [ -e /mnt/localssd/gcscache/data.mdb ]; do sleep 1; done'")
        assert machine.run(f"curl -fsS {DAEMON}/data/sample") == "cat"

    start_unit("slurmd")
    machine.run("dpkg --install /gcscache.deb && systemctl enable gcscache-local-ssd && systemctl restart gcscache")
    assert "Cluster Toolkit" in machine.run("journalctl --unit=gcscache-local-ssd --priority=warning")

    start_unit("create-localssd-raid")
    start_unit("mount-localssd-raid")
    expect_cache_on_array()

    machine.reboot()
    assert machine.run("systemctl is-system-running --wait || systemctl --failed") == "running"
    expect_cache_on_array()
