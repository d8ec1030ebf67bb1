"""Shuffled reads of a dataset that is not cached: how fast a whole epoch is, and what a part of one wastes."""

import re
import sys
import time
from functools import partial

from bench.suite import fresh
from bench.suite.processes import KIB, MIB, Daemon, Failure, flags, run
from bench.suite.results import (
    BYTES_PER_BYTE,
    FETCHED,
    HIT_RATIO,
    READ_RATE,
    REQUESTS,
    REQUESTS_PER_FILE,
    THROUGHPUT,
    Figures,
    Series,
)
from bench.suite.rig import Reading, Rig

# An epoch that takes longer has missed its mark, and is judged by its speed so far.
_EPOCH_MILLISECONDS_MAX = 12_000
# A direct reader's speed is steady, so it need not finish.
_DIRECT_MILLISECONDS = 1500


def demo(rig: Rig) -> Series:
    """Runs the demo itself, which has an origin and settings of its own."""
    command = ["env", f"TMPDIR={rig.directory}", sys.executable, "-m", "bench.demo", f"--binary={rig.binary}"]
    series: Series = {"gcscache": [], "direct": []}
    for _ in range(rig.rounds or 1):
        output = run([*command, f"--limit={rig.scaled(512)}"])
        for contender, title in (("gcscache", "Epoch 1, cold"), ("direct", "Direct")):
            line = re.search(rf"^{title} .* s +([\d.]+) MB/s.* ([\d.]+) MiB$", output, re.MULTILINE)
            if not line:
                raise Failure(f"the demo printed no line for {title!r}:\n{output}")
            series[contender].append({THROUGHPUT: float(line[1]), FETCHED: float(line[2]) * MIB / 1e6})
    return series


def _timed_epoch(rig: Rig, daemon: Daemon | None, **reads: object) -> tuple[Reading, Figures]:
    limit = _EPOCH_MILLISECONDS_MAX if daemon else _DIRECT_MILLISECONDS
    reading = fresh.read(rig, daemon, **reads, limit_ms=limit)
    if not reading.reads:
        raise Failure("nothing was read in the time of a run")
    figures = {READ_RATE: reading.reads / reading.seconds} | fresh.cost(rig)
    return reading, figures | {REQUESTS_PER_FILE: figures[REQUESTS] / reading.reads}


def small_files(rig: Rig) -> Series:
    reads = fresh.folder("small", rig.scaled(4000), 20_000) | {"order": "shuffled", "readers": 4}
    return fresh.against_direct(rig, lambda daemon: _timed_epoch(rig, daemon, **reads)[1])


def part_of_dataset(rig: Rig, count: int, size: int, percent: int) -> Series:
    count = rig.scaled(count)
    reads = fresh.folder("large", count, size) | {"order": "shuffled", "subset": count * percent // 100}
    return fresh.against_direct(rig, partial(fresh.cost_of_reads, rig, **reads, readers=8))


def part_of_folder_again(rig: Rig) -> Series:
    """The third epoch over the same 70% of a folder of twice the cache."""
    cache_size, size = rig.scaled(256 * MIB), 256 * KIB
    count = 2 * cache_size // size
    reads = fresh.folder("part", count, size) | {"order": "shuffled", "subset": count * 7 // 10, "readers": 16}

    def work(daemon: Daemon | None) -> Figures:
        fetched = [0.0]
        for epoch in range(3):
            reading = fresh.read_all(rig, daemon, **reads, seed=epoch)
            fetched.append(fresh.cost(rig)[FETCHED])
        return {HIT_RATIO: 100 * (1 - (fetched[3] - fetched[2]) * 1e6 / reading.bytes), FETCHED: fetched[3]}

    measure = partial(fresh.through_daemon, rig, work, {}, cache_size=cache_size, memory=64 * MIB)
    return rig.interleave({"gcscache": measure, "no prefetch": partial(measure, dataset_prefetch="no")}, rounds=1)


def following_warm(rig: Rig) -> Series:
    """An epoch over ten times the cache, in the order of a list that `warm --follow` has."""
    cache_size, size = 64 * MIB, 100 * KIB
    reads = fresh.folder("followed", rig.scaled(10 * cache_size // size), size) | {"order": "shuffled"}
    names = run([rig.build / "bench/load", "--print-names", *flags(reads)]).splitlines(keepends=True)

    def warm(daemon: Daemon, urls: list[str], *options: str) -> None:
        (rig.directory / "list").write_text("".join(urls))
        run([rig.binary, "warm", "--daemon", daemon.url, *options, "--from-file", rig.directory / "list"])

    def work(daemon: Daemon | None) -> Figures:
        if daemon:
            warm(daemon, names, "--detach", "--follow")
        reading, figures = _timed_epoch(rig, daemon, **reads, readers=8)
        return figures | {BYTES_PER_BYTE: figures[FETCHED] * 1e6 / reading.bytes}

    def plain_warm(daemon: Daemon | None) -> Figures:
        assert daemon
        started = time.monotonic()
        warm(daemon, names)
        return {READ_RATE: len(names) / (time.monotonic() - started)}

    contenders = {
        "gcscache": partial(fresh.through_daemon, rig, work, {}, cache_size=cache_size, memory=64 * MIB),
        "direct": partial(fresh.directly, rig, work, {}),
        "warm into a large cache": partial(fresh.through_daemon, rig, plain_warm, {}),
    }
    return rig.interleave(contenders, rounds=1)
