"""Looks at the files and /proc entries of a running process, any of which may go between the listing and the look."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def files_under(*directories: Path) -> list[Path]:
    """Unlike `Path.rglob`, this passes over a directory that has just gone."""
    return sorted(Path(parent, name) for top in directories for parent, _, names in os.walk(top) for name in names)


def look_at(paths: Iterable[Path], look: Callable[[Path], T]) -> dict[Path, T]:
    """What `look` gives for each path that is still there."""
    seen = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            seen[path] = look(path)
    return seen
