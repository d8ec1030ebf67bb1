"""Who may connect, and which calls the daemon lends its identity to."""

import ctypes
import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support import APIS, HIT, target
from tests.support.client import TIMEOUT
from tests.support.wire import error_message, read_until_closed, send_batch, send_raw

JSON = "/storage/v1/b"
UPLOAD = "/upload/storage/v1/b"
MULTIPART = {"Content-Type": "multipart/related; boundary=b"}
MULTIPART_BODY = b'--b\r\nContent-Type: application/json\r\n\r\n{"name": "new"}\r\n--b\r\n\r\nbytes\r\n--b--\r\n'
HEALTH = b"GET /_gcscache/healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"


def reads(bucket):
    spellings = [target(f"{bucket}/x", api) for api in [*APIS, "metadata"]] + [f"/b/{bucket}/o/x?alt=media"]
    return [*spellings, *(f"/{spelling}" for spelling in spellings), f"{JSON}/{bucket}/o", f"/{bucket}?list-type=2"]


def writes(bucket):
    """Each is a method, a target, a body and headers."""
    return [
        ("PUT", f"/{bucket}/x", b"new", None),
        ("PUT", f"/{bucket}/new", b"", {"x-goog-copy-source": f"/{bucket}/x"}),
        ("POST", f"/{bucket}/x?uploads", b"", None),
        ("POST", f"/{bucket}/x", b"", {"x-goog-resumable": "start"}),
        ("POST", f"/{bucket}?delete", b"<Delete><Object><Key>x</Key></Object></Delete>", None),
        ("DELETE", f"/{bucket}/x", None, None),
        ("POST", f"{UPLOAD}/{bucket}/o?uploadType=media&name=x", b"new", None),
        ("POST", f"{UPLOAD}/{bucket}/o?uploadType=multipart", MULTIPART_BODY, MULTIPART),
        ("POST", f"/resumable{UPLOAD}/{bucket}/o?uploadType=resumable&name=x", b"", None),
        ("PUT", f"{UPLOAD}/{bucket}/o?uploadType=resumable&upload_id=1", b"new", None),
        ("POST", f"{JSON}/{bucket}/o/new/compose", b'{"sourceObjects": [{"name": "x"}]}', None),
        ("POST", f"{JSON}/{bucket}/o/x/rewriteTo/b/{bucket}/o/new", b"", None),
        ("POST", f"{JSON}/{bucket}/o/x/moveTo/o/new", b"", None),
        ("PATCH", f"{JSON}/{bucket}/o/x", b"{}", None),
        ("PATCH", f"{JSON}/{bucket}", b"{}", None),
        ("PUT", f"{JSON}/{bucket}/iam", b"{}", None),
        ("DELETE", f"/b/{bucket}/o/x", None, None),
        ("GET", f"{JSON}/{bucket}/o/x", None, {"X-HTTP-Method-Override": "DELETE"}),
    ]


def assert_refused(reply, cause, what=None):
    assert reply.status == 403, (what, reply)
    assert cause in error_message(reply), (what, reply)


@pytest.fixture
def fenced(gcs, make_cache):
    """May use the bucket data but not data-private. Each has an object x."""
    gcs.create_bucket("data-private")
    gcs.put("data/x", b"public")
    gcs.put("data-private/x", b"private")
    return make_cache(allow_bucket="data")


def test_allow_bucket_covers_every_spelling_and_call(gcs, fenced):
    calls = [("GET", spelling, None, None) for spelling in reads("data-private")] + writes("data-private")
    for call in calls:
        assert_refused(fenced.request(*call), "allow-bucket", call)
    assert fenced.head("data-private/x").status == 403

    assert not gcs.requests()
    assert fenced.metric("requests_refused_total") == len(calls) + 1
    assert {fenced.request("GET", spelling).status for spelling in reads("data")} == {200}
    assert fenced.put("data/x", b"new").status == 200


@pytest.mark.parametrize(
    "spelling",
    [
        "/data%2Dprivate/x",
        "/DATA-PRIVATE/x",
        "/data%2F..%2Fdata-private/x",
        "/data/../data-private/x",
        "/data/%2E%2E/data-private/x",
        "/./data-private/x",
        f"{JSON}/data%2dprivate/o/x?alt=media",
        f"{JSON}/data/../data-private/o/x?alt=media",
        f"{JSON}/data/o/../../data-private/o/x?alt=media",
        f"{JSON}//data-private/o/x?alt=media",
        "/storage/v2/b/data-private/o/x",
        f"{JSON}?project=any",
        "/",
        "http://localhost/data-private/x",
    ],
)
def test_allow_bucket_refuses_what_may_lead_to_another_bucket(gcs, fenced, spelling):
    reply = send_raw(fenced, f"GET {spelling} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    assert_refused(reply, "allow-bucket")
    assert not gcs.requests()


def test_allow_bucket_covers_both_ends_of_a_copy(gcs, fenced):
    for source, destination in [("data-private", "data"), ("data", "data-private")]:
        for verb in ["copyTo", "rewriteTo"]:
            call = f"{JSON}/{source}/o/x/{verb}/b/{destination}/o/copy"
            assert_refused(fenced.request("POST", call, b""), "allow-bucket", call)
        for header in ["x-goog-copy-source", "X-Amz-Copy-Source"]:
            for value in [f"/{source}/x", f"{source}/x", f"{source}%2Fx", f"data/../{source}/x"]:
                assert_refused(fenced.put(f"{destination}/copy", b"", headers={header: value}), "allow-bucket", value)

    assert not gcs.requests()
    assert fenced.put("data/copy", b"", headers={"x-goog-copy-source": "/data/x"}).status == 200


def test_allow_bucket_covers_each_call_in_a_batch(gcs, fenced):
    allowed = f"DELETE {JSON}/data/o/x"
    for call in [
        f"GET {JSON}/data-private/o/x",
        f"DELETE {fenced.url}{JSON}/data-private/o/x",
        f"POST {JSON}/data-private/o/x/copyTo/b/data/o/copy",
        f"GET {JSON}?project=any",
    ]:
        assert_refused(send_batch(fenced, allowed, call), "allow-bucket", call)

    assert not gcs.requests()
    assert send_batch(fenced, allowed).status == 200
    assert gcs.paths("data/") == []


def test_allow_bucket_covers_what_was_cached_before_it(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    cache.verify(gcs.put("data/x", b"cached"))
    cache.wait_for_disk()
    cache.restart(allow_bucket="another")

    for spelling in reads("data"):
        assert_refused(cache.request("GET", spelling), "allow-bucket", spelling)
    assert cache.command("run", "--require", "--", "true").returncode == 0


def test_read_only_refuses_every_write_under_any_token(gcs, make_cache):
    version = gcs.put("data/x", b"kept")
    cache = make_cache(read_only=True)
    token = {"Authorization": f"Bearer {gcs.access.issue_token('writer@example.com')}"}

    for method, spelling, body, headers in [*writes("data"), ("POST", f"{JSON}?project=any", b"{}", None)]:
        for credentials in [{}, token]:
            assert_refused(cache.request(method, spelling, body, (headers or {}) | credentials), "read-only", spelling)
    assert_refused(send_batch(cache, f"GET {JSON}/data/o/x", f"DELETE {JSON}/data/o/x"), "read-only")

    assert not gcs.requests()
    assert {cache.request("GET", spelling).status for spelling in reads("data")} == {200}
    assert send_batch(cache, f"GET {JSON}/data/o/x").status == 200
    assert cache.command("run", "--require", "--", "true").returncode == 0
    assert gcs.object("data/x") == version


def test_daemon_answers_only_to_its_own_names(gcs, make_cache):
    cache = make_cache(allow_host="cache.invalid")
    cache.verify(gcs.put("data/x", b"cached"))

    for host in ["localhost", "LocalHost:1", "[::1]:7427", "10.0.0.1", "cache.invalid:7427"]:
        assert cache.get("data/x", headers={"Host": host}).cache_status == HIT
    for host in ["site.invalid", "localhost.site.invalid", "127.0.0.1.site.invalid", "0.0.0.0", 'localhost/"<']:
        for spelling in ["/data/x", f"{JSON}/data/o/x", "/_gcscache/status"]:
            assert_refused(cache.request("GET", spelling, None, {"Host": host}), "allow-host", host)
    assert send_raw(cache, b"GET /data/x HTTP/1.1\r\n\r\n").status in (400, 403)


@pytest.mark.parametrize(
    "mark",
    [
        {"Origin": "https://site.invalid"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
        {"Sec-Fetch-Site": "same-origin"},
    ],
)
def test_web_page_cannot_use_the_daemon(gcs, cache, mark):
    cache.verify(gcs.put("data/x", b"cached"))
    gcs.log.clear()

    for method, spelling in [
        ("GET", "/data/x"),
        ("OPTIONS", "/data/x"),
        ("POST", f"{UPLOAD}/data/o?uploadType=media&name=x"),
        ("GET", "/_gcscache/status"),
        ("POST", "/_gcscache/expire"),
    ]:
        reply = cache.request(method, spelling, None, mark)
        assert_refused(reply, "web page", spelling)
        assert "access-control-allow-origin" not in reply.headers

    assert not gcs.requests()
    for harmless in [{"Sec-Fetch-Mode": "cors"}, {"Sec-Fetch-Site": "none"}]:  # Node, and a typed address
        assert cache.get("data/x", headers=harmless).cache_status == HIT


def is_served_as(user, cache):
    """A socket belongs to the file-system user of the thread that made it."""
    libc = ctypes.CDLL(None)
    own = libc.setfsuid(user)
    try:
        if libc.setfsuid(user) != user:
            pytest.skip("only root can connect as another user")
        connection = socket.socket()
    finally:
        libc.setfsuid(own)
    with connection:
        connection.settimeout(TIMEOUT)
        connection.connect(cache.address)
        try:
            connection.sendall(HEALTH)
        except ConnectionError:
            return False
        return read_until_closed(connection).startswith(b"HTTP/1.1 200")


def test_allow_user_admits_only_those_named_and_the_daemons_own(make_cache):
    cache = make_cache(allow_user="4001")

    assert is_served_as(os.geteuid(), cache)
    assert is_served_as(4001, cache)
    assert not is_served_as(4002, cache)
    cache.wait_for_log("--allow-user 4002")
    cache.wait_for_metric("connections_refused_total")


def test_login_that_the_daemon_found_is_lent_to_no_other_user(gcs, make_cache, tmp_path):
    assert is_served_as(4001, make_cache(credentials="auto"))  # the VM's account is everyone's anyway

    login = tmp_path / "home/.config/gcloud/application_default_credentials.json"
    login.parent.mkdir(parents=True)
    login.write_text(json.dumps(gcs.tokens.user_login()))
    cache = make_cache(credentials="auto")

    assert is_served_as(os.geteuid(), cache)
    assert not is_served_as(4001, cache)
    assert is_served_as(4001, make_cache(credentials="auto", allow_user="*"))
    assert is_served_as(4001, make_cache(credentials=login))


@pytest.fixture
def make_isolated_cache(make_cache):
    """Makes daemons in a network namespace of their own, which has all of 192.0.2.0/24 and no way out."""
    set_up = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip address add 192.0.2.1/24 dev lo && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--net", "sh", "-c", set_up, "sh"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces are not allowed here")
    return lambda **settings: make_cache(wrapper=wrapper, credentials="none", **settings)


def run_beside(cache, command, environment=None):
    enter = ["nsenter", f"--target={cache.pid}", "--user", "--net", "--preserve-credentials"]
    return subprocess.run([*enter, *command], env=environment, capture_output=True, text=True, timeout=TIMEOUT)


def test_allow_from_admits_only_its_networks_and_loopback(make_isolated_cache):
    cache = make_isolated_cache(listen="0.0.0.0:7427", allow_from="192.0.2.64/26")
    visit = """
import http.client, sys
for source in sys.argv[1:]:
    connection = http.client.HTTPConnection("192.0.2.1", 7427, source_address=(source, 0))
    try:
        connection.request("GET", "/_gcscache/healthz")
        print(connection.getresponse().status)
    except ConnectionError:
        print("closed")
"""
    sources = {"192.0.2.63": "closed", "192.0.2.64": "200", "192.0.2.128": "closed", "127.0.0.1": "200"}

    assert run_beside(cache, [sys.executable, "-c", visit, *sources]).stdout.split() == list(sources.values())
    cache.wait_for_log(r"192\.0\.2\.63.*--allow-from")


def test_by_default_commands_find_the_daemon_and_it_listens_on_loopback_only(gcscache, make_isolated_cache):
    cache = make_isolated_cache(listen=None)

    def env(*flags):
        return run_beside(cache, gcscache.command("env", "--require", *flags), gcscache.environment())

    assert "STORAGE_EMULATOR_HOST='http://127.0.0.1:7427'" in env().stdout
    assert env("--daemon=localhost:7427").returncode == 0
    assert "Connection refused" in env("--daemon=192.0.2.1:7427").stderr
