"""One `gcscache mount`, and what tests do with its files."""

import contextlib
import errno
import mmap
import os
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tests.support import MIB
from tests.support.daemon import Daemon
from tests.support.program import Program, has_sanitizer_report
from tests.support.waiting import PATIENCE, wait_until


class Mount:
    """`mount / "a/b"` is a path in it. `wrapper` is a command that execs the rest, like setpriv."""

    def __init__(
        self, program: Program, daemon: Daemon, path: Path, arguments: Sequence[str], wrapper: Sequence[str] = ()
    ) -> None:
        self.path = path
        self._log_file = path.with_name(f"{path.name}.log")
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
        with self._log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*wrapper, *program.command("mount", "--daemon", daemon.url, *arguments, path)],
                env=program.environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def wait_until_ready(self) -> None:
        wait_until(lambda: "mounted " in self.log or self.process.poll() is not None, "it is mounted")
        assert self.process.poll() is None, self.log

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log, f"the mount's log has {text!r}")

    def bytes_copied(self, counter: str) -> int:
        """Into the process for "rchar" and out of it for "wchar", other than through sockets."""
        return int(re.findall(rf"{counter}: (\d+)", Path(f"/proc/{self.process.pid}/io").read_text())[0])

    def close(self) -> None:
        """Demands a clean exit, unless the test has seen the process end."""
        if self.process.returncode is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                assert self.process.wait(PATIENCE) == 0, self.log
            finally:
                self.process.kill()
        assert not has_sanitizer_report(self.log), self.log


def is_mounted(path: Path, pid: int | str = "self") -> bool:
    """In that process's namespace. Also true of a mount that is dead."""
    return f" {path} " in Path(f"/proc/{pid}/mountinfo").read_text()


@contextlib.contextmanager
def failing_with(name: str) -> Iterator[None]:
    """Demands an OSError such as "EIO"."""
    try:
        yield
    except OSError as error:
        assert errno.errorcode[error.errno or 0] == name
    else:
        raise AssertionError(f"there was no {name}")


def drop_pages(descriptor: int) -> None:
    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def open_direct(path: Path) -> Iterator[Callable[[int], bytes]]:
    """Gives a function that reads the MiB at an offset in one request, whatever the kernel's read-ahead."""
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb") as file, mmap.mmap(-1, MIB) as buffer:
        yield lambda offset: buffer[: os.preadv(file.fileno(), [buffer], offset)]


def read_mapped(mapping: mmap.mmap, start: int, end: int) -> bytes:
    """The kernel touches the pages. Python would hold its lock during the faults, and stop the origin's threads."""
    with open(os.memfd_create("copy"), "r+b", buffering=0) as copy, memoryview(mapping)[start:end] as view:
        assert copy.write(view) == len(view)
        return os.pread(copy.fileno(), len(view), 0)
