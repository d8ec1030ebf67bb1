"""Saving a checkpoint, and restoring it on the same node."""

from bench.suite.misses import unused_words
from bench.suite.processes import GIB, Daemon
from bench.suite.results import RESTORE_FETCHED, THROUGHPUT, Figures, Series
from bench.suite.rig import Rig

_CHECKPOINT_BYTES = 4 * GIB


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


def save_and_restore(rig: Rig, parallel: bool) -> Series:
    size = _CHECKPOINT_BYTES // (32 if rig.quick else 1)
    rig.start_origin(tls=True, delay_ms=30, bytes_per_second=30_000_000)
    # Room for every round: a full cache limits what uploads may take.
    cache_size = ((rig.rounds or 1) + 1) * size + GIB
    daemon = rig.start_daemon(memory=GIB, cache_size=cache_size, parallel_upload="yes" if parallel else "no")
    contenders = {"gcscache": lambda: _save(rig, daemon, size), "direct": lambda: _save(rig, None, size)}
    # One stream takes minutes over it, at a steady speed.
    return rig.interleave(contenders, rounds=1)
