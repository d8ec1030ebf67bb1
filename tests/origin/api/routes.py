"""Finds a request's handler, and notes in the request its API, operation, bucket and name.

For a copy, rewrite, move or rename those are the destination's; the source is in `arguments`."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote

from tests.origin.access import ANONYMOUS, SIGNED
from tests.origin.api import buckets, copies, edits, folders, listing, multipart, reads, resumable, uploads
from tests.origin.api.backend import Backend
from tests.origin.api.batch import run_batch
from tests.origin.api.parsing import check_bucket_name, json_body
from tests.origin.errors import GcsError
from tests.origin.http.messages import Request, Response

Handler = Callable[[Backend, Request], Response]
Route = tuple[str, Handler]  # the operation's name in the log, and its handler

_VIRTUAL_HOST_SUFFIX = ".storage.googleapis.com"
_JSON_PATH = re.compile(r"(/download|/upload|/resumable/upload|/batch)?/storage/v1(/.*)?")
_UPLOAD_PATH = re.compile(r"/b/([^/]+)/o")

# Methods, path under /storage/v1, operation, handler.
_JSON_CALLS: list[tuple[str, str, str, Handler]] = [
    ("GET HEAD", "/b/{bucket}/o/{name}", "stat", reads.stat),
    ("GET", "/b/{bucket}/o/?", "list", listing.list_json),
    ("PATCH", "/b/{bucket}/o/{name}", "patch", edits.patch),
    ("PUT", "/b/{bucket}/o/{name}", "patch", edits.update),
    ("DELETE", "/b/{bucket}/o/{name}", "delete", edits.delete),
    ("POST", "/b/{bucket}/o/bulkRestore", "restore", buckets.bulk_restore),
    ("POST", "/b/{bucket}/o/{name}/restore", "restore", copies.restore),
    ("POST", "/b/{bucket}/o/{name}/compose", "compose", copies.compose_json),
    ("POST", "/b/{source_bucket}/o/{source}/copyTo/b/{bucket}/o/{name}", "copy", copies.copy_json),
    ("POST", "/b/{source_bucket}/o/{source}/rewriteTo/b/{bucket}/o/{name}", "rewrite", copies.rewrite),
    ("POST", "/b/{bucket}/o/{source}/moveTo/o/{name}", "move", copies.move),
    ("GET", "/b/{bucket}/o/{name}/acl(?:/{entity})?", "acl", edits.get_acl),
    ("POST PUT PATCH DELETE", "/b/{bucket}/o/{name}/acl(?:/{entity})?", "acl", edits.set_acl_entry),
    ("GET", "/b/{bucket}/o/{name}/iam", "acl", edits.get_policy),
    ("PUT", "/b/{bucket}/o/{name}/iam", "acl", edits.touch),
    ("GET", "/b/?", "bucket", buckets.list_all),
    ("POST", "/b/?", "bucket", buckets.create),
    ("GET", "/b/{bucket}/?", "bucket", buckets.get),
    ("PATCH PUT", "/b/{bucket}", "bucket", buckets.patch),
    ("DELETE", "/b/{bucket}/?", "bucket", buckets.delete),
    ("GET", "/b/{bucket}/iam", "bucket", buckets.get_policy),
    ("PUT", "/b/{bucket}/iam", "bucket", buckets.set_policy),
    ("GET", "/b/{bucket}/storageLayout", "bucket", buckets.storage_layout),
    ("GET", "/b/{bucket}/operations/{id}", "bucket", buckets.get_operation),
    ("GET", "/b/{bucket}/folders", "folder", folders.list_all),
    ("POST", "/b/{bucket}/folders", "folder", folders.create),
    ("GET", "/b/{bucket}/folders/{name}", "folder", folders.get),
    ("DELETE", "/b/{bucket}/folders/{name}", "folder", folders.delete),
    ("POST", "/b/{bucket}/folders/{name}/deleteRecursive", "folder", folders.delete_recursively),
    ("POST", "/b/{bucket}/folders/{source}/renameTo/folders/{name}", "folder", folders.rename),
]
_JSON_ROUTES = [
    (methods.split(), re.compile(re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", path)), operation, handler)
    for methods, path, operation, handler in _JSON_CALLS
]

# Methods, the query parameter or header that tells the call from others, operation, handler. The first match wins.
_XML_OBJECT_CALLS: list[tuple[str, str, str, Handler]] = [
    ("GET", "uploadId", "list-parts", multipart.list_parts),
    ("GET", "acl", "acl", edits.get_acl),
    ("GET HEAD", "", "read", reads.read),
    ("PUT POST", "upload_id", "upload-chunk", resumable.put_chunk),
    ("DELETE", "upload_id", "upload-cancel", resumable.cancel),
    ("POST", "x-goog-resumable", "upload-start", resumable.start),
    ("POST", "uploads", "multipart-start", multipart.start),
    ("PUT", "uploadId", "multipart-part", multipart.put_part),
    ("POST", "uploadId", "multipart-complete", multipart.complete),
    ("DELETE", "uploadId", "multipart-abort", multipart.abort),
    ("PUT", "compose", "compose", copies.compose_xml),
    ("PUT", "acl", "acl", edits.touch),
    ("PUT", "retention", "patch", edits.touch),
    ("PUT", "x-goog-copy-source", "copy", copies.copy_xml),
    ("PUT", "", "upload", uploads.upload_xml),
    ("DELETE", "", "delete", edits.delete),
]
_XML_BUCKET_CALLS: list[tuple[str, str, str, Handler]] = [
    ("GET", "uploads", "list-uploads", multipart.list_uploads),
    ("GET HEAD", "", "list", listing.list_xml),
    ("POST", "delete", "delete", edits.delete_many),
    ("POST", "", "upload", uploads.upload_form),
    ("DELETE", "", "bucket", buckets.delete),
]


def route(gcs: Backend, request: Request) -> Callable[[], Response]:
    request.identity = gcs.access.identify(request)
    try:
        request.operation, handler = _find(gcs, request)
    except GcsError as error:
        return partial(error.response, request.api)

    def call() -> Response:
        try:
            return handler(gcs, request)
        except GcsError as error:
            return error.response(request.api)

    return call


def _find(gcs: Backend, request: Request) -> Route:
    host = request.headers.get("host").partition(":")[0]
    if host.endswith(_VIRTUAL_HOST_SUFFIX):
        return _find_xml(request, f"/{host.removesuffix(_VIRTUAL_HOST_SUFFIX)}{request.raw_path}")
    found = _JSON_PATH.fullmatch(request.raw_path)
    if not found:
        return _find_xml(request, request.raw_path)

    request.api = "json"
    prefix, path = found[1] or "", found[2] or ""
    if prefix == "/batch" and request.method == "POST":
        return "batch", _batch
    if prefix.endswith("/upload"):
        return _find_upload(gcs, request, path)
    return _find_json(request, path)


def _find_json(request: Request, path: str) -> Route:
    method = request.method
    if method == "POST":
        method = request.headers.get("x-http-method-override", method)
    for methods, pattern, operation, handler in _JSON_ROUTES:
        if method in methods and (found := pattern.fullmatch(path)):
            request.arguments = {key: _decode(value) for key, value in found.groupdict().items() if value}
            request.bucket = request.arguments.get("bucket", "")
            request.name = request.arguments.get("name", "")
            if operation == "stat" and request.query.get("alt") == "media":
                request.api = "media"
                return "read", reads.read
            return operation, handler
    raise GcsError(404)


def _find_upload(gcs: Backend, request: Request, path: str) -> Route:
    found = _UPLOAD_PATH.fullmatch(path)
    if not found:
        raise GcsError(404)
    request.bucket = _decode(found[1])
    if "upload_id" in request.query:
        upload = gcs.resumable_uploads.get(request.query["upload_id"])
        request.name = upload.draft.name if upload else ""
        cancels = request.method == "DELETE"
        return ("upload-cancel", resumable.cancel) if cancels else ("upload-chunk", resumable.put_chunk)
    if request.method != "POST":
        raise GcsError(405)

    request.name = request.query.get("name", "")
    kind = request.query.get("uploadType", "media")
    if kind == "resumable":
        request.name = request.name or str(json_body(request).get("name", ""))
        return "upload-start", resumable.start
    if kind == "multipart":
        request.name = request.name or str(uploads.split_multipart(request)[0].get("name", ""))
        return "upload", uploads.upload_multipart
    if kind == "media":
        return "upload", uploads.upload_media
    raise GcsError(400, f"Unsupported uploadType: {kind}")


def _find_xml(request: Request, path: str) -> Route:
    request.api = "xml"
    bucket, _, name = path[1:].partition("/")
    request.bucket, request.name = _decode(bucket), _decode(name)
    check_bucket_name(request.bucket)
    for methods, marker, operation, handler in _XML_OBJECT_CALLS if name else _XML_BUCKET_CALLS:
        if request.method in methods.split() and (not marker or marker in request.query or marker in request.headers):
            if handler is uploads.upload_form:
                form, request.name, _ = uploads.split_form(request)
                if "x-goog-signature" in form and request.identity == ANONYMOUS:
                    request.identity = SIGNED
            return operation, handler
    raise GcsError(405)


def _batch(gcs: Backend, request: Request) -> Response:
    return run_batch(request, lambda inner: route(gcs, inner)())


def _decode(segment: str) -> str:
    try:
        return unquote(segment.encode().decode(), errors="strict")
    except UnicodeError:
        raise GcsError(400, "The name is not valid UTF-8.", code="InvalidObjectName") from None
