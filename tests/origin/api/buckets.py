"""Calls on whole buckets. Looking at one takes the permission to list it."""

from typing import Any

from tests.origin.api.backend import Backend
from tests.origin.api.parsing import check_bucket_name, integer, json_body
from tests.origin.api.resources import json_reply, rfc3339
from tests.origin.checksum import encode_base64
from tests.origin.errors import GcsError, precondition_failed
from tests.origin.http.messages import Request, Response
from tests.origin.store import Bucket, merge_patch


def get(gcs: Backend, request: Request) -> Response:
    return json_reply(request, _resource(gcs, gcs.authorize(request, "list")))


def list_all(gcs: Backend, request: Request) -> Response:
    gcs.access.check(request, "list", "", "")
    prefix = request.query.get("prefix", "")
    items = [_resource(gcs, bucket) for name, bucket in sorted(gcs.store.buckets.items()) if name.startswith(prefix)]
    return json_reply(request, {"kind": "storage#buckets"} | ({"items": items} if items else {}))


def create(gcs: Backend, request: Request) -> Response:
    properties = merge_patch({}, json_body(request))
    name = properties.pop("name", "")
    gcs.access.check(request, "write", name, "")
    check_bucket_name(name)
    with gcs.store.lock:
        if name in gcs.store.buckets:
            raise GcsError(409, "Your previous request to create the named bucket succeeded and you already own it.")
        return json_reply(request, _resource(gcs, gcs.store.create_bucket(name, properties)))


def patch(gcs: Backend, request: Request) -> Response:
    changes = json_body(request)
    with gcs.store.lock:
        bucket = gcs.authorize(request, "write")
        if integer(request.query.get("ifMetagenerationMatch")) not in (None, bucket.metageneration):
            raise precondition_failed()
        bucket.properties = merge_patch(bucket.properties, changes)
        bucket.metageneration += 1
        return json_reply(request, _resource(gcs, bucket))


def delete(gcs: Backend, request: Request) -> Response:
    with gcs.store.lock:
        bucket = gcs.authorize(request, "write")
        if bucket.live or bucket.noncurrent:
            raise GcsError(409, "The bucket you tried to delete is not empty.", code="BucketNotEmpty")
        del gcs.store.buckets[bucket.name]
    return Response(204, [])


def get_policy(gcs: Backend, request: Request) -> Response:
    return _policy_reply(request, gcs.authorize(request, "list"))


def set_policy(gcs: Backend, request: Request) -> Response:
    """The policy is kept and shown, but `Access` alone decides who may do what."""
    policy = json_body(request)
    with gcs.store.lock:
        bucket = gcs.authorize(request, "write")
        if policy.get("etag") not in (None, bucket.policy["etag"]):
            raise precondition_failed()
        bucket.metageneration += 1
        bucket.policy = policy | {"etag": _etag(bucket)}
        return _policy_reply(request, bucket)


def storage_layout(gcs: Backend, request: Request) -> Response:
    bucket = gcs.authorize(request, "list", request.query.get("prefix", ""))
    shown = ("location", "locationType", "hierarchicalNamespace", "customPlacementConfig")
    layout = {key: bucket.properties[key] for key in shown if key in bucket.properties}
    return json_reply(request, {"kind": "storage#storageLayout", "bucket": bucket.name} | layout)


def bulk_restore(gcs: Backend, request: Request) -> Response:
    """Restores the newest soft-deleted version of every name."""
    overwrite = json_body(request).get("allowOverwrite")
    with gcs.store.lock:
        bucket = gcs.authorize(request, "write")
        for name, old in {version.name: version for version in bucket.soft_deleted.values()}.items():
            if overwrite or name not in bucket.live:
                gcs.store.create(bucket, name, old.content, old.properties, key_sha256=old.key_sha256)
    return finished_operation(gcs, request, {})


def finished_operation(gcs: Backend, request: Request, result: dict[str, Any]) -> Response:
    operation_id = gcs.new_id()
    name = f"projects/_/buckets/{request.bucket}/operations/{operation_id}"
    gcs.operations[operation_id] = {"kind": "storage#operation", "name": name, "done": True, "response": result}
    return json_reply(request, gcs.operations[operation_id])


def get_operation(gcs: Backend, request: Request) -> Response:
    gcs.authorize(request, "list")
    if request.arguments["id"] not in gcs.operations:
        raise GcsError(404)
    return json_reply(request, gcs.operations[request.arguments["id"]])


def _etag(bucket: Bucket) -> str:
    return encode_base64(bytes([8, bucket.metageneration % 128]))


def _resource(gcs: Backend, bucket: Bucket) -> dict[str, Any]:
    return bucket.properties | {
        "kind": "storage#bucket",
        "selfLink": f"{gcs.url}/storage/v1/b/{bucket.name}",
        "id": bucket.name,
        "name": bucket.name,
        "projectNumber": "1",
        "metageneration": str(bucket.metageneration),
        "etag": _etag(bucket),
        "timeCreated": rfc3339(bucket.created),
        "updated": rfc3339(bucket.created),
    }


def _policy_reply(request: Request, bucket: Bucket) -> Response:
    about = {"kind": "storage#policy", "resourceId": f"projects/_/buckets/{bucket.name}"}
    return json_reply(request, bucket.policy | about)
