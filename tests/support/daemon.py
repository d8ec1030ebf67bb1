"""One `gcscache serve`, through its restarts."""

import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tests.origin import Origin
from tests.origin.http.listener import reserve_port
from tests.support.client import Client
from tests.support.files import files_under, look_at
from tests.support.program import Environment, Program, has_sanitizer_report
from tests.support.waiting import PATIENCE, wait_until

_READY = re.compile(r"listening on (http://\S+:\d+)")
_FETCHING = ("upstream_requests_queued", "upstream_requests_active")


class DaemonClient(Client):
    """A client that also knows the daemon's own routes."""

    def status(self) -> Any:
        reply = self.request("GET", "/_gcscache/status")
        assert reply.status == 200, reply
        return reply.json()

    def expire(self) -> None:
        """Ends all trust outside `forever`, as if the TTL had passed."""
        reply = self.request("POST", "/_gcscache/expire", b"")
        assert reply.status == 204, reply

    def metrics(self) -> dict[str, float]:
        """By their names without `gcscache_`."""
        reply = self.request("GET", "/_gcscache/metrics")
        assert reply.status == 200, reply
        samples = re.findall(r"^gcscache_(.+) (\S+)$", reply.body.decode(), re.MULTILINE)
        return {name: float(value) for name, value in samples}

    def metric(self, name: str) -> int:
        return int(self.metrics()[name])

    def wait_for_metric(self, name: str, at_least: int = 1) -> None:
        wait_until(lambda: self.metric(name) >= at_least, f"{name} reaches {at_least}")

    def wait_for_upstream(self) -> None:
        """Until no request to the origin is under way, read-ahead included."""
        self._wait_for_zero(*_FETCHING)

    def wait_for_writes(self) -> None:
        """Until all that has been fetched is written, though a kill could still lose it."""
        self._wait_for_zero(*_FETCHING, "disk_write_queue_bytes")

    def wait_for_disk(self) -> None:
        """Until all that has been fetched is written and indexed."""
        self._wait_for_zero(*_FETCHING, "disk_write_queue_bytes", "index_pending_changes")

    def _wait_for_zero(self, *gauges: str) -> None:
        def all_zero() -> bool:
            metrics = self.metrics()
            return not any(metrics[gauge] for gauge in gauges)

        # Several times over, because work on its way from one stage to the next is in no gauge.
        wait_until(lambda: all(all_zero() for _ in range(3)), f"{' and '.join(gauges)} come to 0")


class Daemon(DaemonClient):
    """Settings are keywords, such as `metadata_ttl="0s"`. A list repeats its flag, and None leaves a flag out."""

    def __init__(
        self,
        program: Program,
        origin: Origin,
        directory: Path,
        *,
        config: str | None = None,
        environment: Environment = None,
        wrapper: Sequence[str] = (),
        **settings: Any,
    ) -> None:
        """`config` is the text of a configuration file. `wrapper` is a command that execs the rest, like prlimit."""
        # The port stays ours between runs, so that URLs outlive a restart.
        self._reservation = reserve_port("127.0.0.1", 0)
        super().__init__(f"http://127.0.0.1:{self._reservation.getsockname()[1]}")
        directory.mkdir()
        self.directory = directory
        self.environment = dict(environment or {})
        self.settings: dict[str, Any] = {
            "listen": self.url.removeprefix("http://"),
            "upstream": origin.url,
            "ca_file": origin.ca_file,
            "credentials": "metadata",
            "cache_dir": directory / "cache",
            "state_dir": directory / "state",
            "cache_size": "128M",
            "memory": "64M",
            "workers": 2,
            # On a busy machine these three would add requests to those that a test counts.
            "hedge": False,
            "disk_timeout": "60s",
            "stall_timeout": "60s",
            # So would this, in a test that reads many small objects.
            "dataset_prefetch": "no",
        } | settings
        if config is not None:
            self.settings["config"] = directory / "gcscache.conf"
            self.settings["config"].write_text(config)
        self.stdin: int = subprocess.DEVNULL  # a descriptor for the wrapper
        self._program = program
        self._origin = origin
        self._wrapper = list(wrapper)
        self._log_file = directory / "daemon.log"
        self._log_file.touch()
        self._process: subprocess.Popen[bytes] | None = None

    def serve_command(self) -> list[str]:
        return self._program.command("serve", *_flags(self.settings))

    def serve_environment(self) -> dict[str, str]:
        # A test that drops the flag still must not reach Google.
        fallback = {} if self.settings["upstream"] else {"GCSCACHE_UPSTREAM": self._origin.url}
        return self._program.environment({**self._origin.tokens.environment, **fallback, **self.environment})

    def launch(self, **changes: Any) -> None:
        """Starts the process, without waiting for it to be ready."""
        assert self._process is None, "the daemon is running already"
        self.settings |= changes
        with self._log_file.open("ab") as log:
            self._process = subprocess.Popen(
                self._wrapper + self.serve_command(),
                env=self.serve_environment(),
                stdin=self.stdin,
                stdout=log,
                stderr=log,
            )

    def start(self, **changes: Any) -> None:
        earlier = len(self.log)
        self.launch(**changes)
        wait_until(lambda: _READY.search(self.log, earlier) or not self.running, "the daemon listens")
        ready = _READY.search(self.log, earlier)
        assert ready, f"the daemon exited with {self.wait()} before it listened:\n{self.log[earlier:]}"
        self.url = ready[1].replace("0.0.0.0", "127.0.0.1")

    def stop(self) -> None:
        """Sends SIGTERM, and demands a clean exit."""
        self.send_signal(signal.SIGTERM)
        status = self.wait()
        assert status == 0, f"the daemon exited with {status}:\n{self.log[-8000:]}"

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        status = self.wait()
        assert status == -signal.SIGKILL, f"the daemon had exited with {status}:\n{self.log[-8000:]}"

    def restart(self, **changes: Any) -> None:
        self.stop()
        self.start(**changes)

    def send_signal(self, number: int) -> None:
        assert self._process, "the daemon is not running"
        self._process.send_signal(number)

    def wait(self) -> int:
        """Waits for the process to end, and returns its status, which the caller answers for."""
        assert self._process, "the daemon is not running"
        process, self._process = self._process, None
        try:
            return process.wait(PATIENCE)
        finally:
            process.kill()
            process.wait()

    def close(self) -> None:
        with self._reservation:
            if self._process:
                self.stop()
        assert not has_sanitizer_report(self.log), self.log

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process, "the daemon is not running"
        return self._process.pid

    @property
    def log(self) -> str:
        """Of all its runs."""
        return self._log_file.read_text(errors="replace")

    def wait_for_log(self, pattern: str) -> re.Match[str]:
        return wait_until(lambda: re.search(pattern, self.log), f"the log has {pattern!r}")

    def command(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs a command such as `status` against this daemon. Options are those of `Program.run`."""
        environment = {"STORAGE_EMULATOR_HOST": self.url} | options.pop("environment", {})
        return self._program.run(*arguments, environment=environment, **options)

    @property
    def cache_dirs(self) -> list[Path]:
        return [Path(directory) for directory in _as_list(self.settings["cache_dir"])]

    def cache_files(self) -> list[Path]:
        return files_under(*self.cache_dirs)

    def disk_usage(self) -> int:
        """The bytes that the file system has allotted to the cache's files."""
        return sum(status.st_blocks * 512 for status in look_at(self.cache_files(), Path.stat).values())

    def memory_usage(self) -> int:
        """Resident anonymous and shared bytes. The index's mapped pages are page cache, and are left out."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return sum(int(kib) * 1024 for kib in re.findall(r"^Rss(?:Anon|Shmem):\s+(\d+)", status, re.MULTILINE))

    def descriptor_count(self) -> int:
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _flags(settings: Mapping[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={('yes' if value else 'no') if isinstance(value, bool) else value}"
        for name, values in settings.items()
        for value in _as_list(values)
    ]
