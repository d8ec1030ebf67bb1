"""A daemon of the run's own, which only this user can reach, and only for this bucket."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tests.conformance.service import Service
from tests.conformance.stopping import Failure
from tests.support.waiting import PATIENCE, wait_until

_READY = re.compile(r"listening on (http://\S+:\d+)")


class Daemon:
    def __init__(self, binary: Path, directory: Path, settings: Mapping[str, object]) -> None:
        directory.mkdir()
        self._binary = binary
        self._log_file = directory / "log"
        self._log_file.touch()
        self._process: subprocess.Popen[bytes] | None = None
        self._settings = {
            "listen": "127.0.0.1:0",
            "allow-user": os.getuid(),
            "cache-dir": directory / "cache",
            "state-dir": directory / "state",
            "cache-size": "128M",
            "memory": "128M",
            "workers": 2,
            "metadata-ttl": "1h",  # or a slow run would compare fewer hits
            **settings,
        }

    def start(self, changes: Mapping[str, object] | None = None) -> Service:
        """Stops the daemon first if it is running. The cache stays."""
        self.stop()
        earlier = len(self.log)
        flags = [f"--{name}={value}" for name, value in (self._settings | dict(changes or {})).items() if value != ""]
        # The user's settings may describe a daemon that is in service.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GCSCACHE_")}
        environment["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"
        with self._log_file.open("ab") as log:
            # The daemon gets no signal from the terminal, and does not outlive a run that is killed.
            process = self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", self._binary, "serve", *flags],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: _READY.search(self.log, earlier) or process.poll() is not None, "the daemon listens")
        ready = _READY.search(self.log, earlier)
        if not ready:
            self._process = None
            raise Failure(f"the daemon did not start: {self.log[earlier:].strip()}")
        return Service(ready[1])

    def stop(self) -> int:
        """Returns the exit status, which is 0 if it was not running."""
        process, self._process = self._process, None
        if not process:
            return 0
        process.terminate()
        try:
            return process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    @property
    def has_open_uploads(self) -> bool:
        """A parallel upload has a record until all that it staged is deleted."""
        return any(self._log_file.parent.glob("state/uploads/*"))

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")


def metric(cache: Service, name: str) -> int:
    text = cache.request("GET", "/_gcscache/metrics").body.decode()
    return sum(map(int, re.findall(rf"^gcscache_{name} (\d+)$", text, re.MULTILINE)))
