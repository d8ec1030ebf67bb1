"""First reads, from an origin as far away as GCS."""

import itertools
import shutil
import string
from collections.abc import Callable, Mapping

from bench.suite.processes import GIB, KIB, MIB, Daemon
from bench.suite.results import BYTES_PER_BYTE, CPU_PER_GB, MEDIAN_LATENCY, TAIL_LATENCY, THROUGHPUT, Figures, Series
from bench.suite.rig import Cores, Reading, Rig
from bench.suite.rivals import mount_gcsfuse

GCS_PACE = {"delay_ms": 30, "bytes_per_second": 50_000_000}
# A direct reader's speed is steady, so it need not finish.
_DIRECT_MILLISECONDS = 1500
# Letters, since the daemon would read ahead along numbers.
unused_words = ("".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3))

Contenders = dict[str, Callable[[], Figures]]


def _unread(reads: Mapping[str, object]) -> dict[str, object]:
    return {**reads, "names": f"{reads['object_size']}/{next(unused_words)}-{reads['names']}"}


def _figures(reading: Reading) -> Figures:
    figures = {THROUGHPUT: reading.bytes / reading.seconds / 1e6}
    if reading.reads > 1:
        figures |= {MEDIAN_LATENCY: reading.p50_seconds * 1e3, TAIL_LATENCY: reading.p99_seconds * 1e3}
    if reading.server_cpu_seconds:
        figures[CPU_PER_GB] = reading.server_cpu_seconds / reading.bytes * 1e9
    return figures | reading.busy_shares() | {BYTES_PER_BYTE: reading.origin_bytes / reading.bytes}


def _start(rig: Rig, **stalls: int) -> Daemon:
    rig.start_origin(tls=True, **GCS_PACE, **stalls)
    return rig.start_daemon(memory=GIB, cache_size=4 * GIB)


def _contenders(rig: Rig, daemon: Daemon, direct_limit: int | None, **reads: object) -> Contenders:
    def through_daemon(**options: object) -> Figures:
        reading = rig.load(daemon, None, **_unread(reads), **options)
        daemon.settle()
        return _figures(reading)

    # Opens the daemon's connections, as the load opens its own before the clock starts.
    through_daemon(check_every_byte=True, limit_ms=3000)
    return {
        "gcscache": lambda: through_daemon(limit_ms=20_000),
        "direct": lambda: _figures(rig.load(None, None, **_unread(reads), limit_ms=direct_limit)),
    }


def one_stream(rig: Rig) -> Series:
    size = rig.scaled(2 * GIB)
    reads = {"names": "stream", "object_size": size}
    contenders = _contenders(rig, _start(rig), _DIRECT_MILLISECONDS, **reads)

    def origin_limit() -> Figures:
        pieces = {"piece_size": 32 * MIB, "readers": 64, "limit_ms": 1000}
        return _figures(rig.load(None, rig.cores.server, **_unread(reads), **pieces))

    def through_gcsfuse() -> Figures:
        assert mount
        reading = rig.load(mount.server, None, **_unread(reads), port=None, mount=mount.root, limit_ms=20_000)
        rig.flush_disk()
        return _figures(reading)

    file_cache = {"max_size_mb": 2 * size // MIB, "enable_parallel_downloads": True, "max_parallel_downloads": -1}
    file_cache |= {"parallel_downloads_per_file": 32, "download_chunk_size_mb": 16}
    tuning = {f"file_cache_{name}": value for name, value in file_cache.items()}
    mount = mount_gcsfuse(rig, rig.origin.url, str(size), cache_dir=rig.directory / "gcsfuse", **tuning)
    if mount:
        contenders["gcsfuse"] = through_gcsfuse
    return rig.interleave(contenders | {"origin's limit": origin_limit}, rounds=2)


def first_stream(rig: Rig) -> Series:
    """The first request that a daemon with the default settings sees. Nothing is pinned."""
    rig.cores = Cores((), (), ())
    rig.start_origin(tls=True, **GCS_PACE)
    reads = {"names": "first", "object_size": rig.scaled(768 * MIB)}

    def through_new_daemon() -> Figures:
        daemon = rig.start_daemon("new", workers=None)
        reading = rig.load(daemon, None, **_unread(reads), limit_ms=20_000)
        daemon.stop()
        shutil.rmtree(rig.directory / "new")
        return _figures(reading)

    def directly() -> Figures:
        return _figures(rig.load(None, None, **_unread(reads), limit_ms=_DIRECT_MILLISECONDS))

    return rig.interleave({"gcscache": through_new_daemon, "direct": directly}, rounds=3)


def interleaved_scans(rig: Rig) -> Series:
    reads = {"names": "scanned", "object_size": rig.scaled(GIB), "piece_size": 256 * KIB, "order": "scans"}
    return rig.interleave(_contenders(rig, _start(rig), _DIRECT_MILLISECONDS, **reads, readers=4), rounds=1)


def small_objects(rig: Rig) -> Series:
    # A few names out of many, so that none can be guessed.
    reads = {"names": "########", "object_size": 100 * KIB, "objects": 10**8, "order": "random"}
    daemon = _start(rig)

    def measure(server: Daemon | None) -> Figures:
        return _figures(rig.load(server, None, **_unread(reads), limit_ms=1000))

    rig.load(daemon, None, **_unread(reads), limit_ms=500, check_every_byte=True)
    return rig.interleave({"gcscache": lambda: measure(daemon), "direct": lambda: measure(None)}, rounds=2)


def numbered_shards(rig: Rig) -> Series:
    count = rig.scaled(100)
    reads = {"names": f"train-#####-of-{count:05}", "object_size": 8 * MIB, "objects": count}
    return rig.interleave(_contenders(rig, _start(rig), _DIRECT_MILLISECONDS, **reads), rounds=1)


def stalling_origin(rig: Rig) -> Series:
    daemon = _start(rig, stall_every=50, stall_ms=2000)
    reads = {"names": "sample-####", "object_size": 100 * KIB, "objects": rig.scaled(1000), "order": "shuffled"}
    return rig.interleave(_contenders(rig, daemon, None, **reads, readers=32), rounds=1)
