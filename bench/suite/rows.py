"""The rows of the table, and what each must reach."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.suite import checkpoints, eviction, growth, hits, misses, warming
from bench.suite.hits import Reads
from bench.suite.processes import GIB, KIB, MIB
from bench.suite.results import (
    HIT_RATIO,
    LOWER_IS_BETTER,
    MEDIAN_LATENCY,
    MEMORY_SHARE,
    READ_RATE,
    RESTORE_FETCHED,
    START_TIME,
    TAIL_LATENCY,
    THROUGHPUT,
    WAITING,
    Result,
    Series,
)
from bench.suite.rig import Rig
from bench.suite.training import training_job


@dataclass(frozen=True)
class Clause:
    """A second test of a row, joined to the first by `operator.and_` or `operator.or_`."""

    join: Callable[[bool, bool], bool]
    words: str
    holds: Callable[[Result], bool]


@dataclass(frozen=True)
class Row:
    name: str  # What precedes the hyphen is the row's group.
    title: str
    measure: Callable[[Rig], Series]
    figure: str
    against: str | None  # How the names of a peer's variants begin. Without a peer the score is the figure itself.
    must: float | None
    aim: float | None = None
    clause: Clause | None = None
    subject: str = "gcscache"

    @property
    def group(self) -> str:
        return self.name.partition("-")[0]

    @property
    def lower_is_better(self) -> bool:
        return self.figure in LOWER_IS_BETTER

    def rival(self, result: Result) -> str | None:
        """The peer at its best."""
        variants = [name for name in result.series if self.against and name.startswith(self.against)]
        best = min if self.lower_is_better else max
        return best(variants, key=lambda name: result.median(name, self.figure)) if variants else None

    def score(self, result: Result) -> float:
        rival = self.rival(result)
        return result.median(self.subject, self.figure) / (result.median(rival, self.figure) if rival else 1)

    def reaches(self, result: Result, target: float) -> bool:
        score = self.score(result)
        reached = score <= target if self.lower_is_better else score >= target
        return self.clause.join(reached, self.clause.holds(result)) if self.clause and target == self.must else reached


_OR_NEAR_FIO = Clause(
    operator.or_,
    ", or 85% of fio",
    lambda result: result.median("gcscache", THROUGHPUT) >= 0.85 * result.median("fio", THROUGHPUT),
)
_DIRECT_STARVES = Clause(operator.and_, ", with direct over 50%", lambda result: result.median("direct", WAITING) > 50)
_RESTORES_LOCALLY = Clause(
    operator.and_,
    ", and restore with no data fetched",
    lambda result: not any(result.values("gcscache", RESTORE_FETCHED)),
)
_STAYS_LIGHT = Clause(
    operator.and_,
    ", start-up under 2 s, RAM within budget",
    lambda result: (
        result.median("10 million", START_TIME) < 2 and max(result.values("10 million", MEMORY_SHARE)) <= 100
    ),
)


def _label(size: int) -> tuple[str, str]:
    count, unit = (size // MIB, "MiB") if size >= MIB else (size // KIB, "KiB")
    return f"{count}{unit[0].lower()}", f"{count} {unit}"


def _ram(reads: Reads, must: float, aim: float) -> Row:
    name, size = _label(reads.piece_size)
    figure = READ_RATE if reads.piece_size == 4 * KIB else THROUGHPUT
    return Row(f"ram-{name}", f"RAM hits, {size}", partial(hits.ram_hits, reads=reads), figure, "nginx", must, aim)


def _ssd(reads: Reads, memory: int, must: float, aim: float) -> Row:
    name, size = _label(reads.piece_size)
    figure = READ_RATE if reads.piece_size == 4 * KIB else THROUGHPUT
    measure = partial(hits.disk_hits, reads=reads, memory=memory)
    clause = _OR_NEAR_FIO if reads.piece_size >= MIB else None
    return Row(f"ssd-{name}", f"SSD hits, {size}", measure, figure, "nginx", must, aim, clause)


def _cold(name: str, title: str, measure: Callable[[Rig], Series], figure: str, must: float, aim: float) -> Row:
    return Row(f"cold-{name}", title, measure, figure, "direct", must, aim)


def _epochs(name: str, title: str, measure: Callable[[Rig], Series], must: float, aim: float) -> Row:
    return Row(f"epochs-{name}", title, measure, HIT_RATIO, None, must, aim)


def _checkpoint(name: str, title: str, parallel: bool, must: float) -> Row:
    measure = partial(checkpoints.save_and_restore, parallel=parallel)
    return Row(f"checkpoint-{name}", title, measure, THROUGHPUT, "direct", must, clause=_RESTORES_LOCALLY)


def _warm(name: str, count: int, size: int) -> Row:
    measure = partial(warming.warm_against_threads, count=count, size=size)
    return Row(f"warm-{name}", f"Warming {_label(size)[1]} objects", measure, THROUGHPUT, "32 Python threads", must=1)


def _training(name: str, count: int, size: int, batch_size: int) -> Row:
    measure = partial(training_job, count=count, size=size, batch_size=batch_size)
    title = f"Warm training epoch, {_label(size)[1]} {name}"
    return Row(f"training-{name}", title, measure, WAITING, None, 5, None, _DIRECT_STARVES, "warm")


ROWS = [
    _ram(Reads(4096, 4 * KIB, 4 * KIB, readers=64), must=1.4, aim=2),
    _ram(Reads(2048, 128 * KIB, 128 * KIB, readers=32), must=0.9, aim=1.1),
    _ram(Reads(2, 256 * MIB, MIB, readers=16), must=0.85, aim=1.05),
    _ram(Reads(2, 256 * MIB, 8 * MIB, readers=8), must=0.85, aim=1.05),
    _ram(Reads(2, 256 * MIB, 256 * MIB, readers=3), must=0.85, aim=1.05),
    _ssd(Reads(24576, 4 * KIB, 4 * KIB, readers=64), memory=256 * MIB, must=2.5, aim=4),
    _ssd(Reads(6144, 128 * KIB, 128 * KIB, readers=32), memory=256 * MIB, must=1.5, aim=2),
    _ssd(Reads(6, 256 * MIB, MIB, readers=16), memory=GIB, must=0.9, aim=1.1),
    _ssd(Reads(6, 256 * MIB, 8 * MIB, readers=8), memory=GIB, must=0.9, aim=1.1),
    _ssd(Reads(6, 256 * MIB, 256 * MIB, readers=3), memory=GIB, must=0.9, aim=1.1),
    Row("mixed", "A RAM hit beside 16 SSD streams", hits.hit_beside_disk_reads, MEDIAN_LATENCY, "nginx", 0.2, 0.1),
    _cold("stream", "One cold reader", misses.one_stream, THROUGHPUT, must=10, aim=20),
    _cold("scans", "Four cold scans, 256 KiB ranges", misses.interleaved_scans, THROUGHPUT, must=5, aim=10),
    _cold("small", "Cold 100 KiB objects", misses.small_objects, MEDIAN_LATENCY, must=1.1, aim=1.02),
    _cold("shards", "Cold 8 MiB shards in order", misses.numbered_shards, THROUGHPUT, must=3, aim=8),
    _cold("stalls", "Cold reads, 2% stall for 2 s", misses.stalling_origin, TAIL_LATENCY, must=0.2, aim=0.1),
    _epochs("ordered", "Twice the cache, in order", partial(eviction.twice_the_cache, order="sequential"), 45, 49),
    _epochs("shuffled", "Twice the cache, shuffled", partial(eviction.twice_the_cache, order="shuffled"), 40, 49),
    _epochs("switch", "Third epoch of a new dataset that fits", eviction.new_dataset, must=90, aim=99),
    _checkpoint("parallel", "Parallel save of 4 GiB", parallel=True, must=8),
    _checkpoint("forwarded", "Forwarded save of 4 GiB", parallel=False, must=0.95),
    _warm("small", count=2000, size=100 * KIB),
    _warm("large", count=32, size=64 * MIB),
    _training("files", count=3840, size=100 * KIB, batch_size=8),
    _training("shards", count=1440, size=2 * MIB, batch_size=4),
    Row(
        "growth-objects",
        "1 KiB hits among 10 million objects",
        growth.more_objects,
        READ_RATE,
        "1 million",
        must=0.8,
        clause=_STAYS_LIGHT,
        subject="10 million",
    ),
    Row(
        "growth-workers",
        "4 KiB RAM hits, 2 workers, unpinned",
        growth.more_workers,
        READ_RATE,
        "1 worker",
        must=None,
        subject="2 workers",
    ),
]
