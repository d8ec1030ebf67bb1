"""A disk that fails, hangs or lacks a feature, by way of a library that is preloaded into the daemon."""

import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path

from tests.support.daemon import Daemon
from tests.support.preload import preload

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


class FaultyDisk:
    """Takes hold of a daemon that is not running. The disk works until it is told otherwise."""

    def __init__(self, cache: Daemon, *, lacks: int = 0, io_engine: str = "threads") -> None:
        self._control = preload(cache, "faulty_disk", _Control(lacks=lacks))
        self._cache = cache
        cache.settings["io_engine"] = io_engine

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
