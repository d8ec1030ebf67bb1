"""What the cache cannot answer over gRPC is relayed, under the same rules of access and consistency as HTTP."""

import contextlib
import hashlib
import select
import signal
import socket

import pytest

from tests.origin import VM_IDENTITY, LoseReply, Reset, Status
from tests.origin.http.tls import Authority
from tests.support import HIT, MIB, wait_until
from tests.support.waiting import PATIENCE

BUCKET = "projects/_/buckets/data"
OTHER = "projects/_/buckets/other"
KEY = {
    "encryption_algorithm": "AES256",
    "encryption_key_bytes": b"k" * 32,
    "encryption_key_sha256_bytes": hashlib.sha256(b"k" * 32).digest(),
}


def fails(code):
    return pytest.raises(Exception, match=code)


def token_of(gcs, identity):
    return {"authorization": f"Bearer {gcs.access.issue_token(identity)}"}


def start_upload(client, name):
    return client.call(
        "StartResumableWrite", write_object_spec={"resource": {"bucket": BUCKET, "name": name}}
    ).upload_id


def test_calls_reach_gcs_over_tls_with_their_headers_and_deadlines(make_origin, make_cache, rpc):
    gcs = make_origin(tls=True)
    headers = {"x-goog-request-params": "bucket=projects%2F_%2Fbuckets%2Fdata", "x-goog-gcs-idempotency-token": "7"}
    client = rpc(make_cache(origin=gcs), headers=headers)
    client.timeout = 1000
    data = gcs.put_synthetic("data/source", 9 * MIB + 1).read()

    assert client.write("data/copy", data).size == len(data)

    (request,) = gcs.requests("BidiWriteObject")
    assert gcs.object("data/copy").read() == data
    assert {name: request.headers.get(name) for name in headers} == headers
    assert request.identity == VM_IDENTITY
    assert 900 < request.seconds_allowed < 1100


def test_unverified_or_absent_upstream_is_sent_nothing(make_origin, make_cache, rpc, tmp_path):
    gcs = make_origin(tls=True)
    for settings in (
        {"ca_file": Authority(tmp_path / "other.pem").ca_file},
        {"upstream": f"https://localhost:{gcs.port}"},
    ):
        cache = make_cache(origin=gcs, **settings)
        with fails("UNAVAILABLE"):
            rpc(cache).write("data/a", b"abc")
        cache.wait_for_log("gRPC connection .* failed: .*(certificate|mismatch)")

    client = rpc(make_cache(origin=gcs))
    with gcs.outage(), fails("UNAVAILABLE"):
        client.write("data/a", b"abc")
    assert gcs.requests() == []
    assert client.write("data/a", b"abc").size == 3


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY"])
def test_relay_tunnels_through_the_https_proxy(make_origin, make_cache, rpc, background, variable):
    gcs = make_origin(tls=True)

    def tunnel(listener):
        with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", gcs.port)) as far:
            request = near.recv(4096)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with contextlib.suppress(ConnectionError):
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(MIB):
                    (far if ready is near else near).sendall(data)
        return request

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        proxy = f"http://127.0.0.1:{listener.getsockname()[1]}"
        empty = dict.fromkeys(("https_proxy", "no_proxy", "NO_PROXY"), "")
        cache = make_cache(origin=gcs, environment=empty | {variable: proxy})
        request = background(tunnel, listener)

        assert rpc(cache).write("data/a", b"abc").size == 3

        cache.stop()
        assert request.result().startswith(b"CONNECT 127.0.0.1:%d " % gcs.port)


def test_appends_takeovers_and_redirects_are_gcs_own(gcs, cache, rpc, background):
    gcs.create_bucket("data", rapid=True)
    gcs.backend.routing_token = "zone-a"
    with fails("ABORTED") as redirect:
        rpc(cache).append("data/log")
    assert redirect.value.details[0].routing_token == "zone-a"
    client = rpc(cache, headers={"x-goog-request-params": f"bucket={BUCKET}&routing_token=zone-a"})
    with fails("INVALID_ARGUMENT: This bucket requires appendable objects.$"):
        client.write("data/plain", b"abc")

    with client.append("data/log") as first:
        with gcs.hold_next_response("flush") as gate:
            flushed = background(first.write, b"one")
            gate.wait_until_reached()
            assert client.read("data/log") == b"one"
            assert not flushed.done()
        assert flushed.result() == 3

        with client.append("data/log", first.resource.generation) as second:
            assert second.write(b"two") == 6
            with fails("FAILED_PRECONDITION"):
                first.write(b"late")
            second.finish()
    assert client.read("data/log") == b"onetwo"


def test_every_change_ends_the_trust_in_its_names(gcs, make_cache, rpc):
    cache = make_cache(metadata_ttl="forever", negative_ttl="forever")
    client = rpc(cache)
    target = {"bucket": BUCKET, "name": "a"}

    def finish_resumable():
        last = {"checksummed_data": {"content": b"new"}, "finish_write": True}
        client.call("WriteObject", upload_id=start_upload(rpc(gcs), "a"), **last)

    def finish_rewrite_by_its_token_alone():
        names = {"source_bucket": BUCKET, "source_object": "b", "destination_bucket": BUCKET, "destination_name": "a"}
        token = rpc(gcs).call("RewriteObject", max_bytes_rewritten_per_call=2, **names).rewrite_token
        assert client.call("RewriteObject", rewrite_token=token).done

    def view(get):
        replies = [get(path) for path in ("data/a", "data/b")]
        return [
            (reply.status, reply.body, reply.headers.get("x-goog-metageneration"))
            for reply in replies
            if reply.status == 200
        ]

    for change in (
        lambda: client.write("data/a", b"new"),
        lambda: client.write("data/a", b"new", method="WriteObject"),
        finish_resumable,
        finish_rewrite_by_its_token_alone,
        lambda: client.call("DeleteObject", bucket=BUCKET, object_="a"),
        lambda: client.call("MoveObject", bucket=BUCKET, source_object="b", destination_object="a"),
        lambda: client.call("ComposeObject", destination=target, source_objects=[{"name": "b"}] * 2),
        lambda: client.call(
            "UpdateObject", object_=target | {"content_type": "a/b"}, update_mask={"paths": ["content_type"]}
        ),
        lambda: client.call(
            "RewriteObject", source_bucket=BUCKET, source_object="b", destination_bucket=BUCKET, destination_name="a"
        ),
    ):
        cache.put("data/a", b"old")
        cache.put("data/b", b"bee")
        before = view(cache.get)
        change()
        after = view(cache.get)
        assert after != before
        assert [body for _, body, _ in after] == [
            gcs.object(path).read() for path in ("data/a", "data/b") if cache.stat(path).status == 200
        ]


def test_renamed_folder_is_never_read_stale(gcs, make_cache, rpc):
    gcs.create_bucket("data", hierarchical=True)
    client = rpc(make_cache(metadata_ttl="forever", negative_ttl="forever"))
    gcs.put("data/tmp/weights", b"abc")

    with gcs.hold_next_request("operation") as gate:
        operation = client.call("RenameFolder", name=f"{BUCKET}/folders/tmp/", destination_folder_id="final/")
        gate.wait_until_reached()
        assert client.read("data/tmp/weights") == b"abc"
        with fails("NOT_FOUND"):
            client.read("data/final/weights")
    wait_until(lambda: client.call("GetOperation", name=operation.name).done, "the folder is renamed")

    assert client.read("data/final/weights") == b"abc"
    with fails("NOT_FOUND"):
        client.read("data/tmp/weights")


def test_write_that_lands_after_its_client_has_left_is_seen(gcs, make_cache, rpc):
    cache = make_cache(metadata_ttl="forever")
    client = rpc(cache)
    gcs.put("data/a", b"old")

    with gcs.hold_next_request("finish") as gate:
        with client.stream("BidiWriteObject") as stream:
            spec = {"resource": {"bucket": BUCKET, "name": "a"}}
            stream.send(write_object_spec=spec, checksummed_data={"content": b"new"}, finish_write=True)
            gate.wait_until_reached()
        assert client.read("data/a") == b"old"
    gcs.put("data/a", b"new")  # as GCS may still do

    assert client.read("data/a") == b"new"


def test_write_is_seen_by_the_names_owner_in_a_group(gcs, make_group, rpc):
    group = make_group(2, metadata_ttl="forever")
    owner, writer = group
    version = gcs.put(group.find_path(owner), b"old")
    assert rpc(writer).read(version.path) == b"old"
    assert writer.metric("read_peer_hits_total") == 1

    rpc(writer).write(version.path, b"new")

    wait_until(lambda: owner.get(version.path).body == b"new", "the notice has come")


def test_listing_ends_the_trust_in_what_it_contradicts(gcs, cache, rpc):
    client = rpc(cache)
    for name in "ab":
        gcs.put(f"data/{name}", b"old")
        client.read(f"data/{name}")
    gcs.put("data/b", b"newer")

    assert [found.size for found in client.call("ListObjects", parent=BUCKET).objects] == [3, 5]

    assert cache.get("data/a").cache_status == HIT
    assert client.read("data/b") == b"newer"


def test_finished_uploads_are_read_back_locally(gcs, cache, rpc):
    gcs.create_bucket("zonal", rapid=True)
    client = rpc(cache)
    data = gcs.put_synthetic("data/source", 3 * MIB + 7).read()

    client.write("data/whole", data)
    with client.append("zonal/appended") as writer:
        writer.write(data[:100])
        client.stat("zonal/appended")
        writer.write(data[100:])
        writer.finish()
    upload_id = start_upload(client, "resumed")
    client.call("WriteObject", upload_id=upload_id, checksummed_data={"content": data[: 2 * MIB]})
    assert client.call("QueryWriteStatus", upload_id=upload_id).persisted_size == 2 * MIB
    rest = {"write_offset": 3 * MIB // 2, "checksummed_data": {"content": data[3 * MIB // 2 :]}}
    client.call("WriteObject", upload_id=upload_id, finish_write=True, **rest)

    for path in ("data/whole", "zonal/appended", "data/resumed"):
        assert client.read(path) == data
        assert gcs.data_bytes_sent(path) == 0, path
    assert cache.metric("uploads_kept_total") == 3


def test_what_a_clients_key_unlocks_is_not_kept(gcs, cache, rpc):
    client = rpc(cache)
    data = b"secret!!" * (MIB // 4)
    spec = {"resource": {"bucket": BUCKET, "name": "a"}}

    fields = {"checksummed_data": {"content": data}, "finish_write": True, "common_object_request_params": KEY}
    client.call("WriteObject", write_object_spec=spec, **fields)

    assert client.read("data/a", common_object_request_params=KEY) == data
    with fails("INVALID_ARGUMENT"):
        client.read("data/a")
    cache.wait_for_disk()
    assert cache.metric("uploads_kept_total") == cache.metric("disk_written_bytes_total") == 0


def test_whose_identity_gcs_sees(gcs, cache, rpc):
    gcs.put("data/private", b"abc")
    gcs.access.permit(VM_IDENTITY, "data/private")
    alice, nobody = rpc(cache, headers=token_of(gcs, "alice")), rpc(cache)

    alice.write("data/hers", b"abc")
    nobody.write("data/ours", b"abc")
    alice.call("ListObjects", parent=BUCKET)
    assert [request.identity for request in gcs.requests("BidiWriteObject")] == ["alice", VM_IDENTITY]
    assert [request.identity for request in gcs.requests("ListObjects")] == [VM_IDENTITY]

    assert alice.read("data/private") == alice.read_ranges("data/private", (0, 0))[0] == b"abc"
    assert [request.identity for request in gcs.requests("ReadObject")] == [VM_IDENTITY, "alice"]
    with fails("PERMISSION_DENIED"):
        nobody.read("data/private")


def test_restriction_that_only_gcs_can_judge_is_relayed(gcs, cache, rpc):
    gcs.put("data/a", b"abc")
    rpc(cache).read("data/a")

    rpc(cache, headers={"x-goog-allowed-resources": "e30"}).read("data/a")

    assert [request.headers.get("x-goog-allowed-resources") for request in gcs.requests("ReadObject")] == ["e30"]


def test_only_what_is_safe_is_sent_again(gcs, cache, rpc):
    client = rpc(cache)
    gcs.put("data/a", b"abc")
    client.call("ListObjects", parent=BUCKET)

    gcs.access.revoke()
    gcs.inject(Reset(), "ListObjects")
    assert client.write("data/b", b"abc").size == 3
    assert len(client.call("ListObjects", parent=BUCKET).objects) == 2

    for fault in (Status(503), LoseReply()):
        gcs.log.clear()
        gcs.inject(fault, "DeleteObject")
        with fails("UNAVAILABLE"):
            client.call("DeleteObject", bucket=BUCKET, object_="a")
        assert len(gcs.requests("DeleteObject")) == 1


def test_allow_bucket_goes_by_the_message(gcs, make_cache, rpc):
    gcs.create_bucket("other")
    gcs.put("other/a", b"abc")
    foreign_id = (
        rpc(gcs).call("StartResumableWrite", write_object_spec={"resource": {"bucket": OTHER, "name": "b"}}).upload_id
    )
    gcs.log.clear()
    client = rpc(make_cache(allow_bucket="data"), headers={"x-goog-request-params": f"bucket={BUCKET}"})
    large = {"content": b"x" * MIB}

    for method, fields in (
        ("ReadObject", {"bucket": OTHER, "object_": "a"}),
        ("ReadObject", {"bucket": "other", "object_": "a"}),
        ("BidiReadObject", {"read_object_spec": {"bucket": OTHER, "object_": "a"}}),
        ("GetObject", {"bucket": OTHER, "object_": "a"}),
        ("ListObjects", {"parent": OTHER}),
        ("ListBuckets", {"parent": "projects/p"}),
        ("GetStorageLayout", {"name": f"{OTHER}/storageLayout"}),
        ("WriteObject", {"write_object_spec": {"resource": {"bucket": OTHER, "name": "a"}}, "checksummed_data": large}),
        ("WriteObject", {"upload_id": foreign_id, "finish_write": True}),
        ("BidiWriteObject", {"append_object_spec": {"bucket": OTHER, "object_": "a"}, "checksummed_data": large}),
        (
            "RewriteObject",
            {"source_bucket": OTHER, "source_object": "a", "destination_bucket": BUCKET, "destination_name": "a"},
        ),
    ):
        with fails("PERMISSION_DENIED: The allow-bucket setting"):
            client.replies(method, **fields)
    assert gcs.requests() == []

    assert client.call("WriteObject", upload_id=start_upload(client, "a"), finish_write=True).resource.name == "a"
    with client.stream("BidiWriteObject") as stream, fails("INVALID_ARGUMENT: A later message"):
        for bucket in (BUCKET, OTHER):
            stream.send(write_object_spec={"resource": {"bucket": bucket, "name": "a"}})
        list(stream.end())


def test_read_only_lets_only_reads_pass(gcs, make_cache, rpc):
    gcs.put("data/a", b"abc")
    client = rpc(make_cache(read_only="yes"))

    for change in (
        lambda: client.write("data/a", b"x" * MIB),
        lambda: client.append("data/a", generation=1),
        lambda: start_upload(client, "a"),
        lambda: client.call("DeleteObject", bucket=BUCKET, object_="a"),
        lambda: client.call("RenameFolder", name=f"{BUCKET}/folders/a/", destination_folder_id="b/"),
    ):
        with fails("PERMISSION_DENIED: .* read-only"):
            change()
    assert gcs.requests() == []
    assert client.read("data/a") == b"abc"
    assert len(client.call("ListObjects", parent=BUCKET).objects) == 1


@pytest.mark.concurrent
def test_stop_finishes_a_write_and_does_not_wait_for_idle_streams(gcs, make_cache, rpc, background):
    gcs.create_bucket("data", rapid=True)
    cache = make_cache(drain_timeout="10m")
    client = rpc(cache)
    client.write("data/whole", b"abc", appendable=True)

    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(client.append("data/growing"))
        readers = [stack.enter_context(client.stream("BidiReadObject")) for _ in range(2)]
        for reader, name in zip(readers, ("whole", "growing"), strict=True):
            reader.send(read_object_spec={"bucket": BUCKET, "object_": name})
            reader.receive()

        cache.send_signal(signal.SIGTERM)
        for reader in readers:
            with fails("UNAVAILABLE: gcscache is stopping"):
                reader.receive()
        writer.write(b"last")
        assert writer.finish().size == 4
    assert cache.wait() == 0
