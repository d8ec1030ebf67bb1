"""The origin behaves as GCS does where a cache could get it wrong, so that scenarios can take it for the truth."""

import base64
import gzip
import hashlib
import http.client

import google_crc32c
import pytest

from tests.origin import FlipByte, Reset, ShortBody, Status
from tests.origin.synthetic import PERIOD
from tests.support import APIS, KIB, MIB, Client

DIGITS = b"0123456789"


def test_only_xml_sends_hashes_with_a_part(gcs, direct):
    gcs.put("data/x", b"123456789")
    md5 = hashlib.md5(b"123456789")
    hashes = ["crc32c=4waSgw==", f"md5={base64.b64encode(md5.digest()).decode()}"]

    xml = direct.get("data/x", (1, 3))
    assert (xml.headers.get_all("x-goog-hash"), xml.headers["etag"]) == (hashes, f'"{md5.hexdigest()}"')
    assert direct.get("data/x", api="json").headers.get_all("x-goog-hash") == [",".join(hashes)]
    assert "x-goog-hash" not in direct.get("data/x", (1, 3), api="json").headers


def test_json_etag_encodes_generation_and_metageneration(gcs, direct):
    gcs.put("data/x", b"", generation=300)

    assert base64.b64decode(direct.stat("data/x").json()["etag"]) == b"\x08\xac\x02\x10\x01"


@pytest.mark.parametrize("api", APIS)
def test_range_edges(gcs, direct, api):
    gcs.put("data/x", DIGITS)
    gcs.put("data/empty", b"")

    clamped = direct.get("data/x", "bytes=5-99", api=api)
    assert (clamped.status, clamped.body, clamped.headers["content-range"]) == (206, b"56789", "bytes 5-9/10")
    assert direct.get("data/x", "bytes=-3", api=api).body == b"789"
    assert direct.get("data/x", "bytes=abc", api=api).status == 200
    assert direct.get("data/empty", "bytes=0-", api=api).status == 416
    past_end = direct.get("data/x", "bytes=10-", api=api)
    assert (past_end.status, past_end.headers.get("content-range")) == (416, "" if api == "xml" else "bytes */10")


def test_conditions_and_generations(gcs, direct):
    old = gcs.put("data/x", b"old")
    new = gcs.put("data/x", b"new")

    assert direct.get("data/x", generation=old.generation).status == 404
    assert direct.get("data/x", api="json", ifGenerationMatch=old.generation).status == 412
    assert direct.get("data/x", api="json", ifGenerationNotMatch=new.generation).status == 304
    assert direct.get("data/x", headers={"x-goog-if-generation-match": str(new.generation)}).body == b"new"
    assert direct.put("data/x", b"newer", api="json", ifGenerationMatch=0).status == 412


def test_each_api_has_its_own_error_format(direct):
    assert b"<Code>NoSuchKey</Code>" in direct.get("data/missing").body
    assert direct.get("data/missing", api="json").body == b"No such object: data/missing"
    assert direct.stat("data/missing").json()["error"]["errors"][0]["reason"] == "notFound"


def test_gzip_is_decoded_unless_accepted_and_then_ranges_are_ignored(gcs, direct):
    stored = gzip.compress(DIGITS)
    gcs.put("data/x", stored, contentEncoding="gzip")

    decoded = direct.get("data/x", (0, 4))
    assert (decoded.status, decoded.body, decoded.headers.get("content-encoding")) == (200, DIGITS, "")
    assert direct.get("data/x", (0, 4), headers={"Accept-Encoding": "gzip"}).body == stored[:4]


def test_resumable_upload_takes_effect_with_its_last_chunk(gcs, direct):
    first = bytes(256 * KIB)
    location = direct.start_upload("data/x").headers["location"]

    unfinished = direct.request("PUT", location, first, {"Content-Range": "bytes 0-262143/*"})
    assert (unfinished.status, unfinished.headers["range"], gcs.paths("data")) == (308, "bytes=0-262143", [])
    assert direct.request("PUT", location, b"!", {"Content-Range": "bytes 262144-262144/262145"}).status == 200
    assert gcs.object("data/x").read() == first + b"!"


def test_listing_pages_count_items_and_prefixes(gcs, direct):
    for name in ("a", "b/1", "b/2", "c"):
        gcs.put(f"data/{name}", b"")

    first = direct.list("data", delimiter="/", maxResults=2).json()
    last = direct.list("data", delimiter="/", pageToken=first["nextPageToken"]).json()

    assert ([item["name"] for item in first["items"]], first["prefixes"]) == (["a"], ["b/"])
    assert [item["name"] for item in last["items"]] == ["c"]
    assert last.keys() == {"kind", "items"}


def test_a_token_is_required_until_it_is_revoked(gcs, direct):
    gcs.put("data/x", DIGITS)

    assert Client(gcs.url).stat("data/x").status == 401
    assert direct.stat("data/x").status == 200
    gcs.access.revoke()
    assert direct.stat("data/x").status == 401


@pytest.mark.parametrize("size", [0, 1, 128 * KIB + 1, 2 * PERIOD + 12345])
def test_synthetic_objects_have_their_stated_checksum(gcs, direct, size):
    version = gcs.put_synthetic("data/x", size)

    assert google_crc32c.value(direct.get("data/x").body) == version.content.crc32c


def test_faults_strike_once_each_in_order(gcs, direct):
    version = gcs.put_synthetic("data/x", MIB)
    for fault in (Status(503), Reset(), ShortBody(), FlipByte()):
        gcs.inject(fault, "GET", "data/x")

    assert direct.get("data/x").status == 503
    with pytest.raises(ConnectionError):
        direct.verify(version)
    with pytest.raises(http.client.IncompleteRead):
        direct.verify(version)
    with pytest.raises(AssertionError, match="wrong bytes"):
        direct.verify(version)
    direct.verify(version)


def test_a_gate_holds_a_response_that_is_already_chosen(gcs, direct, background):
    gcs.put("data/x", b"old")

    with gcs.hold_next_response("GET", "data/x") as gate:
        read = background(direct.get, "data/x")
        gate.wait_until_reached()
        gcs.put("data/x", b"new")
        assert not read.done()

    assert read.result().body == b"old"


def test_a_session_keeps_its_connection(gcs, direct):
    version = gcs.put("data/x", DIGITS)

    with direct.session() as client:
        client.verify(version)
        client.head("data/x")
        client.stat("data/x")

    assert [request.connection for request in gcs.requests()] == [1, 1, 1]
