"""Clients that want the same cold bytes share one fetch, whichever worker they reach."""

import json
import random
import subprocess
import sys
import zlib

import pytest

from tests.origin import Stall
from tests.support import APIS, KIB, MIB, put_unnumbered

pytestmark = pytest.mark.concurrent


@pytest.fixture
def cache(make_cache):
    return make_cache(workers=4, memory="256M")


@pytest.mark.parametrize("size", [10 * KIB, 5 * MIB])
def test_reads_join_a_lookup_under_way(gcs, cache, background, size):
    version = gcs.put_synthetic("data/sample", size)

    with gcs.hold_next_response("GET", version.path):
        reads = [background(cache.verify, version, api=api) for api in APIS * 4]
        cache.wait_for_metric("reads_coalesced_total", 11)
        assert len(gcs.requests()) <= 1

    for read in reads:
        read.result()
    assert gcs.data_bytes_sent() == size


def test_reads_join_a_block_that_is_half_fetched(gcs, cache, background):
    version = gcs.put_synthetic("data/shard", 100 * MIB)
    cache.head(version.path)

    with gcs.hold_next_response("GET", version.path, after_bytes=300 * KIB) as gate:
        reads = [background(cache.verify, version, (50 * MIB, 51 * MIB))]
        gate.wait_until_reached()
        starts = [50 * MIB + step * 100 * KIB for step in (9, 4, 7, 5)]
        reads += [background(cache.verify, version, (start, start + KIB)) for start in starts]
        cache.wait_for_metric("reads_coalesced_total", 4)

    for read in reads:
        read.result()
    assert len(gcs.requests("GET", covering=50 * MIB + 900 * KIB)) == 1


@pytest.mark.parametrize("exists", [True, False])
def test_stats_share_one_request(gcs, cache, background, exists):
    if exists:
        gcs.put_synthetic("data/shard", 100 * MIB)

    with gcs.hold_next_response(operation="stat"):
        stats = [background(cache.stat, "data/shard") for _ in range(8)]
        cache.wait_for_metric("reads_coalesced_total", 7)

    assert {stat.result().status for stat in stats} == {200 if exists else 404}
    assert len(gcs.requests()) <= 2  # those who came after the first was sent may need an answer of their own


def test_fetch_outlives_the_client_that_caused_it(gcs, make_cache, background):
    cache = make_cache(stall_timeout="1s")
    version = gcs.put_synthetic("data/shard", 4 * MIB)
    gcs.inject(Stall(after_bytes=300 * KIB), "GET", covering=0)

    with cache.download(version.path) as first:
        first.expect(version, 0, KIB)
        others = [background(cache.verify, version) for _ in range(7)]

    for read in others:
        read.result()
    assert gcs.data_bytes_sent() <= version.size + MIB


# Half of the processes keep the order, so that they collide, and the rest shuffle.
LOADER = r"""
import json, random, socket, sys, zlib
port, seed, objects = json.loads(sys.argv[1])
if seed % 2:
    random.Random(seed).shuffle(objects)
for path, checksum in objects:
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        connection.sendall(f"GET /{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
        body = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert zlib.crc32(body) == checksum, path
"""


def test_sixteen_processes_fetch_once_and_not_at_all_after_a_restart(gcs, make_cache):
    cache = make_cache(workers=4, memory="512M")
    gcs.latency = 0.005
    versions = gcs.put_dataset("data/shard-{:03}", 3, 6 * MIB) + gcs.put_dataset("data/image-{:03}", 40, 100 * KIB)
    objects = [(version.path, zlib.crc32(version.read())) for version in versions]

    def run_epoch():
        orders = [json.dumps([cache.address[1], seed, objects]) for seed in range(16)]
        loaders = [subprocess.Popen([sys.executable, "-S", "-c", LOADER, order]) for order in orders]
        assert [loader.wait() for loader in loaders] == [0] * 16
        cache.wait_for_disk()

    run_epoch()
    assert gcs.data_bytes_sent() <= 1.05 * sum(version.size for version in versions)
    assert cache.metric("disk_skipped_bytes_total") == 0

    cache.restart()
    gcs.log.clear()
    run_epoch()
    assert gcs.data_bytes_sent() == 0


def test_shuffled_ranges_of_eight_clients_fetch_each_block_once(gcs, cache, background):
    [version] = put_unnumbered(gcs, 1, 32 * MIB)

    def read_shuffled(seed):
        starts = list(range(0, version.size, 128 * KIB))
        random.Random(seed).shuffle(starts)
        with cache.session() as client:
            for start in starts:
                client.verify(version, (start, start + 128 * KIB))

    for reader in [background(read_shuffled, seed) for seed in range(8)]:
        reader.result()

    # Up to two ranges of a block are fetched alone before all of it is.
    assert gcs.data_bytes_sent() <= 1.25 * version.size
