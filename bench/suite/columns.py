"""One column of Parquet files, read by real libraries. The origin is that of the tests, which can hold real files."""

import json
import shutil
import sys
from functools import partial

from bench.suite import fresh
from bench.suite.misses import GCS_PACE
from bench.suite.processes import REPOSITORY, Daemon, Failure, installed, run
from bench.suite.results import FETCHED, REQUESTS, SECONDS, Figures, Series
from bench.suite.rig import Rig
from tests.origin import Origin

_CLIENT = REPOSITORY / "bench/parquet_client.py"


def column_reads(rig: Rig, library: str, files: int) -> Series:
    python = installed("duckdb/bin/python") if library == "duckdb" else sys.executable
    origin = rig.closing.enter_context(Origin())
    origin.latency, origin.bandwidth = GCS_PACE["delay_ms"] / 1000, GCS_PACE["bytes_per_second"]
    parts = [rig.directory / f"part-{number}.parquet" for number in range(files)]
    expected = int(run([sys.executable, _CLIENT, "write", *parts]))
    paths = [origin.put(f"bench/table/{part.name}", part.read_bytes()).path for part in parts]

    def sum_column(url: str) -> Figures:
        origin.log.clear()
        answer = json.loads(run([python, _CLIENT, library, url, *paths]))
        if answer["sum"] != expected:
            raise Failure(f"{library} read wrong values from {url}")
        fresh.wait_until_quiet(origin.log.totals)
        return {FETCHED: origin.data_bytes_sent() / 1e6, REQUESTS: len(origin.requests()), SECONDS: answer["seconds"]}

    def through_daemon() -> Figures:
        directory = rig.directory / "gcscache"
        daemon = rig.adopt(Daemon(rig.binary, directory, upstream=origin.url, credentials="none"))
        figures = sum_column(daemon.url)
        daemon.stop()
        shutil.rmtree(directory)
        return figures

    return rig.interleave({"gcscache": through_daemon, "direct": partial(sum_column, origin.url)}, rounds=1)
