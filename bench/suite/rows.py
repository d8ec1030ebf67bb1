"""The rows of the table, and what each must reach."""

import operator
import signal
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.suite import (
    checkpoints,
    columns,
    eviction,
    first_epoch,
    groups,
    growth,
    hits,
    limits,
    misses,
    models,
    mounts,
    protocols,
    sparse,
    warming,
)
from bench.suite.hits import Reads
from bench.suite.processes import GIB, KIB, MIB
from bench.suite.results import (
    BYTES_PER_BYTE,
    CHECKS,
    COLD_SPEED,
    COPIES_FETCHED,
    COPIES_SENT,
    CPU_PER_GB,
    CPU_TIME,
    FAILURES,
    FETCHED,
    HIT_RATIO,
    LINK_SHARE,
    LOWER_IS_BETTER,
    MEDIAN_LATENCY,
    MEMORY_SHARE,
    MISS_LATENCY,
    READ_RATE,
    REQUESTS,
    REQUESTS_PER_FILE,
    RESTORE_FETCHED,
    SECONDS,
    SLOWEST_READ,
    START_TIME,
    TAIL_LATENCY,
    THROTTLED,
    THROUGHPUT,
    WAITING,
    WARM_SPEED,
    Result,
    Series,
)
from bench.suite.rig import Rig
from bench.suite.training import cold_epoch, training_job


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
    against: str | None  # How the names of a rival's variants begin. Without a rival the score is the figure itself.
    must: float | None
    aim: float | None = None
    clause: Clause | None = None
    subject: str = "gcscache"
    further_aim: str = ""  # In words, for what `aim` cannot say.

    @property
    def group(self) -> str:
        return self.name.partition("-")[0]

    @property
    def lower_is_better(self) -> bool:
        return self.figure in LOWER_IS_BETTER

    @property
    def is_difference(self) -> bool:
        """Two hit ratios are compared by their difference, and all other figures by their ratio."""
        return self.against is not None and self.figure == HIT_RATIO

    @property
    def unit(self) -> str:
        if self.against:
            return " points" if self.is_difference else "x"
        return "%" if "%" in self.figure else " s" if self.figure == CPU_PER_GB else "x"

    def rival(self, result: Result) -> str | None:
        """The rival at its best."""
        variants = [name for name in result.contenders if self.against and name.startswith(self.against)]
        best = min if self.lower_is_better else max
        return best(variants, key=lambda name: result.median(name, self.figure)) if variants else None

    def scores(self, result: Result) -> list[float]:
        """One for each run, against the rival in that run."""
        return [self._score_of_run(run) for run in result.each_run()]

    def score(self, result: Result) -> float:
        return statistics.median(self.scores(result))

    def _score_of_run(self, result: Result) -> float:
        own, rival = result.median(self.subject, self.figure), self.rival(result)
        if not rival:
            return own
        theirs = result.median(rival, self.figure)
        return own - theirs if self.is_difference else own / theirs

    def reaches(self, result: Result, target: float) -> bool:
        score = self.score(result)
        reached = score <= target if self.lower_is_better else score >= target
        return self.clause.join(reached, self.clause.holds(result)) if self.clause and target == self.must else reached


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


_NONE_FAILS = Clause(operator.and_, ", and no read fails", lambda result: not any(result.values("gcscache", FAILURES)))
_WARM_GOES_ON = Clause(
    operator.and_, ", while the warm gets 70% of the link", lambda result: result.median("gcscache", LINK_SHARE) >= 70
)


def _and_at_most(words: str, figure: str, most: float) -> Clause:
    return Clause(operator.and_, f", {words}", lambda result: result.median("gcscache", figure) <= most)


def _and_within(words: str, figure: str, times_direct: float) -> Clause:
    def holds(result: Result) -> bool:
        return result.median("gcscache", figure) <= times_direct * result.median("direct", figure)

    return Clause(operator.and_, f", {words}", holds)


def _excess(join: Callable[[bool, bool], bool], words: str, most_bytes: int) -> Clause:
    def holds(result: Result) -> bool:
        return (result.median("gcscache", FETCHED) - result.median("direct", FETCHED)) * 1e6 <= most_bytes

    return Clause(join, f", {words}", holds)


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
    return Row(f"ssd-{name}", f"SSD hits, {size}", measure, figure, "nginx", must, aim)


def _cold(name: str, title: str, measure: Callable[[Rig], Series], figure: str, must: float, aim: float) -> Row:
    return Row(f"cold-{name}", title, measure, figure, "direct", must, aim)


def _epochs(name: str, title: str, measure: Callable[[Rig], Series], must: float, aim: float) -> Row:
    return Row(f"epochs-{name}", title, measure, HIT_RATIO, None, must, aim)


_parallel_save = partial(checkpoints.save_and_restore, parallel=True)
_by_runai, _by_safetensors = (partial(models.model_loads, library=name) for name in ("runai", "safetensors"))


def _checkpoint(name: str, title: str, measure: Callable[[Rig], Series], must: float) -> Row:
    return Row(f"checkpoint-{name}", title, measure, THROUGHPUT, "direct", must, clause=_RESTORES_LOCALLY)


def _warm(name: str, count: int, size: int) -> Row:
    measure = partial(warming.warm_against_threads, count=count, size=size)
    return Row(f"warm-{name}", f"Warming {_label(size)[1]} objects", measure, THROUGHPUT, "32 Python threads", must=1)


def _training(name: str, count: int, size: int, batch_size: int) -> Row:
    measure = partial(training_job, count=count, size=size, batch_size=batch_size)
    title = f"Warm training epoch, {_label(size)[1]} {name}"
    return Row(f"training-{name}", title, measure, WAITING, None, 5, None, _DIRECT_STARVES)


def _part(percent: int, count: int, size: int, must: float, aim: float, clause: Clause | None = None) -> Row:
    measure = partial(first_epoch.part_of_dataset, count=count, size=size, percent=percent)
    return Row(f"part-{percent}", f"A random {percent}% of a dataset", measure, FETCHED, "direct", must, aim, clause)


def _loaders(name: str, title: str, loaders: int, size: int, pace: int, disk_works: bool) -> Row:
    measure = partial(limits.loaders_in_little_memory, loaders=loaders, size=size, pace=pace, disk_works=disk_works)
    return Row(f"limit-{name}", title, measure, FETCHED, "direct", must=1.15, aim=1.02)


def _thin(name: str, title: str, measure: Callable[[Rig], Series], objects: int) -> Row:
    clause = _excess(operator.or_, "or 6 MiB more for each object", objects * 6 * MIB)
    return Row(f"sparse-{name}", title, measure, FETCHED, "direct", 3, 1.5, clause)


def _column(library: str) -> Row:
    measure = partial(columns.column_reads, library=library.lower(), files=8)
    return _thin(library.lower(), f"One Parquet column, {library}", measure, objects=8)


def _peer_hit(size: int) -> Row:
    def holds(result: Result) -> bool:
        return result.median("gcscache", MEDIAN_LATENCY) - result.median("local", MEDIAN_LATENCY) <= 1

    name, words = _label(size)
    measure, clause = partial(groups.disk_hits, size=size), Clause(operator.and_, ", and 1 ms more", holds)
    return Row(f"group-hit-{name}", f"A hit from a peer's SSD, {words}", measure, CPU_TIME, "local", 3, clause=clause)


def _reshuffle(name: str, nodes: int, share_of_disks: float, must: float) -> Row:
    measure = partial(groups.third_epoch, node_count=nodes, share_of_disks=share_of_disks)
    title = f"Third epoch of {share_of_disks} times the disks of {nodes} nodes"
    return Row(f"group-{name}-{nodes}", title, measure, HIT_RATIO, None, must)


def _lost_member(name: str, how: signal.Signals) -> Row:
    def holds(result: Result) -> bool:
        return _NONE_FAILS.holds(result) and max(result.values("gcscache", SLOWEST_READ)) <= 3

    measure, clause = partial(groups.lost_member, how=how), Clause(operator.and_, ", no read fails or takes 3 s", holds)
    return Row(f"group-{name}", f"One of 8 nodes is {name} in mid-epoch", measure, HIT_RATIO, None, 80, clause=clause)


ROWS = [
    _ram(Reads(4096, 4 * KIB, 4 * KIB, readers=64), must=1.25, aim=2),
    _ram(Reads(2048, 128 * KIB, 128 * KIB, readers=32), must=0.95, aim=1.1),
    _ram(Reads(2, 256 * MIB, MIB, readers=16), must=0.95, aim=1.1),
    _ram(Reads(2, 256 * MIB, 8 * MIB, readers=8), must=0.95, aim=1.1),
    _ram(Reads(2, 256 * MIB, 256 * MIB, readers=3), must=0.95, aim=1.1),
    _ssd(Reads(24576, 4 * KIB, 4 * KIB, readers=64), memory=256 * MIB, must=2.5, aim=4),
    _ssd(Reads(6144, 128 * KIB, 128 * KIB, readers=32), memory=256 * MIB, must=1.5, aim=2),
    _ssd(Reads(6, 256 * MIB, MIB, readers=16), memory=GIB, must=0.9, aim=1.2),
    _ssd(Reads(6, 256 * MIB, 8 * MIB, readers=8), memory=GIB, must=0.9, aim=1.2),
    _ssd(Reads(6, 256 * MIB, 256 * MIB, readers=3), memory=GIB, must=0.9, aim=1.2),
    Row("mixed", "A RAM hit beside 16 SSD streams", hits.hit_beside_disk_reads, MEDIAN_LATENCY, "nginx", 0.2, 0.1),
    Row(
        "grpc",
        "RAM hits by gRPC, 16 MiB",
        protocols.grpc_against_http,
        CPU_PER_GB,
        "HTTP",
        must=1.5,
        subject="BidiReadObject",
    ),
    _cold("stream", "One cold reader", misses.one_stream, THROUGHPUT, must=10, aim=20),
    Row("cold-cpu", "CPU for a cold GB: fetched, stored and sent", misses.one_stream, CPU_PER_GB, None, 0.65, 0.45),
    _cold("first", "A new daemon's first cold read, 768 MiB", misses.first_stream, THROUGHPUT, must=12, aim=20),
    _cold("scans", "Four cold scans, 256 KiB ranges", misses.interleaved_scans, THROUGHPUT, must=5, aim=10),
    _cold("small", "Cold 100 KiB objects", misses.small_objects, MEDIAN_LATENCY, must=1.1, aim=1.02),
    _cold("shards", "Cold 8 MiB shards in order", misses.numbered_shards, THROUGHPUT, must=3, aim=8),
    _cold("stalls", "Cold reads, 2% stall for 2 s", misses.stalling_origin, TAIL_LATENCY, must=0.2, aim=0.1),
    Row(
        "first-training",
        "Cold training epoch, 100 KiB files",
        partial(cold_epoch, count=3840, size=100 * KIB),
        WAITING,
        None,
        must=20,
        aim=8,
        clause=_DIRECT_STARVES,
    ),
    Row("first-demo", "The demo's first epoch", first_epoch.demo, THROUGHPUT, "direct", must=2.5, aim=4),
    Row(
        "first-small",
        "First epoch of 20 kB files",
        first_epoch.small_files,
        READ_RATE,
        "direct",
        must=3,
        aim=6,
        clause=_and_at_most("in at most 1.3 requests a file", REQUESTS_PER_FILE, 1.3),
    ),
    Row(
        "first-follow",
        "Following a list of 10 caches",
        first_epoch.following_warm,
        READ_RATE,
        "direct",
        must=4,
        clause=_and_at_most("with at most 1.1x the bytes", BYTES_PER_BYTE, 1.1),
        further_aim="as fast as a warm",
    ),
    _part(1, count=40_000, size=20_000, must=1.5, aim=1.1),
    _part(5, count=40_000, size=20_000, must=8, aim=3),
    _part(
        25, count=8000, size=256 * KIB, must=4, aim=1.5, clause=_excess(operator.and_, "and at most 1 GiB more", GIB)
    ),
    Row(
        "part-epochs",
        "Third epoch over 70% of twice the cache",
        first_epoch.part_of_folder_again,
        HIT_RATIO,
        "no prefetch",
        must=-3,
        aim=0,
    ),
    Row(
        "limit-requests",
        "16 readers of 48 MiB at 20 requests/s",
        limits.throttled_bucket,
        THROTTLED,
        None,
        must=100 / 3,
        aim=10,
        clause=_NONE_FAILS,
    ),
    Row(
        "limit-link",
        "12 paced loaders on a 30 MB/s link",
        limits.loaders_on_link,
        SECONDS,
        "direct",
        must=1.2,
        aim=1,
        clause=_and_within("and 3x for a small miss beside them", MISS_LATENCY, 3),
        further_aim="1.5x for the miss",
    ),
    Row(
        "limit-warm",
        "A small miss beside a warm on that link",
        limits.miss_beside_warm,
        MISS_LATENCY,
        "alone",
        must=3,
        aim=1.5,
        clause=_WARM_GOES_ON,
    ),
    _loaders("memory", "256 loaders in 256 MiB of memory", 256, size=8 * MIB, pace=1_000_000, disk_works=True),
    _loaders("disk", "Slow loaders, a disk that keeps nothing", 64, size=16 * MIB, pace=2_000_000, disk_works=False),
    Row(
        "sparse-ranges",
        "100 scattered 8 KiB ranges",
        sparse.scattered_ranges,
        FETCHED,
        "direct",
        must=4,
        aim=2,
        clause=_and_within("and 1.1x the time", SECONDS, 1.1),
        further_aim="1x the time",
    ),
    Row(
        "sparse-records",
        "All of an object in shuffled 20 kB records",
        sparse.shuffled_records,
        FETCHED,
        "direct",
        must=1.2,
        aim=1.05,
        clause=_and_within("and a tenth of the requests", REQUESTS, 0.1),
    ),
    _column("DuckDB"),
    _column("pyarrow"),
    _column("gcsfs"),
    _thin("abandoned", "Abandoned downloads", partial(sparse.abandoned_downloads, objects=20), objects=20),
    _epochs("ordered", "Twice the cache, in order", partial(eviction.twice_the_cache, order="sequential"), 45, 49),
    _epochs("shuffled", "Twice the cache, shuffled", partial(eviction.twice_the_cache, order="shuffled"), 40, 49),
    _epochs("switch", "Third epoch of a new dataset that fits", eviction.new_dataset, must=90, aim=99),
    _checkpoint("parallel", "Parallel save of 4 GiB", _parallel_save, must=8),
    Row("checkpoint-cpu", "CPU for a parallel save", _parallel_save, CPU_PER_GB, None, must=0.8, aim=0.5),
    _checkpoint("forwarded", "Forwarded save", partial(checkpoints.save_and_restore, parallel=False), must=0.95),
    Row(
        "checkpoint-copied", "A save copied from disk by gcloud", checkpoints.copy_from_disk, THROUGHPUT, "direct", None
    ),
    _warm("small", count=2000, size=100 * KIB),
    _warm("large", count=32, size=64 * MIB),
    _training("files", count=1920, size=100 * KIB, batch_size=8),
    _training("shards", count=720, size=2 * MIB, batch_size=4),
    Row("model-runai-cold", "A cold model, Run:ai streamer", _by_runai, COLD_SPEED, "direct", None),
    Row("model-runai-warm", "A warm model, Run:ai streamer", _by_runai, WARM_SPEED, "direct", None),
    Row(
        "model-safetensors-cold", "A cold model, safetensors on a mount", _by_safetensors, COLD_SPEED, "gcsfuse", 3, 10
    ),
    Row("model-safetensors-warm", "A warm model, safetensors on a mount", _by_safetensors, WARM_SPEED, "gcsfuse", None),
    Row("mount-small", "Warm 100 KiB files in a mount", mounts.warm_small_files, CPU_TIME, "gcsfuse", 0.7, 0.3),
    Row("mount-large", "A warm large file in a mount", mounts.warm_large_file, THROUGHPUT, "gcsfuse", 1.3, 2),
    Row("mount-cold", "A cold large file in a mount", mounts.cold_large_file, THROUGHPUT, "gcsfuse", 3, 5),
    Row("mount-tree", "A cold walk and epoch in a mount", mounts.cold_tree, READ_RATE, "gcsfuse", 3, 8),
    Row(
        "group-model",
        "8 nodes load one cold model",
        groups.cold_model,
        THROUGHPUT,
        "alone",
        must=4,
        clause=_and_at_most("with at most 1.1 copies from the origin", COPIES_FETCHED, 1.1),
    ),
    Row(
        "group-hot",
        "32 nodes read one 16 MiB object",
        groups.hot_object,
        COPIES_SENT,
        None,
        must=16,
        clause=_and_at_most("with at most 2 from the origin", COPIES_FETCHED, 2),
    ),
    *[_reshuffle("fits", nodes, share_of_disks=0.8, must=97) for nodes in (4, 8)],
    *[_reshuffle("twice", nodes, share_of_disks=2, must=45) for nodes in (4, 8)],
    _peer_hit(8 * MIB),
    _peer_hit(100 * KIB),
    _lost_member("killed", signal.SIGKILL),
    _lost_member("frozen", signal.SIGSTOP),
    Row("group-restart", "After a rolling restart", groups.rolling_restart, HIT_RATIO, None, 95, clause=_NONE_FAILS),
    Row("group-ttl", "An epoch after the TTL, 32 nodes", groups.epoch_after_ttl, CHECKS, None, must=5),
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
        "growth-index",
        "The same with the index on disk",
        growth.more_objects,
        READ_RATE,
        "10 million",
        must=0.4,
        aim=0.7,
        subject="index on disk",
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
