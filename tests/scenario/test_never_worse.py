"""No read fails through the daemon that succeeds directly, whatever the patterns, the link and the request limit.

A seed makes a job that fits within the origin's limits, and whose readers never retry. What the daemon fetches beyond
the job's own requests must therefore not cost it a read."""

import http.client
import random
import time
from dataclasses import dataclass

import pytest

from tests.origin.http.limits import RequestLimit
from tests.origin.store import Version
from tests.support import APIS, GIB, KIB, MIB
from tests.support.warming import warm

pytestmark = pytest.mark.concurrent

# Seeds go through all pairs, because the lengths have no common factor. 0 is no limit.
REQUEST_LIMITS = (10, 20, 200, 50, 0)
LINK_RATES = (0, 30e6, 10e6, 60e6)
READERS = 12
JOB_SECONDS = 2  # of the origin's requests and bytes that a job uses


@dataclass(frozen=True)
class Read:
    version: Version
    start: int
    end: int
    api: str
    abandons: bool = False  # It asks for the rest of the object, and hangs up at `end`.
    pace: float = 0  # bytes per second; 0 is no limit

    def __repr__(self):
        return f"{self.version.path}[{self.start}:{self.end}] by {self.api}"


class Patterns:
    """Each public method makes the reads of one reader, within so many requests and bytes."""

    def __init__(self, gcs, randomness, requests, size):
        self._gcs, self._random, self._requests, self._size = gcs, randomness, requests, size
        self._small_files = gcs.put_dataset("data/small/{:04}.jpg", 1000, 20_000)

    def whole_objects(self, name):
        count = self._random.randint(1, min(3, self._requests))
        shards = self._gcs.put_dataset(f"data/{name}/shard-{{:03}}", 8, self._size // count)
        return [self._read(shard, 0, shard.size) for shard in shards[:count]]

    def abandoned_downloads(self, name):
        version = self._large(name)
        starts = [self._random.randrange(GIB // 2) for _ in range(min(4, self._requests))]
        return [self._read(version, start, self._random.choice((100, 300 * KIB)), abandons=True) for start in starts]

    def scattered_ranges(self, name):
        version = self._large(name)
        return [self._read(version, self._random.randrange(GIB - MIB), 8 * KIB) for _ in range(self._requests)]

    def strides(self, name):
        """Three adjacent ranges, then a gap."""
        version, size = self._large(name), min(MIB, self._size // self._requests)
        stride = self._random.choice((4, 16)) * MIB
        return [self._read(version, n // 3 * stride + n % 3 * size, size) for n in range(self._requests)]

    def shuffled_small_files(self, _name):
        return [self._read(file, 0, file.size) for file in self._random.sample(self._small_files, self._requests)]

    def paced_reader(self, name):
        return [self._read(self._large(name), 0, self._size, abandons=True, pace=self._size / JOB_SECONDS)]

    def _large(self, name):
        return self._gcs.put_synthetic(f"data/{name}/large", GIB)

    def _read(self, version, start, size, **manner):
        return Read(version, start, start + size, self._random.choice(APIS), **manner)


def plan_job(gcs, randomness, request_limit, link_rate):
    """Returns the reads of each reader. Every pattern has at least one reader."""
    requests = max(1, (request_limit or 200) * JOB_SECONDS // READERS)
    patterns = Patterns(gcs, randomness, requests, size=int((link_rate or 100e6) * JOB_SECONDS / READERS))
    kinds = [getattr(patterns, name) for name in vars(Patterns) if not name.startswith("_")]
    kinds += randomness.choices(kinds, k=READERS - len(kinds))
    return [kind(f"{kind.__name__}-{reader}") for reader, kind in enumerate(kinds)]


def attempt(client, read):
    """Returns why the read failed, or None. Wrong bytes fail the test at once."""
    is_whole = (read.start, read.end) == (0, read.version.size)
    span = f"bytes={read.start}-" if read.abandons else None if is_whole else (read.start, read.end)
    try:
        with client.download(read.version.path, span, api=read.api) as download:
            if download.status not in (200, 206):
                return f"status {download.status}"
            for start in range(read.start, read.end, 256 * KIB):
                end = min(start + 256 * KIB, read.end)
                download.expect(read.version, start, end)
                if read.pace:
                    time.sleep((end - start) / read.pace)
    except (OSError, http.client.HTTPException) as error:
        return type(error).__name__
    return None


def run_job(client, job, request_limit, background):
    """Returns the failures by reader and position. Together, the readers use three quarters of the request limit."""
    own_limit = RequestLimit(0.75 * request_limit) if request_limit else None

    def run_reader(reads):
        for read in reads:
            while own_limit and not own_limit.admit(time.monotonic()):
                time.sleep(0.01)
            yield attempt(client, read)

    readers = [background(list, run_reader(reads)) for reads in job]
    return {
        (reader, position): f"{job[reader][position]}: {failure}"
        for reader, outcomes in enumerate(readers)
        for position, failure in enumerate(outcomes.result())
        if failure
    }


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 40))])
def test_no_read_fails_through_the_daemon_that_succeeds_directly(gcs, direct, make_cache, background, seed):
    randomness = random.Random(seed)
    request_limit, link_rate = REQUEST_LIMITS[seed % len(REQUEST_LIMITS)], LINK_RATES[seed % len(LINK_RATES)]
    job = plan_job(gcs, randomness, request_limit, link_rate)
    gcs.put_dataset("data/warmed/{:03}", *randomness.choice([(8, 12 * MIB), (500, 100 * KIB)]))
    cache = make_cache(
        memory=randomness.choice(("64M", "256M")),
        cache_size="512M",
        hedge=None,
        stall_timeout=None,
        dataset_prefetch=None,
    )
    gcs.latency, gcs.bandwidth, gcs.total_bandwidth = 0.03, 50e6, link_rate
    gcs.request_limit, gcs.retry_after = request_limit, randomness.choice((None, None, 1))

    if seed % 3 != 2:
        warm(cache, "--detach", "gs://data/warmed/")
    failures = run_job(cache, job, request_limit, background)
    cache.stop()

    if failures:
        gcs.request_limit, gcs.total_bandwidth = request_limit, link_rate  # Forgets what the daemon took of them.
        for place in run_job(direct, job, request_limit, background):
            failures.pop(place, None)
    assert not failures, f"at {request_limit} requests/s and {link_rate:.0f} B/s:\n" + "\n".join(failures.values())
