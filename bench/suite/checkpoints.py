"""Saving a checkpoint, and restoring it on the same node."""

import os
import time
from functools import partial

from bench.suite.misses import unused_words
from bench.suite.processes import GIB, MIB, Daemon, Failure, installed, run
from bench.suite.results import CPU_PER_GB, RESTORE_FETCHED, THROUGHPUT, Figures, Series
from bench.suite.rig import Rig
from tests.origin import Origin

_STREAM_BYTES_PER_SECOND = 30_000_000
# The speed of one stream is steady, and a whole checkpoint would take it minutes.
_ONE_STREAM_BYTES = 128 * MIB


def _save(rig: Rig, daemon: Daemon | None, size: int) -> Figures:
    checkpoint = {"names": f"{size}/{next(unused_words)}", "object_size": size}
    saving = rig.load(daemon, None, **checkpoint, upload=True)
    figures = {THROUGHPUT: size / saving.seconds / 1e6} | saving.busy_shares()
    if daemon:
        figures[CPU_PER_GB] = saving.server_cpu_seconds / size * 1e9
        daemon.settle()
        restoring = rig.load(daemon, None, **checkpoint, check_every_byte=True)
        figures["restore MB/s"] = restoring.bytes / restoring.seconds / 1e6
        figures[RESTORE_FETCHED] = restoring.origin_bytes / 1e6
    return figures


def save_and_restore(rig: Rig, parallel: bool) -> Series:
    size = rig.scaled(4 * GIB if parallel else _ONE_STREAM_BYTES)
    rig.start_origin(tls=True, delay_ms=30, bytes_per_second=_STREAM_BYTES_PER_SECOND)
    # Room for every round: a full cache limits what uploads may take.
    cache_size = ((rig.rounds or 1) + 1) * size + GIB
    daemon = rig.start_daemon(memory=GIB, cache_size=cache_size, parallel_upload="yes" if parallel else "no")
    contenders = {
        "gcscache": partial(_save, rig, daemon, size),
        "direct": partial(_save, rig, None, rig.scaled(_ONE_STREAM_BYTES)),
    }
    return rig.interleave(contenders, rounds=1)


def copy_from_disk(rig: Rig) -> Series:
    """`gcloud storage rsync` of a checkpoint on disk. The origin is that of the tests, which has all of the API."""
    gcloud = installed("gcloud/bin/gcloud")
    origin = rig.closing.enter_context(Origin())
    origin.latency, origin.upload_bandwidth = 0.03, _STREAM_BYTES_PER_SECOND
    origin.create_bucket("bench")
    daemon = rig.adopt(Daemon(rig.binary, rig.directory / "gcscache", upstream=origin.url, credentials="none"))
    (saved := rig.directory / "saved").mkdir()
    (saved / "weights").write_bytes(weights := os.urandom(400 * MIB))

    def copy(url: str) -> Figures:
        folder = f"bench/{next(unused_words)}"
        variables = [f"CLOUDSDK_CONFIG={rig.directory / 'gcloud'}", "CLOUDSDK_AUTH_DISABLE_CREDENTIALS=true"]
        variables += [f"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE={url}/storage/v1/"]
        started = time.monotonic()
        run(["env", *variables, gcloud, "storage", "rsync", saved, f"gs://{folder}"])
        seconds = time.monotonic() - started
        if origin.object(f"{folder}/weights").read(0, len(weights)) != weights:
            raise Failure(f"gcloud stored wrong bytes through {url}")
        return {THROUGHPUT: len(weights) / seconds / 1e6}

    return rig.interleave({"gcscache": partial(copy, daemon.url), "direct": partial(copy, origin.url)}, rounds=1)
