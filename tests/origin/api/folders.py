"""Folders of hierarchical buckets."""

from dataclasses import replace
from typing import Any

from tests.origin.api.backend import Backend
from tests.origin.api.buckets import finished_operation
from tests.origin.api.parsing import check_object_name, json_body
from tests.origin.api.resources import json_reply, rfc3339
from tests.origin.errors import GcsError
from tests.origin.http.messages import Request, Response
from tests.origin.store import Bucket


def get(gcs: Backend, request: Request) -> Response:
    bucket, folder = _existing(gcs, request, "list", request.name)
    return json_reply(request, _resource(bucket, folder))


def list_all(gcs: Backend, request: Request) -> Response:
    prefix = request.query.get("prefix", "")
    with gcs.store.lock:
        bucket = _hierarchical(gcs, request, "list", prefix)
        items = [_resource(bucket, folder) for folder in _folders_under(bucket, prefix)]
    return json_reply(request, {"kind": "storage#folders"} | ({"items": items} if items else {}))


def create(gcs: Backend, request: Request) -> Response:
    name = json_body(request).get("name", "")
    check_object_name(name)
    with gcs.store.lock:
        bucket, folder = _absent(gcs, request, name)
        bucket.add_folders(folder)
    return json_reply(request, _resource(bucket, folder))


def delete(gcs: Backend, request: Request) -> Response:
    with gcs.store.lock:
        bucket, folder = _existing(gcs, request, "write", request.name)
        if bucket.names_under(folder) or _folders_under(bucket, folder) != [folder]:
            raise GcsError(409, "The folder you tried to delete is not empty.")
        bucket.folders.remove(folder)
    return Response(204, [])


def delete_recursively(gcs: Backend, request: Request) -> Response:
    with gcs.store.lock:
        bucket, folder = _existing(gcs, request, "write", request.name)
        for name in bucket.names_under(folder):
            gcs.store.delete(bucket, bucket.live[name], by_generation=False)
        bucket.folders.difference_update(_folders_under(bucket, folder))
    return finished_operation(gcs, request, {})


def rename(gcs: Backend, request: Request) -> Response:
    """Atomic, and the objects keep their generations."""
    with gcs.store.lock:
        bucket, old = _existing(gcs, request, "write", request.arguments["source"])
        _, new = _absent(gcs, request, request.name)
        if new.startswith(old):
            raise GcsError(400, "A folder cannot be moved into itself.")
        for folder in _folders_under(bucket, old):
            bucket.folders.remove(folder)
            bucket.add_folders(new + folder.removeprefix(old))
        for name in bucket.names_under(old):
            bucket.link(replace(bucket.unlink(name), name=new + name.removeprefix(old)))
    return finished_operation(gcs, request, _resource(bucket, new))


def _hierarchical(gcs: Backend, request: Request, permission: str, name: str) -> Bucket:
    bucket = gcs.authorize(request, permission, name)
    if not bucket.hierarchical:
        raise GcsError(409, "The bucket does not support hierarchical namespace.")
    return bucket


def _existing(gcs: Backend, request: Request, permission: str, name: str) -> tuple[Bucket, str]:
    folder = name.removesuffix("/") + "/"
    bucket = _hierarchical(gcs, request, permission, folder)
    if folder not in bucket.folders:
        raise GcsError(404, "The folder does not exist.")
    return bucket, folder


def _absent(gcs: Backend, request: Request, name: str) -> tuple[Bucket, str]:
    folder = name.removesuffix("/") + "/"
    bucket = _hierarchical(gcs, request, "write", folder)
    if folder in bucket.folders:
        raise GcsError(409, "The folder already exists.")
    return bucket, folder


def _folders_under(bucket: Bucket, prefix: str) -> list[str]:
    return sorted(folder for folder in bucket.folders if folder.startswith(prefix))


def _resource(bucket: Bucket, folder: str) -> dict[str, Any]:
    return {
        "kind": "storage#folder",
        "id": f"{bucket.name}/{folder}",
        "bucket": bucket.name,
        "name": folder,
        "metageneration": "1",
        "createTime": rfc3339(bucket.created),
        "updateTime": rfc3339(bucket.created),
    }
