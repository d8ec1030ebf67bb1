"""Cached reads, from RAM and from disk."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench.suite.processes import GIB, KIB, MIB, Daemon, Failure, Server
from bench.suite.results import CPU_PER_GB, MEDIAN_LATENCY, READ_RATE, TAIL_LATENCY, THROUGHPUT, Figures, Series
from bench.suite.rig import Reading, Rig
from bench.suite.rivals import Nginx, fio_bytes_per_second, start_nginxes, start_varnish

RUN_MILLISECONDS = 500
_PASSES_TO_DISPLACE = 3
_PROBE = f"{4 * KIB}/probe"
_seeds = itertools.count(1)


@dataclass(frozen=True)
class Reads:
    objects: int
    object_size: int
    piece_size: int
    readers: int
    probe: str | None = None

    def options(self) -> dict[str, object]:
        return {"names": f"{self.object_size}/hits-of-{self.objects}/######", **vars(self)}

    def total_bytes(self) -> int:
        return self.objects * self.object_size


def fill(rig: Rig, server: Server, reads: Reads) -> None:
    """Reads and checks every byte, until a pass needs nothing from the origin."""
    for _ in range(8):
        reading = rig.load(server, None, **reads.options(), order="sequential", check_every_byte=True)
        if isinstance(server, Daemon):
            server.settle()
        if reading.finished and reading.origin_bytes == 0:
            return
    raise Failure(f"{server.name} does not keep the data set")


def hit_figures(reading: Reading) -> Figures:
    if reading.origin_bytes:
        raise Failure(f"a run of hits took {reading.origin_bytes} bytes from the origin")
    if not reading.bytes:
        raise Failure("nothing was read in the time of a run")
    reads = reading.bytes / reading.piece_size
    return {
        READ_RATE: reads / reading.seconds,
        THROUGHPUT: reading.bytes / reading.seconds / 1e6,
        "CPU µs per read": reading.server_cpu_seconds / reads * 1e6,
        CPU_PER_GB: reading.server_cpu_seconds / reading.bytes * 1e9,
    } | reading.busy_shares()


def read_at_random(rig: Rig, server: Server, reads: Reads, **options: object) -> Reading:
    usual = {"order": "random", "seed": next(_seeds), "limit_ms": RUN_MILLISECONDS, "busy_poll": True}
    return rig.load(server, None, **reads.options() | usual | options)


def ram_hits(rig: Rig, reads: Reads) -> Series:
    reads = replace(reads, objects=rig.scaled(reads.objects))
    rig.start_origin()
    daemon = rig.start_daemon(memory=4 * GIB, cache_size=2 * GIB, metadata_ttl="forever")
    nginxes = start_nginxes(rig, reads.object_size, aio=False)
    servers: dict[str, Server] = {"gcscache": daemon, **nginxes}
    if not rig.only:
        servers["Varnish"] = start_varnish(rig)

    def measure(server: Server) -> Figures:
        before = daemon.metrics()["served_zero_copy_bytes_total"]
        reading = read_at_random(rig, server, reads, skim=True)
        figures = hit_figures(reading)
        if server is daemon:
            uncopied = daemon.metrics()["served_zero_copy_bytes_total"] - before
            figures["% zero-copy"] = min(100, 100 * uncopied / reading.bytes)
        if reads.piece_size > 4 * KIB:
            figures["MB/s to a copying client"] = hit_figures(read_at_random(rig, server, reads))[THROUGHPUT]
        return figures

    for server in servers.values():
        fill(rig, server, reads)
    # Data that is read many times takes another path through the daemon, so the bytes are checked there too.
    for server in servers.values():
        read_at_random(rig, server, reads, limit_ms=3000 if server is daemon else 500, check_every_byte=True)
    rig.flush_disk()
    return rig.interleave({name: partial(measure, server) for name, server in servers.items()}, rounds=3)


def _fill_disks(rig: Rig, reads: Reads, memory: int) -> dict[str, Callable[[], Reading]]:
    """Returns, for each server, a run that takes its data out of RAM and then reads each piece once."""
    rig.start_origin()
    displacing = Reads(memory // MIB, MIB, MIB, readers=8)
    settings = {
        "cache_size": 2 * (reads.total_bytes() + displacing.total_bytes()) + 256 * MIB,
        "metadata_ttl": "forever",
    }
    # With ample memory it skips no write.
    filler = rig.start_daemon(memory=4 * GIB, **settings)
    fill(rig, filler, reads)
    fill(rig, filler, displacing)
    filler.stop()
    daemon = rig.start_daemon(memory=memory, **settings)
    fill(rig, daemon, reads)

    nginxes = start_nginxes(rig, reads.object_size, aio=True)
    for nginx in nginxes.values():
        fill(rig, nginx, reads)
    rig.flush_disk()

    def read(server: Server) -> Reading:
        return rig.load(server, None, **reads.options(), order="shuffled", seed=next(_seeds), busy_poll=True, skim=True)

    def read_daemon() -> Reading:
        for _ in range(_PASSES_TO_DISPLACE):
            rig.load(daemon, None, **displacing.options(), order="sequential", skim=True)
        return read(daemon)

    def read_nginx(nginx: Nginx) -> Reading:
        nginx.leave_page_cache()
        return read(nginx)

    return {"gcscache": read_daemon} | {name: partial(read_nginx, nginx) for name, nginx in nginxes.items()}


def _disk_share(reading: Reading) -> Figures:
    if reading.server_disk_bytes < 0.98 * reading.bytes:
        raise Failure(f"only {reading.server_disk_bytes} of {reading.bytes} bytes came from the disk")
    return {"disk bytes per byte": reading.server_disk_bytes / reading.bytes}


def disk_hits(rig: Rig, reads: Reads, memory: int) -> Series:
    reads = replace(reads, objects=reads.objects // (2 if rig.quick else 1))
    runs = _fill_disks(rig, reads, memory)

    def measure(read: Callable[[], Reading]) -> Figures:
        reading = read()
        return hit_figures(reading) | _disk_share(reading)

    def measure_fio() -> Figures:
        block_size, depth = min(reads.piece_size, MIB), max(reads.readers, 16)
        speed = fio_bytes_per_second(rig, reads.total_bytes(), block_size, depth, RUN_MILLISECONDS)
        return {READ_RATE: speed / reads.piece_size, THROUGHPUT: speed / 1e6}

    contenders: dict[str, Callable[[], Figures]] = {name: partial(measure, read) for name, read in runs.items()}
    return rig.interleave(contenders | {"fio": measure_fio}, rounds=3)


def hit_beside_disk_reads(rig: Rig) -> Series:
    reads = Reads(2 if rig.quick else 4, 256 * MIB, MIB, readers=16, probe=_PROBE)
    runs = _fill_disks(rig, reads, memory=256 * MIB)

    def measure(read: Callable[[], Reading]) -> Figures:
        reading = read()
        latencies = {MEDIAN_LATENCY: reading.p50_seconds * 1e3, TAIL_LATENCY: reading.p99_seconds * 1e3}
        streams = {"streams, MB/s": hit_figures(reading)[THROUGHPUT]}
        return latencies | streams | reading.busy_shares() | _disk_share(reading)

    return rig.interleave({name: partial(measure, read) for name, read in runs.items()}, rounds=3)
