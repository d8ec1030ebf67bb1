"""Reads under a limit: on the bucket's requests, on the link, or on the daemon's memory and disk."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.suite import fresh
from bench.suite.misses import unused_words
from bench.suite.processes import GIB, KIB, MIB, Daemon, Failure, run
from bench.suite.results import FAILURES, FETCHED, LINK_SHARE, MISS_LATENCY, SECONDS, THROTTLED, Figures, Series
from bench.suite.rig import Rig

_LINK_RATE = 30_000_000
_LINK = {"total_bandwidth": _LINK_RATE}
_MISS_SIZE = 512 * KIB
_MISS_PAUSE_SECONDS = 0.25


def throttled_bucket(rig: Rig) -> Series:
    reads = fresh.folder("shards", 16, 48 * MIB) | {"readers": 16}

    def work(daemon: Daemon | None) -> Figures:
        reading = fresh.read(rig, daemon, **reads, count_failures=True, limit_ms=15_000)
        figures = {SECONDS: reading.seconds} | fresh.cost(rig)
        served = rig.origin.served()
        return {THROTTLED: 100 * served["throttled"] / served["requests"], FAILURES: 16 - reading.reads} | figures

    return fresh.against_direct(rig, work, {"request_limit": 20})


def _small_misses(rig: Rig, daemon: Daemon | None, goes_on: Callable[[], bool]) -> list[float]:
    """Reads one new object after another, at least once. Returns the milliseconds of each."""
    latencies: list[float] = []
    while not latencies or goes_on():
        time.sleep(_MISS_PAUSE_SECONDS)
        reading = fresh.read_all(rig, daemon, names=f"{_MISS_SIZE}/{next(unused_words)}", object_size=_MISS_SIZE)
        latencies.append(reading.p50_seconds * 1e3)
    return latencies


def _miss_figures(latencies: list[float]) -> Figures:
    return {MISS_LATENCY: statistics.median(latencies), "slowest miss ms": max(latencies)}


def loaders_on_link(rig: Rig) -> Series:
    loaders, take = 12, rig.scaled(12 * MIB)
    reads = fresh.folder("shards", loaders, GIB) | {"readers": loaders, "take": take}
    pace = _LINK_RATE * 6 // 10 // loaders
    # Loaders that take longer have missed their mark, and are judged by their speed so far.
    limit_ms = 1300 * take // pace

    def work(daemon: Daemon | None) -> Figures:
        with ThreadPoolExecutor(1) as thread:
            job = thread.submit(fresh.read, rig, daemon, **reads, pace=pace, limit_ms=limit_ms)
            latencies = _small_misses(rig, daemon, lambda: not job.done())
        reading = job.result()
        if not reading.bytes:
            raise Failure("nothing was read in the time of a run")
        whole_time = reading.seconds * loaders * take / reading.bytes
        return {SECONDS: whole_time, FETCHED: reading.origin_bytes / 1e6} | _miss_figures(latencies)

    return fresh.against_direct(rig, work, _LINK)


def miss_beside_warm(rig: Rig) -> Series:
    def misses_for(seconds: float, daemon: Daemon | None) -> list[float]:
        end = time.monotonic() + seconds
        return _small_misses(rig, daemon, lambda: time.monotonic() < end)

    def beside_warm(daemon: Daemon | None) -> Figures:
        assert daemon
        command = [rig.binary, "warm", "--daemon", daemon.url]
        warm_id = run([*command, "--detach", f"gs://bench/{64 * MIB}/warmed-of-16/"]).strip()
        started = time.monotonic()
        latencies = misses_for(rig.scaled(5), daemon)
        warmed = rig.origin.served()["bytes"] - len(latencies) * _MISS_SIZE
        share = 100 * warmed / (time.monotonic() - started) / _LINK_RATE
        run([*command, "--cancel", warm_id])
        return _miss_figures(latencies) | {LINK_SHARE: share}

    contenders = {
        "gcscache": partial(fresh.through_daemon, rig, beside_warm, _LINK),
        "alone": partial(fresh.through_daemon, rig, lambda daemon: _miss_figures(misses_for(1.5, daemon)), _LINK),
    }
    return rig.interleave(contenders, rounds=1)


def loaders_in_little_memory(rig: Rig, loaders: int, size: int, pace: int, disk_works: bool) -> Series:
    reads = fresh.folder("shards", loaders, rig.scaled(size)) | {"readers": loaders}

    def work(daemon: Daemon | None) -> Figures:
        if daemon and not disk_works:
            daemon.limit_file_size(64 * KIB)
        figures = fresh.cost_of_reads(rig, daemon, **reads, pace=pace)
        if daemon:
            figures["MB written"] = daemon.metrics()["disk_written_bytes_total"] / 1e6
        return figures

    return fresh.against_direct(rig, work, memory="256M")
