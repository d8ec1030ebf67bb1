"""ReadObject, BidiReadObject and GetObject are answered from the cache that HTTP uses, as GCS would answer them."""

import gzip
import json

import pytest

from tests.origin import FlipByte, Status
from tests.support import HIT, KIB, MIB, wait_until

BUCKET = "projects/_/buckets/data"


def outcome(call, *arguments, **fields):
    try:
        return call(*arguments, **fields)
    except Exception as failure:
        return failure.code, [[error.read_id for error in detail.read_range_errors] for detail in failure.details]


def relayed(gcs):
    return [request.method for request in gcs.requests() if request.api == "grpc"]


def test_both_protocols_share_one_cache(gcs, cache, rpc):
    client = rpc(cache)
    by_grpc, by_http = gcs.put_synthetic("data/a", 11 * MIB + 5), gcs.put_synthetic("data/b", 3 * MIB)

    assert client.read("data/a") == by_grpc.read()
    cache.verify(by_http)
    gcs.log.clear()

    assert cache.verify(by_grpc) == HIT
    assert client.read("data/a") == by_grpc.read()
    for _ in range(8):  # often enough for HTTP to be sent from a file
        cache.verify(by_http)
        assert client.read_ranges("data/b", (0, 0), (5, MIB)) == [by_http.read(), by_http.read(5, MIB + 5)]
    assert gcs.requests() == []


def test_reads_come_from_disk_after_a_restart(gcs, cache, rpc):
    version = gcs.put_synthetic("data/a", 10 * MIB)
    rpc(cache).read("data/a")
    cache.wait_for_disk()
    cache.restart()
    gcs.log.clear()

    spans = [(3 * MIB + 1, 4 * KIB), (MIB, 2 * MIB), (0, 0)]
    assert rpc(cache).read_ranges("data/a", *spans) == [version.read(at, at + n if n else None) for at, n in spans]
    assert gcs.data_bytes_sent("data/a") == 0


def test_ranges_and_conditions_are_answered_as_gcs_answers_them(gcs, cache, rpc):
    ours, theirs = rpc(cache), rpc(gcs)
    version = gcs.put_synthetic("data/a", MIB + 10)
    gcs.put("data/empty", b"")
    gcs.put("data/ü %?.gz", gzip.compress(b"abc"), contentEncoding="gzip")
    spans = [(0, 0), (1, 1), (MIB - 1, 2), (MIB + 10, 0), (MIB + 11, 0), (5, 2**62), (-3, 0), (-3, 1), (-(2**63), 4)]
    conditions = [
        {f"if_{name}{sense}_match": value}
        for name, value in (("generation", version.generation), ("generation", 1), ("metageneration", 1))
        for sense in ("", "_not")
    ]

    def ask_everything(client):
        for path in ("data/a", "data/empty", "data/ü %?.gz", "data/absent"):
            for span in spans:
                yield outcome(client.read, path, *span)
                yield outcome(client.read_ranges, path, (0, 1), span)
        for fields in [*conditions, {"generation": version.generation}, {"generation": 1}]:
            yield outcome(client.read, "data/a", 0, 4, **fields)
            yield outcome(client.read_ranges, "data/a", (0, 4), **fields)
            yield outcome(client.stat, "data/a", **fields)

    answers = list(ask_everything(ours))
    assert relayed(gcs) == []
    assert answers == list(ask_everything(theirs))


def test_objects_are_described_as_gcs_describes_them(gcs, cache, rpc):
    ours, theirs = rpc(cache), rpc(gcs)
    gcs.put("data/a", b"abc", contentType="text/plain", cacheControl="private", metadata={"colour": "red"})

    assert ours.stat("data/a") == theirs.stat("data/a")
    assert ours.stat("data/a", read_mask={"paths": ["*"]}).owner.entity == "project-owners-1"
    assert ours.stat("data/a") == theirs.stat("data/a")

    (got,), (wanted,) = (client.replies("ReadObject", bucket=BUCKET, object_="a") for client in (ours, theirs))
    shown = "name bucket generation metageneration size content_type cache_control metadata checksums etag"
    for name in shown.split():
        assert getattr(got.metadata, name) == getattr(wanted.metadata, name), name
    assert got.metadata.HasField("finalize_time")
    assert got.object_checksums.crc32c == wanted.object_checksums.crc32c


def test_stat_is_trusted_only_where_the_read_is_sure_to_be_a_hit(gcs, cache, rpc):
    client = rpc(cache)
    gcs.put("data/small", b"abc")
    gcs.put_synthetic("data/large", 2 * MIB)
    for path in ("data/small", "data/large"):
        client.read(path)
        client.stat(path)
    gcs.log.clear()

    assert (client.stat("data/small").size, client.stat("data/large").size) == (3, 2 * MIB)
    assert [request.name for request in gcs.requests()] == ["large"]


def test_open_stream_keeps_its_generation_and_a_new_one_is_fresh(gcs, make_cache, rpc):
    gcs.create_bucket("data", versioning=True)
    client = rpc(make_cache(metadata_ttl="0s"))
    old = gcs.put("data/a", b"old")

    with client.stream("BidiReadObject") as stream:
        stream.send(read_object_spec={"bucket": BUCKET, "object_": "a"})
        assert stream.receive().metadata.generation == old.generation
        gcs.put("data/a", b"newer")
        assert client.read("data/a") == b"newer"

        stream.send(read_ranges=[{"read_id": 2**55}])
        (piece,) = stream.receive().object_data_ranges
        assert (piece.checksummed_data.content, piece.read_range.read_id, piece.range_end) == (b"old", 2**55, True)


def test_range_that_waits_for_gcs_holds_up_no_other(gcs, make_cache, rpc):
    client = rpc(make_cache(read_ahead="no"))
    version = gcs.put_synthetic("data/a", 30 * MIB)
    client.read("data/a", 0, 10)

    with client.stream("BidiReadObject") as stream:
        stream.send(read_object_spec={"bucket": BUCKET, "object_": "a"})
        stream.receive()
        with gcs.hold_next_response("GET", "data/a", covering=20 * MIB):
            stream.send(read_ranges=[{"read_offset": 20 * MIB, "read_length": 5}, {"read_length": 5, "read_id": 1}])
            assert stream.receive().object_data_ranges[0].checksummed_data.content == version.read(0, 5)
        assert stream.receive().object_data_ranges[0].checksummed_data.content == version.read(20 * MIB, 20 * MIB + 5)


@pytest.mark.parametrize("fault", [FlipByte(5), Status(404)], ids=["damaged", "deleted"])
def test_range_that_fails_half_way_is_never_ended(gcs, cache, rpc, fault):
    gcs.put_synthetic("data/a", 20 * MIB)
    gcs.inject(fault, "GET", "data/a", covering=19 * MIB, times=None)
    pieces = []

    with (
        rpc(cache).stream("BidiReadObject") as stream,
        pytest.raises(Exception, match=r"UNAVAILABLE|DATA_LOSS|NOT_FOUND"),
    ):
        stream.send(read_object_spec={"bucket": BUCKET, "object_": "a"}, read_ranges=[{"read_id": 1}])
        for reply in stream.end():
            pieces += reply.object_data_ranges
    assert not any(piece.range_end for piece in pieces)


def test_growing_object_is_never_served_short(gcs, make_cache, rpc):
    gcs.create_bucket("data", rapid=True)
    gcs.backend.size_lag = 2
    cache = make_cache(metadata_ttl="forever")
    client = rpc(cache)

    with rpc(gcs).append("data/log") as writer:
        for length in (4, 8):
            writer.write(b"line")
            assert client.stat("data/log").size == length - 2
            assert client.read("data/log") == client.read_ranges("data/log", (0, 0))[0] == cache.get("data/log").body
            assert len(client.read("data/log")) == length
        writer.finish()

    assert client.read("data/log") == b"lineline"
    gcs.log.clear()
    assert client.read_ranges("data/log", (0, 0)) == [b"lineline"]
    assert gcs.requests() == []


def test_calls_are_counted_and_logged(gcs, make_cache, rpc, tmp_path):
    log = tmp_path / "access.log"
    cache = make_cache(access_log=log, workers=1)
    client = rpc(cache)
    gcs.put("data/a", b"abc")

    client.read("data/a")
    client.read_ranges("data/a", (0, 0))
    client.write("data/b", b"abcd")
    client.call("GetStorageLayout", name=f"{BUCKET}/storageLayout")
    outcome(client.stat, "data/absent")

    wait_until(lambda: log.read_text().count("\n") == 5, "all are logged")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert {(line["method"], line["bucket"], line.get("object"), line["status"], line["result"]) for line in lines} == {
        ("ReadObject", "data", "a", 200, "miss"),
        ("BidiReadObject", "data", "a", 200, "hit"),
        ("BidiWriteObject", "data", "b", 200, "write"),
        ("GetStorageLayout", "data", None, 200, "forwarded"),
        ("GetObject", "data", "absent", 404, "miss"),
    }
    assert all(line["complete"] for line in lines)
    counters = ("grpc_requests_total", "requests_forwarded_total", "read_hits_total", "served_ram_bytes_total")
    assert [cache.metric(name) for name in counters] == [5, 2, 1, 3]
    assert "Requests    5 (5 by gRPC), errors 0" in cache.command("status").stdout
