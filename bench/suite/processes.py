"""Servers in the background, and what they have cost."""

import contextlib
import ctypes
import os
import re
import resource
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
REPOSITORY = Path(__file__).resolve().parents[2]

_libc = ctypes.CDLL(None)


class Failure(Exception):
    """Ends a measurement with a message instead of a figure."""


def pinned(command: Sequence[object], cores: Collection[int]) -> list[str]:
    prefix = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    return prefix + [str(word) for word in command]


def flags(options: Mapping[str, object]) -> list[str]:
    """{"object_size": 1, "busy_poll": True} gives --object-size=1 --busy-poll."""
    named = {"--" + name.replace("_", "-"): value for name, value in options.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in named.items() if value is not None]


def run(command: Sequence[object], cores: Collection[int] = ()) -> str:
    finished = subprocess.run(pinned(command, cores), capture_output=True, text=True)
    if finished.returncode != 0:
        raise Failure(f"{command[0]} exited with {finished.returncode}: {finished.stderr.strip()[-2000:]}")
    return finished.stdout


def installed(program: str) -> Path:
    """A client that tests/clients/install has put under build/clients."""
    path = REPOSITORY / "build/clients" / program
    if not path.exists():
        raise Failure(f"{path} is missing: run bench/install")
    return path


def fetch(url: str) -> str:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(url, timeout=30) as reply:
        return str(reply.read().decode())


class Server:
    def __init__(
        self,
        command: Sequence[object],
        log: Path,
        cores: Collection[int] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = log.stem
        self.port = 0
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                pinned(command, cores),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=REPOSITORY,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def wait_until(self, condition: Callable[[], object], state: str, poll_seconds: float = 0.002) -> None:
        deadline = time.monotonic() + 60
        while not condition():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise Failure(f"{self.name} never became {state}. Its log ends:\n{self.log_tail()}")
            time.sleep(poll_seconds)

    def read_port(self, announcement: str = r"listening on https?://127\.0\.0\.1:(\d+)\s") -> None:
        self.wait_until(lambda: re.search(announcement, self._log.read_text()), "ready")
        self.port = int(re.findall(announcement, self._log.read_text())[0])

    def log_tail(self) -> str:
        return self._log.read_text(errors="replace")[-2000:]

    def has_failed(self) -> bool:
        return self._process.poll() not in (None, 0, -signal.SIGTERM)

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def limit_file_size(self, size: int) -> None:
        """From now on, its writes beyond this offset of any file fail."""
        resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (size, size))

    def cpu_seconds(self) -> float:
        """User and system time of every thread and child, which includes their share of loopback TCP."""
        total = 0.0
        for pid in self._family():
            clock = ctypes.c_int()
            if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                total += time.clock_gettime(clock.value)
        return total

    def disk_bytes_read(self) -> int:
        return self._field("io", "read_bytes")

    def memory_bytes(self) -> int:
        """Without mapped files, whose pages the kernel takes back when it needs them."""
        return (self._field("status", "RssAnon") + self._field("status", "RssShmem")) * KIB

    def _field(self, file: str, name: str) -> int:
        text = Path(f"/proc/{self.pid}/{file}").read_text()
        return int(re.findall(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[0])

    def _family(self) -> list[int]:
        pid = self.pid
        with contextlib.suppress(FileNotFoundError):
            return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
        return [pid]


class Daemon(Server):
    """A `gcscache serve` that keeps all its files in one directory."""

    wrapper: Sequence[str] = ()  # A command that execs the rest.

    def __init__(self, binary: Path, directory: Path, cores: Collection[int] = (), **settings: object) -> None:
        directory.mkdir(exist_ok=True)
        places = {"listen": "127.0.0.1:0", "cache_dir": directory / "cache", "state_dir": directory / "state"}
        started = time.monotonic()
        super().__init__([*self.wrapper, binary, "serve", *flags(places | settings)], directory / "gcscache.log", cores)
        self.read_port()
        self.start_seconds = time.monotonic() - started
        self.url = f"http://127.0.0.1:{self.port}"
        self._await_rest()

    def _await_rest(self) -> None:
        """A job finds a daemon that has been up for a moment, and has touched the memory that it will use first."""
        seconds = [-1.0]

        def is_resting() -> bool:
            seconds.append(self.cpu_seconds())
            return seconds[-1] - seconds[-2] < 0.005

        self.wait_until(is_resting, "idle", poll_seconds=0.03)

    def metrics(self) -> dict[str, int]:
        lines = re.findall(r"^gcscache_(\w+) (-?\d+)$", fetch(f"{self.url}/_gcscache/metrics"), re.MULTILINE)
        return {name: int(value) for name, value in lines}

    def settle(self) -> None:
        """Waits until nothing is being fetched or written."""

        def is_idle() -> bool:
            metrics = self.metrics()
            gauges = (
                "upstream_requests_queued",
                "upstream_requests_active",
                "disk_write_queue_bytes",
                "index_pending_changes",
            )
            return not any(metrics.get(gauge) for gauge in gauges)  # An older binary lacks the first.

        self.wait_until(is_idle, "idle", poll_seconds=0.02)
