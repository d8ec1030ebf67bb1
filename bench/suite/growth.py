"""How hits fare with more objects, and with more workers."""

from functools import partial
from pathlib import Path

from bench.suite.hits import Reads, fill, hit_figures, read_at_random
from bench.suite.processes import GIB, KIB, MIB, Daemon, run
from bench.suite.results import MEMORY_SHARE, START_TIME, Figures, Series
from bench.suite.rig import Cores, Rig
from bench.suite.rivals import drop_from_page_cache

_MEMORY = 64 * MIB


def _read_into_page_cache(path: Path) -> None:
    """Some hosts drop pages that have been idle for a minute, and filling the larger cache takes longer than that."""
    with path.open("rb", buffering=0) as file:
        while file.read(MIB):
            pass


def more_objects(rig: Rig) -> Series:
    rig.start_origin()

    def index_of(count: int) -> Path:
        return rig.directory / f"objects-{count}/cache/data.mdb"

    def start(count: int) -> Daemon:
        name, size = f"objects-{count}", count * 2 * KIB + 256 * MIB
        if not index_of(count).exists():
            (rig.directory / name).mkdir()
            run([rig.build / "bench/bulk_load", index_of(count).parent, size, rig.origin.url, count])
        return rig.start_daemon(name, memory=_MEMORY, cache_size=size, metadata_ttl="forever")

    def measure(daemon: Daemon, count: int, **options: object) -> Figures:
        reads = Reads(count, KIB, KIB, readers=64)
        reading = read_at_random(rig, daemon, reads, names="tiny/########", words_are_numbers=True, **options)
        return hit_figures(reading) | {
            START_TIME: daemon.start_seconds,
            MEMORY_SHARE: 100 * daemon.memory_bytes() / _MEMORY,
            "disk bytes per read": reading.server_disk_bytes / reading.reads,
            "index bytes per object": daemon.metrics()["index_bytes"] / count,
        }

    def measure_warm(daemon: Daemon, count: int, **options: object) -> Figures:
        _read_into_page_cache(index_of(count))
        return measure(daemon, count, **options)

    unit = 50_000 if rig.quick else 1_000_000
    counts = {"10 million": 10 * unit, "1 million": unit}
    if rig.quick:
        rig.notes.append("The quick form holds a twentieth of the objects that its labels say.")
    daemons = {name: start(count) for name, count in counts.items()}
    contenders = {name: partial(measure_warm, daemons[name], count) for name, count in counts.items()}
    for contender in contenders.values():
        contender(check_every_byte=True, limit_ms=1000 if rig.quick else 4000)
    series = rig.interleave(contenders, rounds=3)

    def measure_cold() -> Figures:
        daemons["10 million"].stop()
        drop_from_page_cache(index_of(10 * unit))
        daemons["10 million"] = start(10 * unit)
        return measure(daemons["10 million"], 10 * unit)

    return series | rig.interleave({"index on disk": measure_cold}, rounds=3)


def more_workers(rig: Rig) -> Series:
    rig.cores = Cores((), (), ())
    rig.start_origin()
    reads = Reads(rig.scaled(4096), 4 * KIB, 4 * KIB, readers=64)
    settings = {"memory": GIB, "cache_size": 256 * MIB, "metadata_ttl": "forever"}
    daemons = {
        "2 workers": rig.start_daemon("two", workers=2, **settings),
        "1 worker": rig.start_daemon("one", workers=1, **settings),
    }

    def measure(daemon: Daemon) -> Figures:
        # Polling would take a core from the workers.
        return hit_figures(read_at_random(rig, daemon, reads, busy_poll=None))

    for daemon in daemons.values():
        fill(rig, daemon, reads)
    return rig.interleave({name: partial(measure, daemon) for name, daemon in daemons.items()}, rounds=3)
