"""`gcscache warm` against the usual way to stage a dataset: a pool of Python threads."""

import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.suite.loaders import Bucket, Sample
from bench.suite.misses import GCS_PACE, unused_words
from bench.suite.processes import GIB, Failure, run
from bench.suite.results import THROUGHPUT, Figures, Series
from bench.suite.rig import Cores, Rig

_THREADS = 32


def _copy_with_threads(bucket: Bucket, prefix: str, target: Path) -> int:
    # A shared client keeps only ten connections.
    own = threading.local()

    def copy(name: str) -> int:
        if not hasattr(own, "read"):
            own.read = bucket.open()
        return (target / name.removeprefix(prefix)).write_bytes(own.read(Sample(name)))

    with ThreadPoolExecutor(_THREADS) as threads:
        return sum(threads.map(copy, (blob.name for blob in bucket.connect().list_blobs(prefix=prefix))))


def warm_against_threads(rig: Rig, count: int, size: int) -> Series:
    rig.cores = Cores((), (), ())
    rig.start_origin(True, **GCS_PACE)
    os.environ["REQUESTS_CA_BUNDLE"] = str(rig.origin.ca_file)
    rig.closing.callback(os.environ.pop, "REQUESTS_CA_BUNDLE")
    count = rig.scaled(count)
    daemon = rig.start_daemon(memory=GIB, cache_size=((rig.rounds or 1) + 1) * count * size + GIB, workers=None)

    def unread_prefix() -> str:
        return f"{size}/{next(unused_words)}-of-{count}/"

    def figures(seconds: float, cpu_seconds: float) -> Figures:
        total = count * size
        return {
            THROUGHPUT: total / seconds / 1e6,
            "objects/s": count / seconds,
            "CPU s per GB": cpu_seconds / total * 1e9,
        }

    def warm() -> Figures:
        prefix = unread_prefix()
        started, cpu = time.monotonic(), daemon.cpu_seconds()
        run([rig.binary, "warm", "--daemon", daemon.url, f"gs://bench/{prefix}"])
        measured = figures(time.monotonic() - started, daemon.cpu_seconds() - cpu)

        objects = {"names": f"{prefix}######", "objects": count, "object_size": size}
        if fetched := rig.load(daemon, None, **objects, readers=8, check_every_byte=True).origin_bytes:
            raise Failure(f"{fetched} bytes were not in the cache after warm")
        return measured

    def copy() -> Figures:
        target = rig.directory / "copy"
        target.mkdir()
        started, cpu = time.monotonic(), time.process_time()
        copied = _copy_with_threads(Bucket("bench", rig.origin.url, is_tuned=True), unread_prefix(), target)
        measured = figures(time.monotonic() - started, time.process_time() - cpu)

        shutil.rmtree(target)
        if copied != count * size:
            raise Failure(f"the threads copied {copied} bytes of {count * size}")
        return measured

    return rig.interleave({"gcscache": warm, f"{_THREADS} Python threads": copy}, rounds=1)
