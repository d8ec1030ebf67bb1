"""`gcscache mount` beside gcsfuse with its own file cache, and beside a copy on the local disk."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.suite import fresh
from bench.suite.misses import unused_words
from bench.suite.processes import GIB, KIB, MIB, Daemon, Failure, Server, run
from bench.suite.results import CPU_PER_GB, CPU_TIME, READ_RATE, THROUGHPUT, Figures, Series
from bench.suite.rig import Rig
from bench.suite.rivals import drop_from_page_cache, mount_gcsfuse, touch_free_memory

_UNLIMITED_MILLISECONDS = 600_000
# gcsfuse fetches a small file when it is read, so its speed is steady and it need not finish.
_STEADY_MILLISECONDS = 8000

_GCSFUSE = {
    "implicit_dirs": True,
    "stat_cache_max_size_mb": -1,
    "file_cache_max_size_mb": -1,
    "file_cache_cache_file_for_range_read": True,
    "file_cache_max_parallel_downloads": -1,
    "file_cache_parallel_downloads_per_file": 32,
    "file_cache_download_chunk_size_mb": 16,
    "max_read_ahead_kb": 1024,
}


@dataclass(frozen=True)
class Files:
    """One contender's view of a folder of gs://bench, which is at `root / folder`."""

    rig: Rig
    root: Path
    servers: tuple[Server, ...] = ()
    own_files: Path | None = None  # A cache that goes through the page cache.

    def load(self, *arguments: object) -> dict[str, float]:
        """Runs bench/file_load. The CPU time is that of the reads, in all processes but the origin."""
        touch_free_memory()
        pids = [server.pid for server in self.servers]
        return dict(json.loads(run([self.rig.build / "bench/file_load", self.root, *arguments, *pids])))

    def settle(self) -> None:
        for server in self.servers:
            if isinstance(server, Daemon):
                server.settle()
        self.rig.flush_disk()

    def fill(self, names: list[str]) -> None:
        """Readers would outrun the daemon's disk, and it would skip some of its writes."""
        if self.servers and isinstance(daemon := self.servers[0], Daemon):
            (listed := self.rig.directory / "list").write_text("".join(f"gs://bench/{name}\n" for name in names))
            run([self.rig.binary, "warm", "--daemon", daemon.url, "--from-file", listed])
        self.load("read", os.path.commonpath(names), 64, _UNLIMITED_MILLISECONDS)
        self.settle()

    def leave_page_cache(self, names: Iterable[str]) -> None:
        own = [path for path in self.own_files.rglob("*") if path.is_file()] if self.own_files else []
        for path in [*(self.root / name for name in names), *own]:
            drop_from_page_cache(path)


_Start = Callable[[], contextlib.AbstractContextManager[Files]]


@contextlib.contextmanager
def ours(rig: Rig, folder: str, **settings: object) -> Iterator[Files]:
    root = rig.directory / f"mount-{len(rig.servers)}"
    (root / folder).mkdir(parents=True)
    with fresh.fresh_daemon(rig, cache_size=10 * GIB, **settings) as daemon:
        command = [rig.binary, "mount", "--daemon", daemon.url, f"gs://bench/{folder}", root / folder]
        mount = rig.adopt(Server(command, rig.directory / "mount.log"))
        mount.wait_until(lambda: "mounted" in mount.log_tail(), "mounted")
        yield Files(rig, root, (daemon, mount))
        mount.stop()


@contextlib.contextmanager
def gcsfuse(rig: Rig, folder: str, is_parallel: bool) -> Iterator[Files]:
    """Parallel downloads help it with large files, and slow it with small ones."""
    tuning = {"file_cache_enable_parallel_downloads": str(is_parallel).lower()}
    cache = rig.directory / f"gcsfuse-{len(rig.servers)}"
    mount = mount_gcsfuse(rig, rig.origin.url, folder, cache_dir=cache, **_GCSFUSE | tuning)
    if not mount:
        raise Failure(rig.notes[-1])
    yield Files(rig, mount.root, (mount.server,), cache)
    mount.server.stop()
    shutil.rmtree(cache)


def _contenders(rig: Rig, folder: str, names: list[str], is_parallel: bool, **settings: object) -> dict[str, _Start]:
    """Each gives the files anew, with nothing in the page cache, nor in its own."""
    local = Files(rig, rig.directory / "local")

    @contextlib.contextmanager
    def local_copy() -> Iterator[Files]:
        if not local.root.exists():
            for parent in {Path(name).parent for name in names}:
                (local.root / parent).mkdir(parents=True)
            command = [str(rig.build / "bench/file_load"), str(local.root), "write"]
            subprocess.run(command, input="\n".join(names).encode(), stdout=subprocess.DEVNULL, check=True)
            local.settle()
        local.leave_page_cache(names)
        yield local

    contenders: dict[str, _Start] = {
        "gcscache": partial(ours, rig, folder, **settings),
        "gcsfuse": partial(gcsfuse, rig, folder, is_parallel),
        "local copy": local_copy,
    }
    rig.closing.enter_context(fresh.fresh_origin(rig))
    return {name: start for name, start in contenders.items() if rig.only in (None, name)}


def _warm(rig: Rig, folder: str, names: list[str], is_parallel: bool, work: Callable[[Files], Figures]) -> Series:
    """The daemon has so little memory that it too reads from disk."""

    def measure(files: Files) -> Figures:
        files.leave_page_cache(names)
        fetched = rig.origin.served()["bytes"]
        figures = work(files)
        if rig.origin.served()["bytes"] > fetched:
            raise Failure("a warm run read from the origin")
        return figures

    contenders = _contenders(rig, folder, names, is_parallel, memory=128 * MIB, metadata_ttl="forever")
    with contextlib.ExitStack() as closing:
        warm = {name: closing.enter_context(start()) for name, start in contenders.items()}
        for files in warm.values():
            files.fill(names)
        return rig.interleave({name: partial(measure, files) for name, files in warm.items()}, rounds=3)


def _scan(name: str, files: Files) -> Figures:
    reading = files.load("read", name, 1, _UNLIMITED_MILLISECONDS)
    return {
        THROUGHPUT: reading["bytes"] / reading["seconds"] / 1e6,
        CPU_PER_GB: reading["cpu_seconds"] / reading["bytes"] * 1e9,
    }


def warm_small_files(rig: Rig) -> Series:
    count = rig.scaled(8000)
    folder = f"{100 * KIB}/small-of-{count}"

    def work(files: Files) -> Figures:
        reading = files.load("read", folder, 4, _UNLIMITED_MILLISECONDS)
        return {CPU_TIME: reading["cpu_seconds"] / count * 1e3, READ_RATE: count / reading["seconds"]}

    return _warm(rig, folder, [f"{folder}/{number:06}" for number in range(count)], False, work)


def warm_large_file(rig: Rig) -> Series:
    name = f"{rig.scaled(GIB)}/large"
    return _warm(rig, str(Path(name).parent), [name], True, partial(_scan, name))


def cold_large_file(rig: Rig) -> Series:
    """Each run has a new file. The first is not counted, since it opens connections."""
    folder = str(rig.scaled(GIB))
    local_name = f"{folder}/local"

    def measure(files: Files) -> Figures:
        name = f"{folder}/{next(unused_words)}" if files.servers else local_name
        figures = _scan(name, files)
        files.settle()
        files.leave_page_cache([name])
        return figures

    def without_mount(daemon: Daemon) -> Figures:
        """One download by a client that drops the bytes: what the origin and the daemon alone cost."""
        reading = rig.load(daemon, None, names=f"{folder}/{next(unused_words)}", object_size=folder, skim=True)
        daemon.settle()
        return {THROUGHPUT: reading.bytes / reading.seconds / 1e6}

    contenders = _contenders(rig, folder, [local_name], is_parallel=True)
    with contextlib.ExitStack() as closing:
        runs = {name: partial(measure, closing.enter_context(start())) for name, start in contenders.items()}
        if not rig.only:
            daemon = closing.enter_context(fresh.fresh_daemon(rig, "unmounted"))
            runs["the daemon alone"] = partial(without_mount, daemon)
        for first_run in runs.values():
            first_run()
        return rig.interleave(runs, rounds=2)


def cold_tree(rig: Rig) -> Series:
    count = rig.scaled(100_000)
    folder = f"20000/tree-of-{count}-by-100"

    def measure(start: _Start) -> Figures:
        with start() as files:
            limit = _STEADY_MILLISECONDS if files.own_files else _UNLIMITED_MILLISECONDS
            reading = files.load("read", folder, 16, limit)
        if reading["found"] != count:
            raise Failure(f"the walk found {reading['found']} of {count} files")
        walk, epoch = reading["walk_seconds"], reading["seconds"] * count / reading["reads"]
        return {READ_RATE: count / (walk + epoch), "walk s": walk, "epoch s": epoch}

    names = [f"{folder}/{number // 100:06}/{number:06}" for number in range(count)]
    contenders = _contenders(rig, folder, names, is_parallel=False)
    return rig.interleave({name: partial(measure, start) for name, start in contenders.items()}, rounds=1)
