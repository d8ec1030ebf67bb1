"""What one row measures with: a scratch directory, cores for each role, the origin, the daemon and the load."""

import contextlib
import json
import os
import ssl
import urllib.request
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from bench.suite.processes import Daemon, Failure, Server, flags, run
from bench.suite.results import LOAD_BUSY, ORIGIN_BUSY, SERVER_BUSY, Figures, Series

AnyServer = TypeVar("AnyServer", bound=Server)


@dataclass(frozen=True)
class Cores:
    server: tuple[int, ...]
    load: tuple[int, ...]
    origin: tuple[int, ...]

    @staticmethod
    def divide() -> "Cores":
        available = sorted(os.sched_getaffinity(0))
        if len(available) < 2:
            raise Failure("the server and the load need a core each, and only one is available")
        return Cores((available[0],), (available[1],), tuple(available[2:] or available[1:]))


@dataclass(frozen=True)
class Reading:
    """One run of bench/load."""

    seconds: float
    idle_seconds: float
    bytes: int
    reads: int
    failures: int
    piece_size: int
    finished: bool
    p50_seconds: float
    p99_seconds: float
    slowest_seconds: float
    server_cpu_seconds: float
    server_disk_bytes: int
    origin_cpu_seconds: float
    origin_bytes: int

    def busy_shares(self) -> Figures:
        """Whichever is near 100% is the limit."""
        shares = {
            SERVER_BUSY: self.server_cpu_seconds,
            LOAD_BUSY: self.seconds - self.idle_seconds,
            ORIGIN_BUSY: self.origin_cpu_seconds if self.origin_cpu_seconds > self.seconds / 200 else 0,
        }
        return {name: min(100, 100 * seconds / self.seconds) for name, seconds in shares.items() if seconds}


class Origin(Server):
    """bench/origin, in which every gs://bench/SIZE/NAME exists."""

    def __init__(self, program: Path, directory: Path, cores: Collection[int], tls: bool, **pace: object) -> None:
        self.ca_file = directory / "origin.pem" if tls else None
        if self.ca_file:
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", self.ca_file]
            subject = ["-subj", "/CN=origin", "-addext", "subjectAltName=IP:127.0.0.1"]
            run(["openssl", "req", "-x509", *key, *subject, "-out", self.ca_file])
        super().__init__([program, *flags({"tls": self.ca_file, **pace})], directory / "origin.log", cores)
        self.read_port(r"listening on \S+:(\d+)\s")
        self.url = f"{'https' if tls else 'http'}://{pace.get('address', '127.0.0.1')}:{self.port}"
        self._trust = ssl.create_default_context(cafile=self.ca_file) if tls else None

    def served(self) -> dict[str, int]:
        with urllib.request.urlopen(f"{self.url}/_counters", context=self._trust, timeout=30) as reply:
            return dict(json.load(reply))


@dataclass
class Rig:
    build: Path
    binary: Path
    directory: Path
    cores: Cores
    quick: bool
    rounds: int | None
    only: str | None  # The one contender to measure, if the rivals are skipped.
    closing: contextlib.ExitStack
    notes: list[str] = field(default_factory=list)
    servers: list[Server] = field(default_factory=list)
    origin: Origin = field(init=False)

    def scaled(self, count: int) -> int:
        return max(1, count // 4) if self.quick else count

    def adopt(self, server: AnyServer) -> AnyServer:
        self.servers.append(server)
        self.closing.callback(server.stop)
        return server

    def flush_disk(self) -> None:
        """Or one contender's writes would slow the next one's reads."""
        run(["sync", "--file-system", self.directory])

    def start_origin(self, tls: bool = False, **pace: object) -> None:
        self.origin = self.adopt(Origin(self.build / "bench/origin", self.directory, self.cores.origin, tls, **pace))

    def start_daemon(self, name: str = "gcscache", /, **settings: object) -> Daemon:
        """A daemon with the name of an earlier one takes over its cache."""
        usual = {"upstream": self.origin.url, "ca_file": self.origin.ca_file, "credentials": "none", "workers": 1}
        return self.adopt(Daemon(self.binary, self.directory / name, self.cores.server, **usual | settings))

    def load(self, server: Server | None, cores: Collection[int] | None = None, **options: object) -> Reading:
        """Reads from a server, or without one from the origin. The options are those of bench/load."""
        target = {"port": server.port} if server else {"port": self.origin.port, "ca_file": self.origin.ca_file}
        command = [self.build / "bench/load", *flags({**target, **options})]

        served = self.origin.served()
        origin_cpu = self.origin.cpu_seconds()
        cpu, disk = (server.cpu_seconds(), server.disk_bytes_read()) if server else (0, 0)
        output = run(command, self.cores.load if cores is None else cores)
        cpu, disk = (server.cpu_seconds() - cpu, server.disk_bytes_read() - disk) if server else (0, 0)
        origin_cpu = self.origin.cpu_seconds() - origin_cpu
        served = {name: count - served[name] for name, count in self.origin.served().items()}
        return Reading(
            **json.loads(output),
            server_cpu_seconds=cpu,
            server_disk_bytes=disk,
            origin_cpu_seconds=origin_cpu,
            origin_bytes=served["bytes"],
        )

    def interleave(self, contenders: Mapping[str, Callable[[], Figures]], rounds: int) -> Series:
        """Contenders take turns, and each round starts with the next one, so that drift falls on all alike."""
        names = [name for name in contenders if self.only in (None, name)]
        series: Series = {name: [] for name in names}
        for number in range(self.rounds or (1 if self.quick else rounds)):
            first = number % len(contenders)
            for name in names[first:] + names[:first]:
                series[name].append(contenders[name]())
        return series
