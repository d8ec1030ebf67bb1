"""Hit ratios of the running daemon over epochs. bench/replay plays many more workloads through the evictor alone."""

from bench.suite.processes import MIB, Daemon
from bench.suite.results import HIT_RATIO, Figures, Series
from bench.suite.rig import Rig


def _start(rig: Rig) -> tuple[Daemon, int]:
    """Returns the cache's size in MiB too. RAM is small beside it, and the origin slow enough for the disk."""
    size = 128 if rig.quick else 512
    rig.start_origin(bytes_per_second=100_000_000)
    return rig.start_daemon(memory=32 * MIB, cache_size=size * MIB, metadata_ttl="forever"), size


def _epochs(rig: Rig, daemon: Daemon, dataset: str, objects: int, order: str, count: int) -> list[Figures]:
    """A hit is a byte that the origin did not send, so wasted read-ahead counts against it."""
    reads = {"names": f"{MIB}/{dataset}-of-{objects}/######", "object_size": MIB, "objects": objects, "readers": 4}
    figures = []
    for epoch in range(count):
        reading = rig.load(daemon, None, **reads, order=order, seed=epoch, check_every_byte=True)
        daemon.settle()
        figures.append({HIT_RATIO: 100 * (1 - reading.origin_bytes / reading.bytes)})
    return figures


def twice_the_cache(rig: Rig, order: str) -> Series:
    daemon, size = _start(rig)
    return {"gcscache": _epochs(rig, daemon, "large", 2 * size, order, count=6)[1:]}


def new_dataset(rig: Rig) -> Series:
    daemon, size = _start(rig)
    _epochs(rig, daemon, "old", 2 * size, "shuffled", count=3)
    return {"gcscache": _epochs(rig, daemon, "new", size * 4 // 5, "shuffled", count=3)[2:]}
