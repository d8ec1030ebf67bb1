"""The origin's gRPC API shares its store, tokens, gates and faults, and behaves as a zonal bucket is said to."""

import subprocess
import sys

import pytest

from tests.origin import Reset, Status
from tests.support import MIB, wait_until

BUCKET = "projects/_/buckets/data"


def test_grpc_is_not_imported_until_it_is_spoken():
    program = "import sys, tests.conftest, tests.origin; tests.origin.Origin().close(); sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize("tls", [False, True])
def test_objects_are_those_of_http(make_origin, rpc, tls):
    gcs = make_origin(tls=tls)
    client = rpc(gcs)
    data = gcs.put_synthetic("data/a", 5 * MIB).read()

    assert client.read("data/a") == data
    assert client.read_ranges("data/a", (MIB, 3 * MIB), (-5, 0)) == [data[MIB : 4 * MIB], data[-5:]]
    assert client.write("data/b", data).checksums.crc32c == client.stat("data/a").checksums.crc32c
    client.call("MoveObject", bucket=BUCKET, source_object="b", destination_object="c")
    client.call("ComposeObject", destination={"bucket": BUCKET, "name": "d"}, source_objects=[{"name": "c"}] * 2)
    client.call("DeleteObject", bucket=BUCKET, object_="a")

    assert [found.name for found in client.call("ListObjects", parent=BUCKET).objects] == ["c", "d"]
    assert gcs.object("data/d").read() == data * 2
    assert gcs.requests("ReadObject", "data/a")[0].identity == "direct@example.com"


def test_errors_have_grpc_codes(gcs, rpc):
    gcs.put("data/a", b"abc")
    client = rpc(gcs)

    for code, attempt in {
        "UNAUTHENTICATED": lambda: rpc(gcs, headers={}).read("data/a"),
        "NOT_FOUND": lambda: client.stat("data/b"),
        "FAILED_PRECONDITION": lambda: client.read("data/a", if_generation_match=1),
        "OUT_OF_RANGE": lambda: client.read_ranges("data/a", (4, 0)),
    }.items():
        with pytest.raises(Exception, match=code):
            attempt()

    for fault in (Status(503), Reset(after_bytes=1)):
        gcs.inject(fault, "ReadObject")
        with pytest.raises(Exception, match="UNAVAILABLE"):
            client.read("data/a")


def test_appends_show_at_each_flush_and_a_takeover_fences_the_writer(gcs, rpc, direct, background):
    gcs.create_bucket("data", rapid=True)
    gcs.backend.size_lag = 2
    client = rpc(gcs)
    with pytest.raises(Exception, match="requires appendable objects"):
        client.write("data/log", b"abc")

    with client.append("data/log") as first:
        with gcs.hold_next_request("flush") as gate:
            flush = background(first.write, b"abc")
            gate.wait_until_reached()
            assert client.read("data/log") == b""
        assert flush.result() == 3
        assert (client.stat("data/log").size, direct.stat("data/log").json()["size"]) == (1, "1")
        assert client.read("data/log") == b"abc"

        with client.append("data/log", first.resource.generation) as second:
            with pytest.raises(Exception, match="FAILED_PRECONDITION"):
                first.write(b"lost")
            assert second.write(b"def") == 6
            assert second.finish().HasField("finalize_time")
    assert (client.stat("data/log").size, gcs.object("data/log").read()) == (6, b"abcdef")


def test_stream_is_redirected_until_it_brings_the_routing_token(gcs, rpc):
    gcs.create_bucket("data", rapid=True)
    gcs.backend.routing_token = "zone-a"
    client = rpc(gcs)

    with pytest.raises(Exception, match="ABORTED") as failure:
        client.append("data/log")
    client.headers["x-goog-request-params"] = f"routing_token={failure.value.details[0].routing_token}"

    assert client.write("data/log", b"abc", appendable=True).size == 3


def test_folder_is_renamed_after_the_call_has_ended(gcs, rpc):
    gcs.create_bucket("data", rapid=True)
    gcs.put("data/old/a", b"abc")
    client = rpc(gcs)
    assert client.call("GetStorageLayout", name=f"{BUCKET}/storageLayout").location_type == "zone"

    with gcs.hold_next_request("operation"):
        operation = client.call("RenameFolder", name=f"{BUCKET}/folders/old/", destination_folder_id="new/")
        assert not client.call("GetOperation", name=operation.name).done
        assert gcs.paths("data") == ["data/old/a"]

    wait_until(lambda: client.call("GetOperation", name=operation.name).done)
    assert gcs.paths("data") == ["data/new/a"]
