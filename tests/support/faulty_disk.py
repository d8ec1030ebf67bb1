"""A disk that fails, hangs or lacks a feature, by way of a library that is preloaded into the daemon."""

import contextlib
import ctypes
import functools
import mmap
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.daemon import Daemon

# These and _Control are mirrored in faulty_disk.c.
READS, WRITES, OTHERS = 1, 2, 4
EVERYTHING = READS | WRITES | OTHERS
HANG, KILL = -1, -2
NO_IO_URING, NO_DIRECT_FLAG, NO_DIRECT_READS, NO_DATA_READS = 1, 2, 4, 8


class _Control(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_long) for name in ("kinds", "effect", "first", "period", "count", "struck", "lacks")),
        ("prefix", ctypes.c_char * 4096),
    )


@functools.cache
def _library() -> bytes:
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "library")
        flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]
        subprocess.run(["cc", *flags, source, "-o", output, "-ldl"], check=True)
        return output.read_bytes()


class FaultyDisk:
    """Takes hold of a daemon that is not running. The disk works until it is told otherwise."""

    def __init__(self, cache: Daemon, *, lacks: int = 0, io_engine: str = "threads") -> None:
        library, control = cache.directory / "faulty_disk.so", cache.directory / "faulty_disk.control"
        library.write_bytes(_library())
        control.write_bytes(bytes(_Control(lacks=lacks)))
        with control.open("r+b") as file:
            self._control: Any = _Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self._cache = cache
        cache.settings["io_engine"] = io_engine
        cache.environment |= {
            "LD_PRELOAD": str(library),
            "FAULTY_DISK_CONTROL": str(control),
            "ASAN_OPTIONS": "verify_asan_link_order=0:detect_stack_use_after_return=1:handle_abort=1",
        }

    @contextlib.contextmanager
    def suffering(
        self, effect: int, kinds: int = EVERYTHING, *, under: Path | None = None, first: int = 1, period: int = 1
    ) -> Iterator[None]:
        """An errno, HANG or KILL strikes the `first` operation of those kinds, and then one in `period`, or no other if
        that is 0. Only files whose paths begin with `under` count: by default those in the first cache directory."""
        control = self._control
        control.prefix = bytes((under or self._cache.cache_dirs[0]).resolve())
        control.effect, control.first, control.period, control.count, control.struck = effect, first, period, 0, 0
        control.kinds = kinds
        try:
            yield
        finally:
            control.kinds = 0

    @property
    def struck(self) -> int:
        """How many operations the latest fault has met."""
        return int(self._control.struck)
