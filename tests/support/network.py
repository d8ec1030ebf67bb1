"""Hosts on one machine. Each has a network namespace, and reaches the others through that of the caller."""

import contextlib
import ipaddress
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tests.support.waiting import wait_until

SUBNET = ipaddress.ip_network("10.77.0.0/16")
ROUTER = str(SUBNET[1])  # The caller's own address, where the origin listens.


def _ip(*commands: str, enter: Sequence[str] = ()) -> None:
    subprocess.run([*enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Host:
    """`enter` is a command that execs the rest on this host. The host also has its own name and mounts."""

    def __init__(self, name: str, number: int) -> None:
        self.name = name
        self.address = str(SUBNET[1 + number])
        self._link = f"host{number}"
        self._holder = subprocess.Popen(["unshare", "--net", "--uts", "--mount", "cat"], stdin=subprocess.PIPE)
        pid = self._holder.pid
        self.enter = ["nsenter", f"--target={pid}", "--net", "--uts", "--mount", f"--wd={os.getcwd()}"]
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "cat\n", "the namespaces exist")

        _ip(f"link add {self._link} up type veth peer eth0 netns {pid}", f"route add {self.address} dev {self._link}")
        inside = ["link set lo up", "link set eth0 up", f"address add {self.address} peer {ROUTER} dev eth0"]
        _ip(*inside, f"route add {SUBNET} via {ROUTER}", enter=self.enter)
        subprocess.run([*self.enter, "hostname", name], check=True)

    def bytes_sent(self) -> int:
        """To the other hosts and the router, with the packets' headers."""
        lines = Path(f"/proc/{self._holder.pid}/net/dev").read_text()
        return int(lines.partition("eth0:")[2].split()[8])

    def remove(self) -> None:
        """From now on, packets to its address vanish."""
        if self._holder.returncode is None:
            _ip(f"link delete {self._link}")
            self._holder.communicate()


class Network(contextlib.ExitStack):
    """Needs to be root of a network namespace that nothing else uses."""

    def __init__(self) -> None:
        super().__init__()
        self.hosts: list[Host] = []
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        _ip(f"address replace {ROUTER} dev lo", f"route replace blackhole {SUBNET}")

    def add_host(self, name: str) -> Host:
        host = Host(name, len(self.hosts) + 1)
        self.hosts.append(host)
        self.callback(host.remove)
        return host

    @contextlib.contextmanager
    def dropping(self, directions: Iterable[tuple[Host, Host]]) -> Iterator[None]:
        """Silently drops the packets from the first host of each pair to the second."""
        rules = [f"from {source.address} to {target.address} blackhole" for source, target in directions]
        _ip(*(f"rule add {rule}" for rule in rules))
        try:
            yield
        finally:
            _ip(*(f"rule delete {rule}" for rule in rules))
