"""Puts one of our C files between the daemon and libc."""

import ctypes
import functools
import mmap
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from tests.support.daemon import Daemon


@functools.cache
def compile_library(source: Path) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "library")
        flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]
        subprocess.run(["cc", *flags, source, "-o", output, "-ldl"], check=True)
        return output.read_bytes()


def preload(cache: Daemon, name: str, control: ctypes.Structure) -> Any:
    """Loads NAME.c into the daemon's next start. Returns a copy of the control that both sides see, since the library
    maps the file that $NAME_CONTROL names."""
    library, shared = cache.directory / f"{name}.so", cache.directory / f"{name}.control"
    library.write_bytes(compile_library(Path(__file__).with_name(f"{name}.c")))
    shared.write_bytes(bytes(control))
    cache.environment |= {
        "LD_PRELOAD": str(library),
        f"{name.upper()}_CONTROL": str(shared),
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_stack_use_after_return=1:handle_abort=1",
    }
    with shared.open("r+b") as file:
        return type(control).from_buffer(mmap.mmap(file.fileno(), 0))
