"""Saving a checkpoint, and restoring it on the same node."""

from bench.suite.misses import unused_words
from bench.suite.processes import GIB, MIB, Daemon
from bench.suite.results import RESTORE_FETCHED, THROUGHPUT, Figures, Series
from bench.suite.rig import Rig

# One stream's speed is steady, and it would take minutes over the whole checkpoint.
_SINGLE_STREAM_BYTES = 128 * MIB


def _save(rig: Rig, daemon: Daemon | None, size: int) -> Figures:
    checkpoint = {"names": f"{size}/{next(unused_words)}", "object_size": size}
    saving = rig.load(daemon, None, **checkpoint, upload=True)
    figures = {THROUGHPUT: size / saving.seconds / 1e6, "save s": saving.seconds} | saving.busy_shares()
    if daemon:
        daemon.settle()
        restoring = rig.load(daemon, None, **checkpoint, check_every_byte=True)
        figures["restore MB/s"] = restoring.bytes / restoring.seconds / 1e6
        figures[RESTORE_FETCHED] = restoring.origin_bytes / 1e6
    return figures


def _compare(rig: Rig, size: int, parallel: bool) -> Series:
    rig.start_origin(tls=True, delay_ms=30, bytes_per_second=30_000_000)
    # Room for every round: a full cache limits what uploads may take.
    cache_size = ((rig.rounds or 2) + 1) * size + GIB
    daemon = rig.start_daemon(memory=GIB, cache_size=cache_size, parallel_upload="yes" if parallel else "no")
    contenders = {
        "gcscache": lambda: _save(rig, daemon, rig.scaled(size)),
        "direct": lambda: _save(rig, None, rig.scaled(_SINGLE_STREAM_BYTES)),
    }
    return rig.interleave(contenders, rounds=2)


def parallel_save(rig: Rig) -> Series:
    return _compare(rig, 4 * GIB, parallel=True)


def forwarded_save(rig: Rig) -> Series:
    return _compare(rig, _SINGLE_STREAM_BYTES, parallel=False)
