"""Within an object: sequential readers get parallel fetches, and others cost little more than they read."""

import random

import pytest

from tests.support import GIB, KIB, MIB, first_byte, wait_until, was_fetched


@pytest.fixture
def cache(make_cache):
    return make_cache(memory="512M")


def scan(client, version, start, end, step=256 * KIB):
    for offset in range(start, end, step):
        client.verify(version, (offset, offset + step))


@pytest.mark.concurrent
@pytest.mark.parametrize("style", ["one request", "ranges"])
def test_one_reader_has_several_fetches_under_way(gcs, cache, background, style):
    version = gcs.put_synthetic("data/shard", 160 * MIB)

    with gcs.hold_next_response("GET", times=None, where=lambda request: first_byte(request) >= 64 * MIB) as gate:
        if style == "ranges":
            reader = background(scan, cache, version, 0, version.size, MIB)
        else:
            reader = background(cache.verify, version)
        gate.wait_until_reached(4)

    reader.result()
    assert gcs.data_bytes_sent() == version.size
    assert len(gcs.requests()) <= 100  # runs of blocks, not single ones
    assert gcs.listener.connections_accepted < len(gcs.requests())


def test_next_range_of_a_scan_is_already_there(gcs, cache):
    version = gcs.put_synthetic("data/shard", GIB)
    with cache.session() as client:
        scan(client, version, 100 * MIB, 108 * MIB)
    cache.wait_for_upstream()

    assert was_fetched(gcs, version, 110 * MIB)
    cache.verify(version, (108 * MIB, 111 * MIB))
    assert len(gcs.requests(covering=110 * MIB)) == 1
    assert cache.metric("read_ahead_bytes_total") > 0


def test_interleaved_scans_of_one_object_are_each_read_ahead(gcs, cache):
    version = gcs.put_synthetic("data/shard", 4 * GIB)
    origins = [quarter * GIB for quarter in range(4)]
    with cache.session() as client:
        for offset in range(0, 6 * MIB, 256 * KIB):
            for origin in origins:
                scan(client, version, origin + offset, origin + offset + 256 * KIB)
    cache.wait_for_upstream()

    assert [was_fetched(gcs, version, origin + 8 * MIB) for origin in origins] == [True] * 4


def test_scan_that_arrives_slightly_out_of_order_is_read_ahead(gcs, cache):
    version = gcs.put_synthetic("data/shard", GIB)
    for block in (1, 0, 3, 2, 4, 7, 5, 6, 9, 8, 11, 10):
        cache.verify(version, (block * MIB, (block + 1) * MIB))
    cache.wait_for_upstream()

    assert was_fetched(gcs, version, 14 * MIB)


@pytest.mark.concurrent
def test_threads_that_each_take_the_next_chunk_are_read_ahead_together(gcs, cache, background):
    version = gcs.put_synthetic("data/model", GIB)
    cache.verify(version, (0, 8 * MIB))

    with gcs.hold_next_response("GET", times=None) as gate:
        readers = []
        for start in range(8 * MIB, 64 * MIB, 8 * MIB):
            readers.append(background(cache.verify, version, (start, start + 8 * MIB)))
            wait_until(lambda start=start: gcs.requests(covering=start))
        gate.wait_until_reached(7)
    for reader in readers:
        reader.result()
    cache.wait_for_upstream()

    assert was_fetched(gcs, version, 66 * MIB)
    assert gcs.data_bytes_sent() <= 2 * 64 * MIB


def test_scattered_small_reads_fetch_little_but_their_first_block(gcs, cache):
    version = gcs.put_synthetic("data/table", 10 * GIB)
    pages = random.Random(1).sample(range(version.size // (4 * KIB)), 100)

    with cache.session() as client:
        for page in pages:
            client.verify(version, (page * 4 * KIB, (page + 1) * 4 * KIB))

    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= MIB + 100 * 4 * KIB


@pytest.mark.concurrent
@pytest.mark.parametrize("consumed", [0, MIB, 20 * MIB, 100 * MIB])
def test_abandoned_download_wastes_little(gcs, make_cache, consumed):
    cache = make_cache(memory="2G")  # so that memory is not what holds it back
    version = gcs.put_synthetic("data/shard", 100 * GIB)

    with cache.download(version.path) as download:
        download.expect(version, 0, consumed)
        cache.wait_for_upstream()  # a client that lingers lets read-ahead go as far as it will
    wait_until(lambda: cache.metric("requests_active") <= 1, "only the request for the metrics is left")
    cache.wait_for_upstream()

    assert gcs.data_bytes_sent() - consumed <= max(64 * MIB, 2 * consumed)


@pytest.mark.parametrize("consumed", [36 * MIB, 130 * MIB])
def test_abandoned_download_wastes_little_even_if_its_socket_was_full(gcs, make_cache, consumed):
    cache = make_cache(memory="2G")
    version = gcs.put_synthetic("data/shard", 100 * GIB)
    in_largest_buffer = 30 * MIB  # The daemon cannot tell these from bytes that were read.

    with cache.session(receive_buffer=64 * KIB) as client, client.download(version.path) as download:
        download.expect(version, 0, consumed)
        cache.wait_for_upstream()
    wait_until(lambda: cache.metric("requests_active") <= 1, "only the request for the metrics is left")
    cache.wait_for_upstream()

    read = consumed - in_largest_buffer
    assert gcs.data_bytes_sent() - read <= max(64 * MIB, 2 * read)


@pytest.mark.concurrent
def test_stalled_read_ahead_does_not_hold_up_other_reads(gcs, make_cache, background):
    cache = make_cache(memory="32M")
    shard, sample = gcs.put_synthetic("data/shard", 64 * MIB), gcs.put_synthetic("data/sample", 3 * MIB)

    with gcs.hold_next_response("GET", shard.path, times=None, where=lambda r: first_byte(r) >= 32 * MIB) as gate:
        stream = background(cache.verify, shard)
        gate.wait_until_reached()
        cache.verify(sample)

    stream.result()


def test_without_read_ahead_only_what_is_asked_for_is_fetched(gcs, make_cache):
    cache = make_cache(memory="512M", config="[rule metered]\nprefix = gs://data/\nread-ahead = no\n")
    shards = gcs.put_dataset("data/train-{:05}-of-00009", 9, 6 * MIB)
    table = gcs.put_synthetic("data/table", GIB)

    for shard in shards[:4]:
        cache.verify(shard)
    scan(cache, table, 0, 8 * MIB, MIB)
    cache.wait_for_upstream()

    assert gcs.data_bytes_sent() == 4 * 6 * MIB + 8 * MIB
