"""gRPC clients that stall, reset, or send too much or the wrong thing. Each test imports gRPC only when it runs."""

import contextlib
import importlib
import random
import socket

import pytest

from tests.origin import Reset
from tests.support import KIB, MIB, put_unnumbered, sampling, wait_until

BUCKET = "projects/_/buckets/data"
OTHER = "projects/_/buckets/other"


@pytest.fixture
def frames():
    return importlib.import_module("tests.support.frames")


@pytest.fixture
def messages():
    return importlib.import_module("tests.origin.rpc.messages")


@pytest.fixture
def encode(messages):
    return lambda method, **fields: messages.new(f"{method}Request", **fields).SerializeToString()


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def wait_until_idle(cache):
    wait_until(lambda: cache.metric("requests_active") <= 1, "only this request is left")


def status_of(client, path, *sent, **options):
    call = client.channel.stream_stream(path)(iter(sent), timeout=client.timeout, **options)
    with contextlib.suppress(Exception):
        list(call)
    return f"{call.code().name}: {call.details()}"


def test_first_bytes_may_come_one_by_one(gcs, cache, frames, encode):
    gcs.put("data/a", b"the bytes")
    by_grpc = frames.opening() + frames.call(1, "ReadObject", encode("ReadObject", bucket=BUCKET, object_="a"))
    by_http = b"PUT /data/b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"

    with frames.connect(cache) as first, frames.connect(cache) as second:
        for i in range(4):
            first.sendall(by_grpc[i : i + 1])
            second.sendall(by_http[i : i + 1])
            cache.status()  # the acceptor has had a turn
        first.sendall(by_grpc[4:])
        second.sendall(by_http[4:])

        assert second.recv(12) == b"HTTP/1.1 200"
        assert any(kind == frames.DATA and b"the bytes" in data for kind, _, data in frames.received(first))


def test_bad_calls_get_a_status_that_names_the_cause(gcs, cache, rpc, messages, encode):
    gcs.put("data/a", b"abc")
    client = rpc(cache)
    read, update = messages.method_path("BidiReadObject"), messages.method_path("UpdateObject")
    opening = encode("BidiReadObject", read_object_spec={"bucket": BUCKET, "object_": "a"})
    large = encode("UpdateObject", object_={"bucket": BUCKET, "name": "a", "metadata": {"k": "v" * 200 * KIB}})
    gzip = messages.grpc.Compression.Gzip

    assert status_of(client, "/grpc.health.v1.Health/Check", b"").startswith("UNIMPLEMENTED: gcscache serves only")
    assert status_of(client, update, large, compression=gzip).startswith("UNIMPLEMENTED: gcscache does not take")
    assert status_of(client, update, large * 2).startswith("INVALID_ARGUMENT: A message may hold at most 256 KiB")
    assert status_of(client, read, opening[:-1]).startswith("INVALID_ARGUMENT: A message is malformed")
    assert "at most 100" in status_of(client, read, opening, encode("BidiReadObject", read_ranges=[{}] * 101))
    assert not status_of(client, read, opening, metadata=[(f"x-{i}", "y" * KIB) for i in range(24)]).startswith("OK")

    assert [request.method for request in gcs.requests() if request.api == "grpc"] == []
    assert client.read("data/a") == b"abc"


def test_allow_bucket_knows_where_every_method_names_its_bucket(gcs, make_cache, rpc, messages):
    client = rpc(make_cache(allow_bucket="data", cache=False))
    holders = ("bucket", "parent", "name", "source_bucket", "destination_bucket")
    on_no_bucket = ("Intelligence", "ListBuckets", "CreateBucket", "QueryWriteStatus", "CancelResumableWrite")

    def name_everywhere(message, bucket, depth=0):
        for member in message.DESCRIPTOR.fields:
            value = getattr(message, member.name)
            if member.name in holders and isinstance(value, str):
                setattr(message, member.name, bucket)
            elif hasattr(value, "ListFields") and depth < 2:
                name_everywhere(value, bucket, depth + 1)
        return message.SerializeToString()

    methods = [
        name.removesuffix("Request")
        for module in (messages.storage, messages.storage_control)
        for name in dir(module)
        if name.endswith("Request") and not any(part in name for part in on_no_bucket)
    ]
    assert len(methods) > 35
    with gcs.outage():
        for method in methods:
            for bucket, status in ((BUCKET, "UNAVAILABLE"), (OTHER, "PERMISSION_DENIED")):
                sent = name_everywhere(messages.new(f"{method}Request"), bucket)
                assert status_of(client, messages.method_path(method), sent).startswith(status), method
    assert "allow-bucket" in status_of(client, "/google.storage.v2.Storage/Unheard", field(1, BUCKET.encode()))


@pytest.mark.parametrize(
    "spec",
    [b"\x7b\x7c" + field(1, OTHER.encode()), b"\x8a\x80\x80\x80\x10" + field(1, OTHER.encode())[1:]],
    ids=["group", "overlong-tag"],
)
def test_allow_bucket_refuses_a_name_that_parsers_may_read_differently(gcs, make_cache, rpc, messages, encode, spec):
    allowed = encode("BidiWriteObject", write_object_spec={"resource": {"bucket": BUCKET, "name": "a"}})
    client = rpc(make_cache(allow_bucket="data"))

    assert "allow-bucket" in status_of(client, messages.method_path("BidiWriteObject"), allowed + field(11, spec))
    assert gcs.requests() == []


def test_messages_in_another_encoding_are_refused(gcs, cache, frames, encode):
    """GCS would not find the names in them that the policy has judged."""
    gcs.put("data/a", b"the bytes")
    read = encode("ReadObject", bucket=BUCKET, object_="a")

    for suffix, answer in (("+proto", b"the bytes"), ("+json", b"speaks only"), ("-web-text", b"speaks only")):
        with frames.connect(cache) as connection:
            connection.sendall(frames.opening() + frames.call(1, "ReadObject", read, kind=f"application/grpc{suffix}"))
            assert answer in next(data for kind, _, data in frames.received(connection) if kind == frames.DATA)


def test_thousands_of_streams_may_be_open_and_be_reset(gcs, make_cache, frames, encode):
    gcs.put("data/a", b"abc")
    cache = make_cache(memory="256M")
    opening = encode("BidiReadObject", read_object_spec={"bucket": BUCKET, "object_": "a"})
    streams = range(1, 2 * 2000, 2)

    with frames.connect(cache) as connection:
        answers = (stream for kind, stream, _ in frames.received(connection) if kind == frames.DATA)
        connection.sendall(
            frames.opening() + b"".join(frames.call(n, "BidiReadObject", opening, False) for n in streams)
        )
        assert {next(answers) for _ in streams} == set(streams)

        connection.sendall(b"".join(map(frames.reset, streams)) + frames.call(4001, "BidiReadObject", opening))
        assert next(answers) == 4001
        wait_until_idle(cache)


@pytest.mark.unsanitized
def test_stalled_streams_stay_within_memory(gcs, make_cache, rpc, frames, encode):
    cache = make_cache(memory="32M", workers=1)
    versions = put_unnumbered(gcs, 4, 12 * MIB)
    reads = [
        encode("ReadObject", bucket=BUCKET, object_=version.name, read_offset=offset * MIB)
        for version in versions
        for offset in (0, 8)
    ]

    with sampling(cache.memory_usage) as memory, contextlib.ExitStack() as stack:
        for window in (1, 2**30):  # stalled by flow control, and by a full socket
            connection = stack.enter_context(frames.connect(cache))
            calls = (frames.call(2 * n + 1, "ReadObject", reads[n % len(reads)]) for n in range(1000))
            connection.sendall(frames.opening(window) + b"".join(calls))
        cache.wait_for_metric("grpc_requests_total", 1000)
        cache.verify(gcs.put_synthetic("data/normal", 24 * MIB))

    assert max(memory) <= 32 * MIB
    wait_until_idle(cache)
    assert rpc(cache).read(versions[0].path) == versions[0].read()


def test_relay_reads_no_further_than_the_other_side_takes(gcs, make_cache, rpc, frames, encode):
    cache = make_cache(cache=False, workers=1)
    client = rpc(cache)
    stalled, other = put_unnumbered(gcs, 2, 24 * MIB)

    with frames.connect(cache) as connection:
        read = encode("ReadObject", bucket=BUCKET, object_=stalled.name)
        connection.sendall(frames.opening() + frames.call(1, "ReadObject", read))
        assert any(kind == frames.DATA for kind, _, _ in frames.received(connection))
        assert client.read(other.path) == other.read()  # Meanwhile the worker has had time to read all of the first.
        assert gcs.data_bytes_sent(stalled.path) < 7 * MIB

    with gcs.hold_next_request("BidiWriteObject") as gate, client.stream("BidiWriteObject") as stream:
        stream.send(write_object_spec={"resource": {"bucket": BUCKET, "name": "held"}})
        for offset in range(0, 24 * MIB, 2 * MIB):
            stream.send(write_offset=offset, checksummed_data={"content": bytes(2 * MIB)})
        gate.wait_until_reached()
        assert client.read(other.path) == other.read()
        assert sum(row["uploaded_bytes"] for row in cache.status()["usage"]) < 20 * MIB


@pytest.mark.concurrent
@pytest.mark.parametrize("rounds", [40, pytest.param(600, marks=pytest.mark.slow)])
def test_streams_reset_at_random_moments(gcs, make_cache, rpc, frames, encode, background, rounds):
    gcs.create_bucket("zonal", rapid=True)
    cache = make_cache(memory="32M", metadata_ttl="0s")
    versions = [
        gcs.put_synthetic(f"data/{name}", size) for name, size in zip("abc", (9, 2 * MIB, 24 * MIB), strict=True)
    ]
    with rpc(gcs).append("zonal/growing") as writer:
        writer.write(bytes(MIB))
    gcs.inject_randomly(Reset(after_bytes=100), 0.03)

    def any_call(choose, stream):
        version = choose.choice(versions)
        names = {"bucket": BUCKET, "object_": version.name}
        ranges = [{"read_offset": choose.randrange(version.size), "read_length": 2**n} for n in (3, 19, 22)]
        written = {"write_object_spec": {"resource": {"bucket": BUCKET, "name": "written"}}}
        method, fields = choose.choice(
            [
                ("ReadObject", names | {"read_offset": choose.randrange(version.size)}),
                ("BidiReadObject", {"read_object_spec": names, "read_ranges": ranges}),
                ("GetObject", names),
                ("ReadObject", {"bucket": "projects/_/buckets/zonal", "object_": "growing"}),
                ("BidiWriteObject", written | {"checksummed_data": {"content": bytes(9000)}, "finish_write": True}),
                ("StartResumableWrite", written),
            ]
        )
        return frames.call(stream, method, encode(method, **fields), ends=choose.random() < 0.7)

    def misbehave(seed):
        choose = random.Random(seed)
        for _ in range(rounds // 4):
            with frames.connect(cache) as connection, contextlib.suppress(ConnectionError):
                connection.sendall(frames.opening(choose.choice([1, 70_000, 2**30])))
                arriving = frames.received(connection)
                for stream in range(1, 2 * choose.randrange(1, 9), 2):
                    connection.sendall(any_call(choose, stream))
                    for _ in range(choose.choice([0, 1, 10])):
                        connection.sendall(frames.frame(frames.PING, 0, bytes(8)))
                        any(kind == frames.PING for kind, _, _ in arriving)
                    if choose.random() < 0.6:
                        connection.sendall(frames.reset(choose.randrange(1, stream + 1, 2)))
                last = any_call(choose, 99)
                connection.sendall(last[: choose.randrange(len(last))] + choose.randbytes(choose.choice([0, 40])))
                connection.shutdown(socket.SHUT_WR)

    def cancel_uploads(client):
        choose = random.Random(0)
        for _ in range(rounds // 8):
            with client.stream("BidiWriteObject") as stream, contextlib.suppress(Exception):
                stream.send(write_object_spec={"resource": {"bucket": BUCKET, "name": "cancelled"}})
                stream.send(checksummed_data={"content": bytes(choose.randrange(2 * MIB))}, state_lookup=True)
                stream.send(write_offset=0, checksummed_data={"content": bytes(2 * MIB)})
                stream.receive()

    others = [background(misbehave, seed) for seed in range(3)] + [background(cancel_uploads, rpc(cache))]
    client = rpc(cache)
    while not all(other.done() for other in others):
        assert client.read_ranges("data/b", (5, MIB)) == [versions[1].read(5, MIB + 5)]
    for other in others:
        other.result()

    wait_until_idle(cache)
    assert client.read("data/c") == versions[2].read()
