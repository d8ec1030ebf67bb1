"""Requests past a limit or open to two readings are refused, and users' text stays text."""

import json
import re
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from tests.origin import Reset, Status
from tests.support import APIS, HIT, KIB, MIB
from tests.support.client import TIMEOUT
from tests.support.wire import BATCH_TYPE, batch_body, error_message, read_until_closed, send_batch, send_raw

XML_PATH, JSON_PATH = "/data/x", "/storage/v1/b/data/o/x"
STAT = f"GET {JSON_PATH}"


def head(method, target, *lines):
    return "\r\n".join([f"{method} {target} HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def libmicrohttpd_version(cache):
    """Of the library that the daemon has loaded. Another process asks, since it may clash with this one's libraries."""
    path = re.search(r"/\S*libmicrohttpd\S*", Path(f"/proc/{cache.pid}/maps").read_text())[0]
    script = f"from ctypes import *; print(CFUNCTYPE(c_char_p)(('MHD_get_version', CDLL({path!r})))().decode())"
    return subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.fixture(autouse=True)
def still_serving(gcs, cache):
    version = gcs.put("data/x", b"intact")
    yield
    cache.verify(version)


@pytest.mark.parametrize(("path", "content_type"), [(XML_PATH, "xml"), (JSON_PATH, "json")])
@pytest.mark.parametrize(
    ("query", "lines", "status", "cause"),
    [
        pytest.param("?pad=" + "a" * 21 * KIB, [], 414, "20 KiB", id="target"),
        pytest.param("", ["x-pad: " + "a" * 21 * KIB], 431, "20 KiB", id="header"),
        pytest.param("", [f"x-pad-{n}: a" for n in range(400)], 431, "400", id="headers"),
        pytest.param("?a#b", [], 400, "'#'", id="fragment"),
        pytest.param("?a\x01b", [], 400, "control character", id="control"),
        pytest.param("", ["Host: localhost"], 400, "repeated header", id="two-hosts"),
    ],
)
def test_refusal_is_in_the_format_of_the_api(gcs, cache, path, content_type, query, lines, status, cause):
    reply = send_raw(cache, head("GET", path + query, *lines))

    assert reply.status == status
    assert content_type in reply.headers["content-type"]
    assert cause in error_message(reply)
    assert not gcs.requests()


def test_request_as_large_as_gcs_takes_is_served(gcs, cache, monkeypatch):
    monkeypatch.setattr("http.client._MAXHEADERS", 1000)
    metadata = {f"x-goog-meta-k{n}": "v" * 20 for n in range(300)}
    name = "data/" + "é" * 512

    assert cache.put(name, b"long", headers=metadata, pad="a" * 2 * KIB).status == 200
    assert len(gcs.object(name).properties["metadata"]) == 300
    for _ in range(2):
        assert cache.get(name, headers={"x-pad": "a" * 12 * KIB}).headers["x-goog-meta-k299"] == "v" * 20
    assert send_batch(cache, *[STAT] * 100).status == 200


@pytest.mark.parametrize("start", [b"GET /data/", b"GET /data/x HTTP/1.1\r\nx-pad: "])
def test_line_without_an_end_is_cut_off(gcs, cache, start):
    with socket.create_connection(cache.address, TIMEOUT) as connection, pytest.raises(ConnectionError):
        connection.sendall(start)
        for _ in range(256):
            connection.sendall(b"a" * MIB)
    assert not gcs.requests()


FRAMINGS = {
    "length-and-chunks": (["Content-Length: 5", "Transfer-Encoding: chunked"], b"0\r\n\r\n"),
    "two-lengths": (["Content-Length: 0", "Content-Length: 500"], b""),
    "two-lengths-longer-first": (["Content-Length: 500", "Content-Length: 0"], b""),
    "list-of-lengths": (["Content-Length: 0, 500"], b""),
    "negative-length": (["Content-Length: -1"], b""),
    "signed-length": (["Content-Length: +0"], b""),
    "huge-length": ([f"Content-Length: {2**64}"], b""),
    "space-before-colon": (["Content-Length : 500"], b""),
    "two-codings": (["Transfer-Encoding: chunked", "Transfer-Encoding: chunked"], b"0\r\n\r\n"),
    "unknown-coding": (["Transfer-Encoding: gzip, chunked"], b"0\r\n\r\n"),
    "identity-coding": (["Transfer-Encoding: identity"], b""),
    "folded-length": (["Content-Length:", " 500"], b""),
    "length-folded-at-lf": (["Content-Length:\n\t500"], b""),
    "folded-coding": (["Transfer-Encoding:", " chunked"], b"0\r\n\r\n"),
    "nameless-header": ([": x", "Content-Length: 500"], b""),
    "line-of-nul": (["\0", "Content-Length: 500"], b""),
    "nul-in-length": (["Content-Length: 0\x00500"], b""),
    "nul-in-earlier-length": (["Content-Length: 0\x00500", "Accept: */*"], b""),
    "bare-cr": (["x-goog-meta-a: b\rContent-Length: 500"], b""),
    "bad-chunk-size": (["Transfer-Encoding: chunked"], b"zz\r\nnew\r\n0\r\n\r\n"),
    "long-chunk": (["Transfer-Encoding: chunked"], b"1\r\nnew\r\n0\r\n\r\n"),
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_ambiguous_framing_ends_the_connection_and_changes_nothing(gcs, cache, framing):
    lines, body = FRAMINGS[framing]
    with socket.create_connection(cache.address, TIMEOUT) as connection:
        connection.sendall(head("PUT", XML_PATH, *lines) + body + head("DELETE", XML_PATH))
        received = read_until_closed(connection)

    # libmicrohttpd 0.9.75 sends the head of its own errors twice.
    assert set(re.findall(rb"HTTP/1.1 (\d+)", received)) in ({b"400"}, {b"413"}), received
    assert not gcs.requests("DELETE")
    assert gcs.object("data/x").read() == b"intact"


@pytest.mark.parametrize(
    "line", [b"GET /data/x\0y HTTP/1.1", b"DELETE /data/x\0y HTTP/1.1", b"DELETE /data/x%00y HTTP/1.1"]
)
def test_nul_does_not_shorten_a_name(gcs, cache, line):
    request = line + b"\r\nHost: localhost\r\n\r\n"

    if b"\0" in line and not libmicrohttpd_version(cache).startswith("0."):
        with pytest.raises(ConnectionError):  # The library hangs up before the daemon sees the request.
            send_raw(cache, request)
        assert not gcs.requests()
    else:
        assert send_raw(cache, request).status in (400, 404)
    assert gcs.paths("data/") == ["data/x"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        pytest.param(lambda: batch_body([STAT] * 1025), 400, "1024 calls", id="calls"),
        pytest.param(lambda: batch_body([STAT]) + bytes(12 * MIB), 413, "12 MiB", id="bytes"),
        pytest.param(lambda: batch_body([STAT])[:-12], 400, "multipart", id="cut"),
        pytest.param(lambda: batch_body(["POST /batch/storage/v1"]), 400, "one JSON API call", id="nested"),
        pytest.param(lambda: b"\x00\xff" * 100, 400, "multipart", id="garbage"),
    ],
)
def test_batch_that_cannot_be_checked_is_not_forwarded(gcs, cache, body, status, cause):
    reply = cache.request("POST", "/batch/storage/v1", body(), {"Content-Type": BATCH_TYPE})

    assert reply.status == status
    assert cause in error_message(reply)
    assert not gcs.requests()


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET /data/x HTTP/1.0\nHost: localhost\n\n",
        b"\r\nGET /data/x?&a=&=b& HTTP/1.1\r\nHost:localhost\r\n\r\n",
        b"GET /data/x HTTP/1.1\r\nHost: \t localhost\r\nx-padded: a \t \r\nx-empty:\r\nx-blank:  \r\n\r\n",
        b'GET /data/x HTTP/1.1\r\nHost: localhost\r\nCookie: a=b; c="d"\r\n\r\n',
    ],
)
def test_unusual_but_clear_request_is_served(cache, request_bytes):
    assert send_raw(cache, request_bytes).body == b"intact"


def test_requests_that_arrive_together_or_in_pieces_are_served(cache):
    requests = head("GET", XML_PATH, "x-pad: " + "a" * 9 * KIB) * 8 + head("GET", XML_PATH, "Connection: close")

    for piece in [len(requests), 7]:
        with socket.create_connection(cache.address, TIMEOUT) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(requests), piece):
                connection.sendall(requests[start : start + piece])
            assert read_until_closed(connection).count(b"\r\n\r\nintact") == 9


def test_refusal_does_not_wait_for_a_body_that_the_client_holds_back(make_cache):
    cache = make_cache(read_only=True)
    lines = [f"Content-Length: {2**40}", "Expect: 100-continue"]

    assert send_raw(cache, head("PUT", XML_PATH, *lines)).status == 403
    assert send_raw(cache, head("POST", "/batch/storage/v1", *lines)).status == 413


def test_upload_whose_name_is_past_the_parsers_limit_is_still_seen(gcs, cache):
    padding = json.dumps("a" * 300 * KIB)
    cache.verify(gcs.put("data/y", b"old"))
    body = (
        f'--b\r\nContent-Type: application/json\r\n\r\n{{"pad": {padding}, "name": "y"}}\r\n--b\r\n\r\nnew\r\n--b--\r\n'
    )

    reply = cache.request(
        "POST",
        "/upload/storage/v1/b/data/o?uploadType=multipart",
        body.encode(),
        {"Content-Type": "multipart/related; boundary=b"},
    )

    assert reply.status == 200
    assert cache.get("data/y").body == b"new"


def test_endless_nesting_is_left_to_gcs_to_refuse(gcs, cache):
    gcs.inject(Status(400), "POST")

    assert cache.request("POST", f"{JSON_PATH}/compose", b'{"a":' + b"[" * 200_000).status == 400


def test_tls_on_the_plain_port_is_closed_counted_and_explained_once(cache):
    for _ in range(3):
        with socket.create_connection(cache.address, TIMEOUT) as plain, pytest.raises((ssl.SSLError, ConnectionError)):
            ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")

    cache.wait_for_metric("connections_tls_total", 3)
    cache.wait_for_log("TLS")
    [line] = [line for line in cache.log.splitlines() if "TLS" in line]
    assert "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT=false" in line


AWKWARD = '<b>&amp;"\'\\ %s%n%2F{x="1"} $(x) ]]> \u009b\u2028é'


@pytest.mark.parametrize("api", APIS)
def test_name_stays_text_in_a_remembered_error(make_cache, direct, api):
    cache = make_cache(negative_ttl="1h")
    replies = [cache.get(f"data/{AWKWARD}", api=api) for _ in range(2)]

    assert [reply.status for reply in replies] == [404, 404]
    assert replies[1].cache_status == HIT
    assert replies[1].headers["content-type"] == direct.get(f"data/{AWKWARD}", api=api).headers["content-type"]
    if api == "xml":
        assert AWKWARD in "".join(ElementTree.fromstring(replies[1].body).itertext())
    else:
        assert b"<b>" not in replies[1].body


def test_name_and_metadata_stay_text_in_cached_replies(gcs, cache):
    metadata = {"note": AWKWARD, "lines": "a\r\nSet-Cookie: b\r\n\r\nbody", "a\r\nSet-Cookie": "b"}
    version = gcs.put(f"data/{AWKWARD}", b"bytes", metadata=metadata)

    for _ in range(2):
        for api in APIS:
            reply = cache.get(version.path, api=api)
            assert reply.body == b"bytes" and "set-cookie" not in reply.headers
        for resource in [cache.stat(version.path).json(), cache.list("data", prefix="<").json()["items"][0]]:
            assert (resource["name"], resource["metadata"]) == (AWKWARD, metadata)
            assert cache.request("GET", resource["mediaLink"]).body == b"bytes"

    assert json.loads(cache.request("GET", "/_gcscache/status").body)
    assert b"<b>" not in cache.request("GET", "/_gcscache/metrics").body


def test_name_stays_text_in_an_upload_session(gcs, cache):
    location = cache.start_upload(f"data/{AWKWARD}").headers["location"]

    assert location.isascii() and not set(location) & set('<>" ')
    assert cache.request("PUT", location, b"bytes").json()["name"] == AWKWARD


def test_query_cannot_add_a_header_upstream(gcs, cache):
    cache.get("data/x", userProject="p\r\nx-added: 1")
    cache.stat("data/x", userProject="p\r\nx-added: 1")

    assert gcs.requests()
    assert not [request for request in gcs.requests() if "x-added" in request.headers]


def test_name_stays_text_in_the_log(gcs, cache):
    gcs.inject(Reset(), "PUT", times=None)

    assert cache.put("data/%s%n\x1b[2J\x07\u009bend", b"bytes").status == 503
    cache.wait_for_log("end")
    assert r"data/%s%n\x1b[2J\x07\u009bend" in cache.log


def test_names_stay_out_of_metric_labels_and_the_status(gcs, cache):
    text = 'x"} 1\\<injected'
    cache.verify(gcs.put(f"data/{text}", b"bytes"))
    for target in (f"/{quote(text)}/x", f"/storage/v1/b/{quote(text)}%0A/o/x", f"/{text.replace(' ', '')}/x"):
        assert cache.request("GET", target, headers={"User-Agent": text}).status in (400, 404)

    assert not [name for name in cache.metrics() if "injected" in name or "\\" in name]
    assert {row["bucket"] for row in cache.status()["usage"]} >= {"data"}
    assert "injected" not in json.dumps(cache.status())
