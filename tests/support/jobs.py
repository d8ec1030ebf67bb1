"""Jobs under `gcscache run --serve`, and their daemons."""

import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any

from tests.support.client import Client
from tests.support.files import look_at
from tests.support.program import has_sanitizer_report
from tests.support.waiting import PATIENCE, wait_until

_SAY_URL_AND_WAIT = 'echo "${STORAGE_EMULATOR_HOST-}"; exec cat'


def daemon_of(run: subprocess.Popen[Any]) -> int | None:
    """The id of the daemon that this `run` has started, if it has one."""
    children = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    commands = look_at((Path(f"/proc/{child}/cmdline") for child in children), Path.read_bytes)
    return next((int(path.parent.name) for path, command in commands.items() if b"\0serve\0" in command), None)


def has_ended(pid: int) -> bool:
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


class Job:
    """A job that does nothing until it is told to end. The test reads in its place."""

    def __init__(self, run: list[str], log_file: Path, **options: Any) -> None:
        """`run` is the command up to the job, and the options are those of Popen."""
        self._log_file = log_file
        with log_file.open("w") as log:
            self.run = subprocess.Popen(
                [*run, "--", "sh", "-c", _SAY_URL_AND_WAIT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                **options,
            )

    @cached_property
    def url(self) -> str:
        """What the job was given, or "" if it runs without a daemon. Waits until it has started."""
        assert self.run.stdout
        line: str = self.run.stdout.readline()
        assert line, self.log
        return line.strip()

    @property
    def client(self) -> Client:
        assert self.url, self.log
        return Client(self.url)

    @property
    def log(self) -> str:
        return self._log_file.read_text()

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log, f"run logs {text!r}")

    def end(self) -> str:
        """Returns the rest of the job's output, once nobody holds that open any more."""
        output, _ = self.run.communicate(timeout=PATIENCE)
        assert self.run.returncode == 0, self.log
        return str(output)

    def close(self) -> None:
        with self.run:
            self.run.kill()
        assert not has_sanitizer_report(self.log), self.log
