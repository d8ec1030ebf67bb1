"""Bucket administration and signed requests reach GCS exactly as the client made them."""

import json

import pytest

from tests.origin import SIGNED, VM_IDENTITY, Status
from tests.support import BYPASS, HIT

V4_QUERY = "X-Goog-Algorithm=GOOG4-RSA-SHA256&X-Goog-Credential=a%40b%2f2026&X-Goog-Expires=60&X-Goog-Signature=0a"
SIGNATURES = {
    "v4": (f"?{V4_QUERY}", {}),
    "v2": ("?GoogleAccessId=a%40b&Expires=1&Signature=c%2Bd%3D", {}),
    "hmac": ("", {"Authorization": "AWS4-HMAC-SHA256 Credential=a, Signature=0a", "x-amz-date": "20260101T000000Z"}),
}


def test_bucket_administration(gcs, cache):
    lifecycle = {"rule": [{"action": {"type": "Delete"}, "condition": {"age": 30}}]}
    bindings = [{"role": "roles/storage.objectViewer", "members": ["group:ml@example.com"]}]
    bucket = "/storage/v1/b/fresh"
    calls = [
        ("POST", "/storage/v1/b?project=p", {"name": "fresh"}, {"name": "fresh"}),
        ("PATCH", f"{bucket}?ifMetagenerationMatch=1", {"lifecycle": lifecycle}, {"lifecycle": lifecycle}),
        ("PATCH", bucket, {"versioning": {"enabled": True}}, {"versioning": {"enabled": True}}),
        ("GET", f"{bucket}?projection=full", None, {"lifecycle": lifecycle, "selfLink": cache.url + bucket}),
        ("PUT", f"{bucket}/iam", {"bindings": bindings}, {"bindings": bindings}),
        ("GET", f"{bucket}/iam?optionsRequestedPolicyVersion=3", None, {"bindings": bindings}),
        ("GET", f"{bucket}/storageLayout?alt=json", None, {"locationType": "region"}),
        ("GET", "/storage/v1/b?project=p", None, {"kind": "storage#buckets"}),
    ]

    for method, target, value, expected in calls:
        body = json.dumps(value, indent=3).encode() if value else b""
        reply = cache.request(method, target, body)

        assert reply.status == 200 and expected.items() <= reply.json().items(), reply
        seen = gcs.requests()[-1]
        assert (seen.method, seen.target, seen.body, seen.identity) == (method, target, body, VM_IDENTITY)
    assert len(gcs.requests()) == len(calls)


def test_calls_that_the_daemon_has_never_heard_of_are_forwarded(gcs, cache):
    cache.verify(gcs.put("data/a", b"abc"))

    for method, target in [
        ("GET", "/storage/v1/projects/p/serviceAccount"),
        ("POST", "/storage/v1/b/data/somethingNew?x=%2f"),
        ("GET", "/storage/v1/b/data/o/a/somethingNew"),
        ("GET", "/data/a?acl"),
        ("PUT", "/data?lifecycle"),
    ]:
        gcs.inject(Status(200, b"as asked"), method, where=lambda seen, target=target: seen.target == target)
        assert cache.request(method, target).body == b"as asked", target


@pytest.mark.parametrize("kind", SIGNATURES)
def test_signed_read_is_forwarded_untouched_and_shares_nothing(gcs, cache, kind):
    query, headers = SIGNATURES[kind]
    target = f"/data/dir%2fa%2Db{query}"
    version = gcs.put("data/dir/a-b", b"abc")

    for reads_before in range(2):
        gcs.log.clear()
        reply = cache.request("GET", target, None, headers)

        assert (reply.body, reply.cache_status) == (b"abc", BYPASS)
        [seen] = gcs.requests()
        assert (seen.target, seen.identity) == (target, SIGNED)
        assert seen.headers.get("authorization") == headers.get("Authorization", "")
        assert (cache.verify(version) == HIT) == bool(reads_before)

    gcs.access.permit(SIGNED, "")
    assert cache.request("GET", target, None, headers).status == 403


@pytest.mark.parametrize("kind", SIGNATURES)
def test_signed_write_gains_no_header_and_is_seen(gcs, cache, kind):
    query, headers = SIGNATURES[kind]
    headers = headers | {"User-Agent": "signer"}
    cache.verify(gcs.put("data/a", b"old"))

    assert cache.request("PUT", f"/data/a{query}", b"new", headers).status == 200

    [seen] = gcs.requests("PUT")
    sent = {"host", "accept-encoding", "content-length", *map(str.lower, headers)}
    assert {name.lower() for name, _ in seen.headers.lines} <= sent
    assert {name: seen.headers[name] for name in headers} == headers
    assert seen.identity == SIGNED
    assert cache.get("data/a").body == b"new"


def test_empty_bearer_token_counts_as_none(gcs, cache):
    assert cache.put("data/a", b"abc", headers={"Authorization": "Bearer "}).status == 200

    assert [seen.identity for seen in gcs.requests("PUT")] == [VM_IDENTITY]
