"""A virtual Debian machine with a real systemd. Its only network is the tests' own loopback, which it calls HOST."""

import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tests.support.program import ROOT

HOST = "10.0.2.2"
IMAGE = ROOT / "build/machine"
# The masked units are slow or fail in emulation, and have nothing to do with the daemon.
BOOT_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 systemd.default_timeout_start_sec=600"
    " systemd.mask=e2scrub_reap.service systemd.mask=getty.target"
)


class Machine:
    def __init__(self, scratch: Path, disks: Sequence[Path]) -> None:
        assert (IMAGE / "root.img").exists(), "build/machine is missing: run tests/service/make-image as root"
        self._socket, far_end = socket.socketpair()
        self._socket.settimeout(600)
        self._lines = self._socket.makefile(errors="replace")
        command = [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "1G", "-cpu", "Nehalem"),
            *("-kernel", f"{IMAGE}/kernel", "-initrd", f"{IMAGE}/initrd", "-append", BOOT_OPTIONS),
            *("-serial", f"file:{scratch}/console", "-nic", "user,model=virtio-net-pci,ipv6=off"),
            *("-chardev", f"socket,id=shell,fd={far_end.fileno()}", "-serial", "chardev:shell"),
            *("-drive", f"file={IMAGE}/root.img,format=raw,if=virtio,snapshot=on"),
        ]
        for number, disk in enumerate(disks):
            command += ["-drive", f"file={disk},format=raw,if=none,id=ssd{number}"]
            command += ["-device", f"nvme,drive=ssd{number},serial={number}"]
        with far_end:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[far_end.fileno()])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._lines.close()
        self._socket.close()

    def wait_for_shell(self) -> None:
        self._read_reply()

    def run(self, script: str) -> str:
        """Runs it as root with `set -e`, and returns its output."""
        # Through a pipe, or systemd's tools would start a pager.
        command = f'(set -e\n{script}\n) </dev/null 2>&1 | cat; printf "\\n@@ $PIPESTATUS\\n"\n'
        self._socket.sendall(command.encode())
        return self._read_reply()

    def reboot(self) -> None:
        self._socket.sendall(b"systemctl reboot\n")
        self.wait_for_shell()

    def _read_reply(self) -> str:
        output = ""
        for line in self._lines:
            if line.startswith("@@ "):
                assert line == "@@ 0\n", output
                return output.strip()
            output += line
            print(line, end="", flush=True)
        raise ConnectionError(f"the machine has stopped: {output}")
