"""Daemons on hosts of their own, each with its load, and one origin whose link they share."""

import contextlib
import json
import secrets
import shutil
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.suite import fresh
from bench.suite.processes import Daemon, Failure, flags, run
from bench.suite.rig import Rig
from tests.support.network import ROUTER, Host, Network

_PORT = 7427
_CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")


@dataclass(frozen=True)
class NodeReading:
    """One run of bench/load on a node."""

    seconds: float
    bytes: int
    unread: int
    retries: int
    p50_seconds: float
    slowest_seconds: float


class _HostedDaemon(Daemon):
    def __init__(self, host: Host, binary: Path, directory: Path, settings: Mapping[str, object]) -> None:
        self.wrapper = host.enter
        listen = f"127.0.0.1:{_PORT},{host.address}:{_PORT}"
        super().__init__(binary, directory, (), listen=listen, allow_from=ROUTER, **settings)
        self.url = f"http://{host.address}:{_PORT}"


class Node:
    def __init__(self, rig: Rig, host: Host, directory: Path, settings: Mapping[str, object]) -> None:
        self.host = host
        self._rig = rig
        self._directory = directory
        self._settings = settings
        run([*host.enter, "sh", "-c", f"echo {_CONGESTION_CONTROL.read_text().strip()} >{_CONGESTION_CONTROL}"])
        self.start()

    def start(self) -> None:
        self.daemon = self._rig.adopt(_HostedDaemon(self.host, self._rig.binary, self._directory, self._settings))

    def stop(self) -> None:
        self.daemon.send_signal(signal.SIGCONT)
        self.daemon.stop()

    def read(self, numbers: Sequence[int], **options: object) -> NodeReading:
        """Reads these pieces in this order, over the node's own loopback. The options are those of bench/load."""
        listed = self._directory / "list"
        listed.write_text("\n".join(map(str, numbers)))
        command = [*self.host.enter, self._rig.build / "bench/load", *flags({"port": _PORT, "list": listed} | options)]
        load = json.loads(run(command))
        unread = len(numbers) - load["reads"]
        if unread and not options.keys() & {"count_failures", "retry"}:
            raise Failure(f"the reads on {self.host.name} were not done after {load['seconds']:.0f} s")
        return NodeReading(
            load["seconds"], load["bytes"], unread, load["failures"], load["p50_seconds"], load["slowest_seconds"]
        )


def read_together(shares: Iterable[tuple[Node, Sequence[int]]], **options: object) -> list[NodeReading]:
    """Each node reads its pieces, all at once. Every byte is checked."""
    with ThreadPoolExecutor(max_workers=1000) as threads:
        loads = [threads.submit(node.read, numbers, check_every_byte=True, **options) for node, numbers in shares]
    return [load.result() for load in loads]


def wait_for_group(nodes: Sequence[Node]) -> None:
    for daemon in (node.daemon for node in nodes):

        def sees_all(daemon: Daemon = daemon) -> bool:
            return daemon.metrics()["peer_members_up"] == len(nodes)

        daemon.wait_until(sees_all, "a member of the whole group", poll_seconds=0.05)


def settle(rig: Rig, nodes: Sequence[Node]) -> None:
    fresh.wait_until_quiet(rig.origin.served)
    for node in nodes:
        node.daemon.settle()


@contextlib.contextmanager
def fresh_nodes(
    rig: Rig, settings: Sequence[Mapping[str, object]], link_rate: int, are_peers: bool = True
) -> Iterator[list[Node]]:
    """Starts a node for each item of `settings`."""
    directory = rig.directory / "nodes"
    directory.mkdir()
    (directory / "secret").write_text(secrets.token_hex())

    with Network() as network, fresh.fresh_origin(rig, address=ROUTER, total_bandwidth=link_rate):
        network.callback(shutil.rmtree, directory)
        hosts = [network.add_host(f"node-{number}") for number in range(len(settings))]
        common: dict[str, object] = {"upstream": rig.origin.url, "credentials": "none"}
        if are_peers:
            common |= {"peers": ",".join(host.address for host in hosts), "peer_secret_file": directory / "secret"}
        nodes = []
        for host, own in zip(hosts, settings, strict=True):
            nodes.append(Node(rig, host, directory / host.name, common | dict(own)))
            network.callback(nodes[-1].stop)
        if are_peers:
            wait_for_group(nodes)
        yield nodes
