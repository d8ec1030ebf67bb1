"""A group under random kills, restarts, pauses, partitions and overwrites gives no wrong byte, and none staler than
docs/consistency.md allows. GCSCACHE_SOAK_SECONDS sets the length of the slow form."""

import collections
import contextlib
import http.client
import itertools
import math
import os
import random
import signal
import threading
import time

import pytest

from tests.support import APIS, KIB, MIB, wait_until
from tests.support.network import ROUTER, Network
from tests.support.own_network import ran_in_own_network

NODES = 4
TTL = 2
BROKEN_CONNECTION = (ConnectionError, http.client.IncompleteRead)


class History:
    """Every version that the origin has had, whoever wrote it, and when it was replaced."""

    def __init__(self, gcs):
        self.versions = {}
        self.latest = {}
        self.replaced_at = collections.defaultdict(lambda: math.inf)
        bucket = gcs.store.bucket("data")
        link = bucket.link

        def record_and_link(version):
            if earlier := self.latest.get(version.path):
                self.replaced_at[earlier.generation] = time.monotonic()
            self.versions[version.generation] = self.latest[version.path] = version
            return link(version)

        bucket.link = record_and_link


class Job:
    """The client on one node. It knows what that node has promised it, and checks each reply against that."""

    def __init__(self, soak, daemon, seed):
        self.soak, self.daemon = soak, daemon
        self.chance = random.Random(seed)
        self.seen = collections.defaultdict(int)  # By path, the newest generation.
        self.checked_since = time.monotonic()  # All that was written before this must be seen.
        self.outages = 0  # Odd while the daemon is away.
        self.steps = [self.read_small] * 60 + [self.read_range] * 20 + [self.stat] * 5
        self.steps += [self.overwrite] * 10 + [self.write] * 3 + [self.read_large, self.expire]

    def step(self):
        outages = self.outages
        try:
            self.chance.choice(self.steps)()
        except BROKEN_CONNECTION:
            if outages % 2 == 0 and outages == self.outages:
                raise

    @contextlib.contextmanager
    def outage(self):
        self.outages += 1
        yield
        starting = time.monotonic()
        self.daemon.start()
        self.checked_since = starting
        self.outages += 1

    def promise(self, path):
        """Returns a check of the generation that a request which starts now gets."""
        started, seen = time.monotonic(), self.seen[path]
        current_since = max(started - TTL, self.checked_since)

        def check(generation):
            version, replaced_at = self.soak.history.versions[generation], self.soak.history.replaced_at[generation]
            assert version.path == path
            assert generation >= seen, f"{path} went back to an older version"
            assert replaced_at >= current_since, f"{path} had been replaced {started - replaced_at:.3f} s before"
            self.seen[path] = generation
            self.soak.counts["stale, as allowed" if replaced_at < started else "current"] += 1
            return version

        return check

    def read(self, path, span=None):
        check = self.promise(path)
        with self.daemon.download(path, span, api=self.chance.choice(APIS)) as download:
            assert download.status in (200, 206), download.read()
            version = check(int(download.headers["x-goog-generation"]))
            try:
                download.expect(version, *(span or ()))
            except BROKEN_CONNECTION:
                # A response never mixes versions, so it is cut if the rest of its own is gone.
                if self.soak.history.latest[path] is version:
                    raise

    def read_small(self):
        self.read(self.chance.choice(self.soak.small))

    def read_large(self):
        self.read(self.chance.choice(self.soak.large))

    def read_range(self):
        path, size = self.chance.choice(self.soak.large), self.chance.choice((KIB, 200 * KIB, 2 * MIB))
        across_stripes = 16 * MIB - size // 2
        start = self.chance.choice((across_stripes, self.chance.randrange(self.soak.history.latest[path].size - size)))
        self.read(path, (start, start + size))

    def stat(self):
        path = self.chance.choice(self.soak.small + self.soak.large)
        check = self.promise(path)
        resource = self.daemon.stat(path).json()
        assert int(resource["size"]) == check(int(resource["generation"])).size

    def overwrite(self):
        """From outside the group."""
        path = self.chance.choice(self.soak.small + self.soak.large)
        self.soak.gcs.put_synthetic(path, self.soak.history.latest[path].size)

    def write(self):
        path = self.chance.choice(self.soak.small)
        reply = self.daemon.put(path, self.chance.randbytes(self.chance.randrange(1, 60 * KIB)), api="json")
        self.seen[path] = int(reply.json()["generation"])
        self.read(path)

    def expire(self):
        asking = time.monotonic()
        self.daemon.expire()
        self.checked_since = asking


class Soak:
    def __init__(self, network, gcs, make_cache, background, secret_file, seed):
        self.network, self.gcs, self.background = network, gcs, background
        self.chance = random.Random(seed)
        self.history = History(gcs)
        self.counts = collections.Counter()
        self.small = [version.path for version in gcs.put_dataset("data/small/{:03}", 100, 30 * KIB)]
        self.large = [version.path for version in gcs.put_dataset("data/large/{}", 4, 34 * MIB)]
        self.faults = [self.kill, self.restart, self.pause, self.partition]

        secret_file.write_text("known-to-the-whole-group\n")
        self.hosts = [network.add_host(f"node-{number}") for number in range(NODES)]
        settings = {
            "peers": [host.address for host in self.hosts],
            "peer_secret_file": secret_file,
            "allow_from": ROUTER,
            "metadata_ttl": f"{TTL}s",
            "cache_size": "32M",
            "stall_timeout": "3s",
            "hedge": None,
            "dataset_prefetch": None,
        }
        self.jobs = []
        for host in self.hosts:
            daemon = make_cache(gcs, wrapper=host.enter, listen=f"{host.address}:7427", **settings)
            network.callback(daemon.close)
            self.jobs.append(Job(self, daemon, self.chance.random()))

    @contextlib.contextmanager
    def kill(self):
        job = self.chance.choice(self.jobs)
        with job.outage():
            job.daemon.kill()
            yield

    @contextlib.contextmanager
    def restart(self):
        job = self.chance.choice(self.jobs)
        with job.outage():
            job.daemon.stop()
            yield

    @contextlib.contextmanager
    def pause(self):
        daemon = self.chance.choice(self.jobs).daemon
        daemon.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            daemon.send_signal(signal.SIGCONT)

    def partition(self):
        """Some pairs of members lose each other, while both still reach the rest, and the origin."""
        directions = list(itertools.permutations(self.hosts, 2))
        return self.network.dropping(self.chance.sample(directions, self.chance.randint(2, len(directions))))

    @contextlib.contextmanager
    def partition_and_more(self):
        with self.partition(), self.chance.choice((self.kill, self.restart, self.pause))():
            yield

    def run(self, faults, most_steps, pause):
        """Each fault, and the calm before it, lasts for some of the jobs' steps, between which they pause."""
        finished = threading.Event()

        def work(job):
            while not finished.wait(pause):
                job.step()
                self.counts["steps"] += 1

        def wait_while_jobs_work(condition, what):
            wait_until(lambda: any(client.done() for client in clients) or condition(), what, timeout=90)
            for client in clients:
                if client.done():
                    client.result()

        def let_jobs_work():
            steps = self.counts["steps"] + self.chance.randint(40, most_steps)
            wait_while_jobs_work(lambda: self.counts["steps"] >= steps, "the jobs get on")

        clients = [self.background(work, job) for job in self.jobs]
        try:
            for number, fault in enumerate(faults):
                if number % 2 == 0:  # The other faults strike a group that is still recovering.
                    wait_while_jobs_work(self.is_whole, "the group is whole")
                let_jobs_work()
                self.counts["bytes from peers"] = max(self.counts["bytes from peers"], self.bytes_from_peers())
                with fault():
                    let_jobs_work()
                self.counts[fault.__name__] += 1
            wait_while_jobs_work(self.is_whole, "the group is whole")
        finally:
            finished.set()
        for client in clients:
            client.result()
        print(dict(self.counts))
        assert self.counts["bytes from peers"] > 0

    def is_whole(self):
        return all(job.daemon.metric("peer_members_up") == NODES for job in self.jobs)

    def bytes_from_peers(self):
        return sum(job.daemon.metric("served_peer_bytes_total") for job in self.jobs)


@pytest.fixture
def start_soak(make_origin, make_cache, background, tmp_path):
    @contextlib.contextmanager
    def start(seed):
        with Network() as network:
            gcs = make_origin(host=ROUTER, keep_log=False)
            yield Soak(network, gcs, make_cache, background, tmp_path / "secret", seed)

    return start


@pytest.mark.concurrent
def test_each_kind_of_fault_gives_right_and_fresh_bytes(request, start_soak):
    if ran_in_own_network(request):
        return

    with start_soak(seed=0) as soak:
        soak.run(soak.faults, most_steps=100, pause=0.04)


@pytest.mark.soak
@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.timeout(0)
def test_long_soak_gives_right_and_fresh_bytes(request, start_soak):
    if ran_in_own_network(request):
        return
    end = time.monotonic() + float(os.environ.get("GCSCACHE_SOAK_SECONDS", "1800"))
    seed = random.randrange(1 << 32)
    print(f"seed {seed}")

    with start_soak(seed) as soak:
        kinds = [*soak.faults, soak.partition_and_more]
        faults = (soak.chance.choice(kinds) for _ in iter(lambda: time.monotonic() < end, False))
        soak.run(faults, most_steps=400, pause=0.05)
