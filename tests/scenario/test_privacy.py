"""What one client's credentials fetched reaches nobody else, and no secret reaches a log or the disk."""

import stat
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.origin import SIGNED, VM_IDENTITY, Reset, Status, key_headers
from tests.support import APIS, BYPASS, HIT, MIB, Client
from tests.support.wire import send_raw

ALICE = "alice@example.com"
SECRET = b"for alice's eyes only; " * 100
KEY = bytes(range(32))
SIGNATURE = "5167a7e0" * 8
SIGNED_URL = {"X-Goog-Algorithm": "GOOG4-RSA-SHA256", "X-Goog-Signature": SIGNATURE}
HMAC = {"Authorization": f"GOOG4-HMAC-SHA256 Credential=GOOG1/x, SignedHeaders=host, Signature={SIGNATURE}"}


@pytest.fixture
def cache(make_cache):
    """Remembers all that it may."""
    return make_cache(metadata_ttl="forever", negative_ttl="forever", list_ttl="forever")


@pytest.fixture
def alice(gcs, cache):
    return Client(cache.url, {"Authorization": f"Bearer {gcs.access.issue_token(ALICE)}"})


def assert_hidden(cache, path, status=403):
    for reply in [*(cache.get(path, api=api) for api in APIS), cache.get(path, (0, 10)), cache.head(path)]:
        assert reply.status == status, reply


def assert_not_on_disk(cache, *secrets):
    cache.wait_for_disk()
    cache.stop()
    for path in cache.cache_files():
        contents = path.read_bytes()
        assert not [secret for secret in secrets if secret in contents], path


def test_read_under_a_clients_token_is_not_shared(gcs, cache, alice):
    gcs.access.permit(VM_IDENTITY, "data/")
    version = gcs.put("data/private", SECRET)

    for _ in range(2):
        assert [alice.verify(version, api=api) for api in APIS] == [BYPASS] * len(APIS)
        assert alice.stat("data/private").status == 200
        assert alice.list("data").json()["items"]

        assert_hidden(cache, "data/private")
        assert cache.stat("data/private").status == 403
        assert cache.list("data").status == 403

    gcs.access.permit("bob@example.com", "data/")
    assert_hidden(
        Client(cache.url, {"Authorization": f"Bearer {gcs.access.issue_token('bob@example.com')}"}), version.path
    )
    assert_not_on_disk(cache, SECRET)


@pytest.mark.concurrent
def test_nobody_joins_a_read_under_a_clients_token(gcs, cache, alice, background):
    gcs.access.permit(VM_IDENTITY, "data/")
    version = gcs.put("data/private", SECRET)

    with gcs.hold_next_response("GET", "data/private", where=lambda request: request.identity == ALICE) as gate:
        read = background(alice.verify, version)
        gate.wait_until_reached()
        assert_hidden(cache, "data/private")

    assert read.result() == BYPASS


def test_absence_seen_under_a_clients_token_is_not_shared(gcs, cache, alice):
    gcs.access.permit(VM_IDENTITY, "data/")

    assert alice.get("data/absent").status == 404
    assert_hidden(cache, "data/absent")


def test_upload_is_not_readable_just_because_it_passed_through(gcs, cache, alice):
    gcs.access.permit(VM_IDENTITY, "data/", "write")

    assert alice.put("data/hers", SECRET).status == 200
    assert cache.put("data/ours", SECRET).status == 200

    assert [request.identity for request in gcs.requests("PUT")] == [ALICE, VM_IDENTITY]
    assert_hidden(cache, "data/hers")
    assert_hidden(cache, "data/ours")


def test_refused_write_is_not_repeated_as_the_daemon(gcs, alice):
    gcs.access.permit(ALICE, "data/", "read")

    assert alice.put("data/hers", b"new").status == 403
    assert gcs.paths("data/") == []


def test_right_to_list_is_not_a_right_to_read(gcs, cache):
    gcs.access.permit(VM_IDENTITY, "data/", "list")
    gcs.put("data/private", SECRET)

    assert cache.list("data").json()["items"]
    assert_hidden(cache, "data/private")


def test_cached_bytes_are_withheld_once_the_daemon_may_not_read_them(gcs, make_cache):
    cache = make_cache()
    version = gcs.put("data/private", SECRET)
    cache.verify(version)

    gcs.access.permit(VM_IDENTITY, "data/")
    cache.expire()

    assert_hidden(cache, "data/private")
    assert cache.get("data/private", generation=version.generation).status == 403


@pytest.mark.parametrize("credentials", [SIGNED_URL, {"headers": HMAC}], ids=["url", "hmac"])
def test_signed_request_goes_as_it_is_and_shares_nothing(gcs, cache, credentials):
    gcs.access.permit(VM_IDENTITY, "data/private")
    gcs.access.permit(SIGNED, "data/cached")
    gcs.put("data/private", SECRET)
    cache.verify(gcs.put("data/cached", b"cached"))
    gcs.log.clear()

    assert cache.get("data/private", **credentials).body == SECRET
    assert cache.get("data/cached", **credentials).status == 403

    sent = credentials.get("headers", {}).get("Authorization", "")
    assert [request.headers.get("authorization") for request in gcs.requests()] == [sent, sent]
    assert_hidden(cache, "data/private")
    assert_not_on_disk(cache, SECRET, SIGNATURE.encode())


@pytest.mark.parametrize("target", ["/data", "/data/"])
def test_form_upload_goes_as_it_is_since_its_policy_signs_it(gcs, cache, target):
    fields = {"key": "cached", "policy": "e30=", "x-goog-signature": SIGNATURE, "file": "new"}
    parts = (f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{fields[name]}\r\n' for name in fields)
    form = "".join([*parts, "--edge--\r\n"]).encode()
    cache.verify(gcs.put("data/cached", b"cached"))

    assert cache.request("POST", target, form, {"Content-Type": "multipart/form-data; boundary=edge"}).status == 204

    (request,) = gcs.requests("POST")
    assert (request.target, request.headers.get("authorization")) == (target, "")
    assert cache.get("data/cached").body == b"new"


def test_object_whose_type_is_that_of_a_form_is_still_written_as_the_daemon(gcs, cache):
    content_type = {"Content-Type": "multipart/form-data; boundary=edge"}

    assert cache.request("PUT", "/data/saved", b"form", content_type).status == 200
    assert cache.request("POST", "/data/saved?uploads", b"", content_type).status == 200
    assert cache.request("POST", "/data/saved", b"", content_type | {"x-goog-resumable": "start"}).status == 201


def test_what_an_encryption_key_opened_is_not_shared(cache):
    key = key_headers(KEY)
    assert cache.put("data/sealed", SECRET, headers=key).status == 200

    for api in APIS:
        reply = cache.get("data/sealed", api=api, headers=key)
        assert (reply.body, reply.cache_status) == (SECRET, BYPASS)
    assert cache.stat("data/sealed", headers=key).cache_status == BYPASS

    for api in APIS:
        assert cache.get("data/sealed", api=api).status == 400
        assert cache.get("data/sealed", api=api, headers=key_headers(bytes(32))).status == 400
    assert_not_on_disk(cache, SECRET, key["x-goog-encryption-key"].encode())


def test_daemons_token_goes_to_the_upstream_only(gcs, cache, make_origin):
    elsewhere = make_origin()
    gcs.put("data/x", b"ours")
    gcs.inject(Status(307, headers={"Location": f"{elsewhere.url}/data/x"}), path="data/moved", times=None)
    host = elsewhere.url.removeprefix("http://")

    assert cache.get("data/moved").status != 200
    assert cache.put("data/moved", b"new").status != 200
    assert cache.get("data/x", headers={"Host": host}).body == b"ours"
    for target in [f"{elsewhere.url}/data?acl", f"//{host}/data/x", f"@{host}/data/x"]:
        send_raw(cache, f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())

    assert not elsewhere.requests()


def test_cache_files_are_private_whatever_the_umask(gcs, make_cache, tmp_path):
    cache = make_cache(cache_dir=tmp_path / "new/cache", wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    cache.verify(gcs.put_synthetic("data/large", 3 * MIB))
    cache.wait_for_disk()
    cache.stop()

    assert cache.cache_files()
    for path in [cache.cache_dirs[0], *cache.cache_dirs[0].rglob("*")]:
        assert path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) == 0, path


def test_cache_files_are_private_in_a_directory_that_is_not(gcs, make_cache, tmp_path):
    (tmp_path / "ssd").mkdir(0o755)
    cache = make_cache(cache_dir=tmp_path / "ssd", wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    cache.verify(gcs.put_synthetic("data/large", 3 * MIB))
    cache.wait_for_disk()
    cache.stop()

    assert {path.stat().st_mode & 0o077 for path in cache.cache_files()} == {0}


# Each failure gets a daemon of its own, because a warning is logged only once in a while.
@pytest.mark.parametrize("secret_in", ["token", "query-token", "api-key", "url", "hmac", "key", "session", "part"])
def test_failed_call_leaves_no_secret_in_the_log_or_the_reports(gcs, cache, secret_in):
    token = gcs.access.issue_token(ALICE)
    session = cache.start_upload("data/x").headers["location"]
    [upload_id] = parse_qs(urlsplit(session).query)["upload_id"]
    target, headers = {
        "token": ("/data/x", {"Authorization": f"Bearer {token}"}),
        "query-token": (f"/data/x?access_token={token}", {}),
        "api-key": (f"/storage/v1/b/data/o/x?key={SIGNATURE}", {}),
        "url": (f"/data/x?X-Goog-Signature={SIGNATURE}", {}),
        "hmac": ("/data/x", HMAC),
        "key": ("/data/x", key_headers(KEY)),
        "session": (session.removeprefix(cache.url), {}),
        "part": (f"/data/x?partNumber=1&uploadId={upload_id}", {}),
    }[secret_in]
    gcs.inject(Reset(), "PUT", times=None)

    replies = [
        cache.request("PUT", target, b"bytes", headers),
        cache.request("PUT", target, b"bytes", headers | {"Host": "site.invalid"}),
        cache.request("PUT", target, b"", headers | {"Content-Length": "many"}),
    ]
    assert [reply.status for reply in replies] == [503, 403, 400]
    cache.wait_for_log("PUT gs://data")

    replies += [cache.request("GET", f"/_gcscache/{route}") for route in ["status", "metrics"]]
    cache.stop()
    visible = cache.log + "".join(f"{reply.headers.lines}{reply.body!r}" for reply in replies)
    secrets = [*gcs.access.issued, SIGNATURE, key_headers(KEY)["x-goog-encryption-key"], upload_id]
    assert not [secret for secret in secrets if secret in visible]


def test_clients_token_neither_splits_the_cache_nor_is_kept(gcs, cache, alice):
    version = gcs.put("data/shared", b"shared")
    alice.verify(version)

    assert cache.verify(version) == HIT
    assert {request.identity for request in gcs.requests()} == {VM_IDENTITY}
    assert_not_on_disk(cache, *(token.encode() for token in gcs.access.issued))
