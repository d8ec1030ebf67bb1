"""Object reads, ranges, HEAD and stat, on both APIs and from one cache."""

import itertools
import json
import time
from email.utils import parsedate_to_datetime

import pytest

from tests.support import APIS, HIT, KIB, MIB, MISS, put_unnumbered

# Around each size at which the daemon stores or sends differently.
SIZES = [0, 1, 4 * KIB, 16 * KIB + 1, 32 * KIB - 1, 32 * KIB, MIB - 1, MIB, MIB + 1, 3 * MIB, 9 * MIB + 12345]


@pytest.mark.parametrize("api", APIS)
def test_second_read_is_a_hit_at_every_size(gcs, make_cache, api):
    cache = make_cache(memory="128M")
    versions = [put_unnumbered(gcs, 1, size, f"data/{size}/")[0] for size in SIZES]

    assert [cache.verify(version, api=api) for version in versions] == [MISS] * len(SIZES)
    assert gcs.data_bytes_sent() == sum(SIZES)

    gcs.log.clear()
    assert [cache.verify(version, api=api) for version in versions] == [HIT] * len(SIZES)
    assert gcs.requests() == []


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("size", [1, 100 * KIB, MIB])
def test_small_object_costs_one_request(gcs, cache, api, size):
    cache.verify(gcs.put_synthetic("data/sample", size), api=api)

    cache.wait_for_upstream()
    assert [request.method for request in gcs.requests()] == ["GET"]


@pytest.mark.parametrize("first_api", APIS)
def test_all_apis_share_one_entry(gcs, cache, first_api):
    version = gcs.put_synthetic("data/dir/sample", 2 * MIB + 5)
    cache.verify(version, api=first_api)
    gcs.log.clear()

    for api in APIS:
        assert cache.verify(version, api=api) == HIT
        assert cache.verify(version, (MIB - 3, MIB + 3), api=api) == HIT
        assert cache.verify(version, api=api, generation=version.generation) == HIT
    assert gcs.requests() == []


def spans_across_edges(size):
    edges = [0, 1, 16 * KIB - 1, 16 * KIB, MIB - 1, MIB, MIB + 1, 2 * MIB + 16 * KIB, size - 1, size]
    return list(itertools.combinations(edges, 2))


def test_cold_ranges_are_exact(gcs, cache):
    size = 3 * MIB + 777
    spans = spans_across_edges(size)

    for version, span, api in zip(put_unnumbered(gcs, len(spans), size), spans, itertools.cycle(APIS)):
        assert cache.verify(version, span, api=api) == MISS


def test_ranges_from_ram_and_from_disk_are_exact(gcs, cache):
    version = gcs.put_synthetic("data/shard", 3 * MIB + 777)
    cache.verify(version)
    cache.wait_for_disk()
    gcs.log.clear()

    for span in spans_across_edges(version.size):
        assert cache.verify(version, span) == HIT

    cache.restart()
    for span in sorted(spans_across_edges(version.size), key=lambda span: span[1] - span[0]):
        cache.verify(version, span)
    assert gcs.data_bytes_sent() == 0


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("size", [0, 10, 2 * MIB + 10])
def test_range_forms_answer_as_gcs_does_cold_and_warm(gcs, cache, direct, api, size):
    forms = ["0-", "0-0", "5-", "5-99999999", "-3", "-99999999", f"{size}-", f"{size + 5 * MIB}-", "abc"]

    def essence(reply):
        return reply.status, reply.headers.get("content-range"), reply.body if reply.status < 300 else b""

    for version, form in zip(put_unnumbered(gcs, len(forms), size), forms, strict=True):
        expected = essence(direct.get(version.path, f"bytes={form}", api=api))
        for state in ("cold", "warm"):
            assert essence(cache.get(version.path, f"bytes={form}", api=api)) == expected, f"{form}, {state}"


def test_footer_of_a_large_object_is_fetched_without_the_rest(gcs, cache):
    version = gcs.put_synthetic("data/table.parquet", 1000 * MIB + 4321)

    reply = cache.get(version.path, "bytes=-65536")

    assert (reply.status, reply.body) == (206, version.read(version.size - 65536))
    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= 3 * MIB


def test_whole_read_fetches_only_the_blocks_that_are_missing(gcs, cache):
    version = gcs.put_synthetic("data/shard", 8 * MIB)
    for start in (5 * MIB, 2 * MIB):
        cache.verify(version, (start, start + MIB))

    cache.verify(version)

    assert gcs.data_bytes_sent() == version.size


@pytest.mark.parametrize("api", APIS)
def test_head_describes_an_object_without_fetching_it(gcs, cache, direct, api):
    version = gcs.put_synthetic("data/shard", 50 * MIB, contentType="application/x-tar")

    reply = cache.head(version.path, api=api)

    assert (reply.status, gcs.data_bytes_sent()) == (200, 0)
    expected = direct.head(version.path, api=api)
    for name in ("content-length", "content-type", "etag", "x-goog-generation", "x-goog-hash"):
        assert reply.headers[name] == expected.headers[name]


def test_stat_is_the_resource_that_gcs_has(gcs, cache, direct):
    version = gcs.put("data/labels", b"cat", metadata={"Split": "train"}, contentType="text/plain")
    expected = direct.stat(version.path).body.decode().replace(gcs.url, cache.url)

    cold = cache.stat(version.path)
    cache.verify(version)
    warm = cache.stat(version.path)

    assert cold.json() == warm.json() == json.loads(expected)


def test_stat_and_head_of_a_small_cached_object_need_no_request(gcs, cache):
    version = gcs.put("data/labels", b"cat")
    cache.stat(version.path)
    cache.verify(version)
    gcs.log.clear()

    assert cache.stat(version.path).cache_status == HIT
    assert [cache.head(version.path, api=api).cache_status for api in APIS] == [HIT] * 3
    assert gcs.requests() == []


def test_missing_object_and_bucket_are_not_found(cache):
    for path in ("data/missing", "no-such-bucket/x"):
        assert cache.stat(path).status == 404
        for api in APIS:
            assert (cache.get(path, api=api).status, cache.head(path, api=api).status) == (404, 404)


def test_same_name_in_two_buckets_is_two_objects(gcs, cache):
    versions = [gcs.put_synthetic(f"{bucket}/x", KIB, generation=7) for bucket in ("data", "other")]

    assert [cache.verify(version) for version in versions * 2] == [MISS, MISS, HIT, HIT]


def test_one_connection_serves_every_kind_of_request(gcs, cache):
    small, large = gcs.put("data/small", b"x"), gcs.put_synthetic("data/large", 9 * MIB)

    with cache.session() as client:
        for _ in range(2):
            client.verify(small)
            client.verify(large)
            assert client.head(large.path).status == 200
            assert client.get("data/missing").status == 404
            assert client.get(small.path, (5, 6)).status == 416
            assert client.stat(small.path).status == 200
            assert client.put("data/new", b"y").status == 200
            assert client.list("data").status == 200


@pytest.mark.concurrent
@pytest.mark.parametrize(("size", "span"), [(8 * MIB, None), (50 * MIB, (20 * MIB, 21 * MIB))])
def test_first_bytes_arrive_before_their_block_is_complete(gcs, cache, size, span):
    version = gcs.put_synthetic("data/shard", size)
    start, end = span or (0, size)

    with (
        gcs.hold_next_response("GET", version.path, covering=start, after_bytes=600 * KIB) as gate,
        cache.download(version.path, span) as download,
    ):
        download.expect(version, start, start + 256 * KIB)
        gate.wait_until_reached()
        gate.open()
        download.expect(version, start + 256 * KIB, end)


def test_every_kind_of_reply_has_one_current_date(gcs, cache):
    before = time.time()
    replies = [cache.put("data/a", b"a"), cache.get("data/a"), cache.get("data/a"), cache.get("data/missing")]

    # Two dates would be joined, and so be longer. The daemon's clock may lag by a tick.
    for date in (reply.headers.get("date") for reply in replies):
        assert len(date) == len("Sun, 06 Nov 1994 08:49:37 GMT")
        assert before - 2 <= parsedate_to_datetime(date).timestamp() <= time.time()
