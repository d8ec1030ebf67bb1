"""Faults and disconnects, on and on, leave nothing behind. GCSCACHE_SOAK_SECONDS sets the length of the slow form."""

import contextlib
import os
import random
import socket
import time

import pytest

from tests.origin import LoseReply, Status
from tests.support import APIS, KIB, MIB, wait_until
from tests.support.faults import descriptors, fail_one_reply_in_five, sockets_besides_the_pool, wait_until_idle

CLIENTS = 4
WORKERS = 2
POOLED_CONNECTIONS = 128  # of each worker
MEMORY = 32 * MIB
CONFIG = "[rule logs]\nprefix = gs://data/logs/\ncache = no\n"


class Job:
    """One client's random steps, each of which checks what it gets."""

    def __init__(self, gcs, cache, dataset, number):
        self.gcs, self.cache = gcs, cache
        self.small, self.large, self.uncached = dataset
        self.own_path = f"data/own/{number}"
        self.chance = random.Random(number)
        self.steps = [self.read_small] * 6 + [self.read_range] * 3
        self.steps += [self.leave_download, self.leave_request, self.leave_upload, self.write, self.ask, self.overwrite]

    def step(self):
        self.chance.choice(self.steps)()

    def read_small(self):
        self.cache.verify(self.chance.choice(self.small), api=self.chance.choice(APIS))

    def read_range(self):
        version = self.chance.choice(self.large)
        start = self.chance.randrange(version.size)
        self.cache.verify(version, (start, start + self.chance.choice((KIB, 200 * KIB, 3 * MIB))))

    def leave_download(self):
        version = self.chance.choice(self.large)
        with self.cache.download(version.path) as download:
            download.expect(version, 0, self.chance.randrange(MIB))
        # The daemon cuts a forwarded download that breaks, perhaps before its headers are read.
        with contextlib.suppress(ConnectionError), self.cache.download(self.uncached.path) as download:
            assert download.status == 200

    def send_and_leave(self, line, rest):
        with socket.create_connection(self.cache.address) as client:
            client.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n".encode() + rest)

    def leave_request(self):
        self.send_and_leave(f"GET /{self.chance.choice(self.small).path}", self.chance.choice((b"", b"\r\n")))

    def leave_upload(self):
        self.send_and_leave("PUT /data/never", b"Content-Length: 999999\r\n\r\n" + bytes(50 * KIB))

    def write(self):
        data = self.chance.randbytes(self.chance.choice((10, 400 * KIB)))
        status = self.cache.put(self.own_path, data, api="json").status
        assert status in (200, 503)
        assert status == 503 or self.cache.get(self.own_path).body == data

    def ask(self):
        version = self.chance.choice(self.small)
        assert self.cache.stat(version.path).json()["generation"] == str(version.generation)
        assert len(self.cache.list("data", prefix="large/").json()["items"]) == len(self.large)
        assert self.cache.get(f"data/absent/{self.chance.random()}").status == 404

    def overwrite(self):
        version = self.gcs.put_synthetic(f"{self.own_path}.elsewhere", 100 * KIB)
        self.cache.expire()
        self.cache.verify(version)


class Soak:
    def __init__(self, make_origin, make_cache, background):
        self.gcs = gcs = make_origin(keep_log=False)
        self.cache = make_cache(
            gcs,
            memory=MEMORY,
            cache_size="32M",
            workers=WORKERS,
            stall_timeout="300ms",
            hedge=True,
            dataset_prefetch=None,
            config=CONFIG,
        )
        self.background = background
        self.idle_sockets = sockets_besides_the_pool(self.cache, gcs)
        dataset = (
            gcs.put_dataset("data/small/{:04}", 500, 30 * KIB),
            gcs.put_dataset("data/large/{:02}", 8, 12 * MIB),
            gcs.put_synthetic("data/logs/long", 4 * MIB),
        )
        self.jobs = [Job(gcs, self.cache, dataset, number) for number in range(CLIENTS)]
        fail_one_reply_in_five(gcs)
        for fault in (LoseReply(), Status(503)):
            gcs.inject_randomly(fault, 0.1, "POST")

    def run(self, pace):
        """Each client takes a step for each item of `pace()`. Returns the memory and the files held when idle again."""

        def work(job):
            for _ in pace():
                job.step()

        for client in [self.background(work, job) for job in self.jobs]:
            client.result()

        wait_until_idle(self.cache)
        wait_until(lambda: sockets_besides_the_pool(self.cache, self.gcs) <= self.idle_sockets, "sockets are closed")
        names = descriptors(self.cache)
        files = [name for name in names if not name.startswith("socket:")]
        assert len(names) - len(files) <= self.idle_sockets + WORKERS * POOLED_CONNECTIONS
        assert self.gcs.paths("data/never") == []
        return self.cache.memory_usage(), len(files)


@pytest.fixture
def soak(make_origin, make_cache, background):
    return Soak(make_origin, make_cache, background)


def check_return_to_idle(soak, pace):
    # The first round fills the caches, whose memory and files are part of being idle.
    memory_before, files_before = soak.run(lambda: range(100))
    memory_after, files_after = soak.run(pace)

    requests = soak.cache.metric("requests_total")
    print(f"{requests} requests, memory {memory_before} -> {memory_after}, files {files_before} -> {files_after}")
    assert memory_after <= memory_before + 8 * MIB
    assert files_after <= files_before + 4


@pytest.mark.concurrent
def test_every_kind_of_trouble_at_once_gives_right_bytes_and_leaves_nothing_open(soak):
    soak.run(lambda: range(60))

    assert soak.cache.metric("upstream_retries_total") > 0


@pytest.mark.unsanitized
def test_short_soak_returns_to_idle(soak):
    check_return_to_idle(soak, lambda: range(150))


@pytest.mark.soak
@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.timeout(0)
def test_long_soak_returns_to_idle(soak):
    end = time.monotonic() + float(os.environ.get("GCSCACHE_SOAK_SECONDS", "1800"))

    def leisurely():
        while time.monotonic() < end:
            time.sleep(0.05)
            yield

    check_return_to_idle(soak, leisurely)
