"""Resumable uploads, on both APIs."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from tests.origin.api import drafts
from tests.origin.api.backend import Backend, ResumableUpload
from tests.origin.api.parsing import integer, json_body
from tests.origin.api.resources import object_renderer, object_reply, selected_fields
from tests.origin.api.uploads import resource_from_query
from tests.origin.content import Joined, receive
from tests.origin.errors import GcsError
from tests.origin.http.messages import Request, Response

QUANTUM = 256 * 1024
_CONTENT_RANGE = re.compile(r"bytes (?:\*|([0-9]+)-(-1|[0-9]+|\*))/([0-9]+|\*)")
_TEXT_TYPE = "text/plain; charset=utf-8"


def start(gcs: Backend, request: Request) -> Response:
    xml = request.api == "xml"
    if xml:
        resource = drafts.resource_from_headers(request.headers)
    else:
        resource = json_body(request) | resource_from_query(request)
        resource["contentType"] = resource.get("contentType") or request.headers.get("x-upload-content-type")
        object_renderer(gcs.url, request, selected_fields(request))  # refuses unknown fields now, not at the end
    draft = drafts.begin(gcs, request, resource)
    upload_id = gcs.new_id()
    gcs.resumable_uploads[upload_id] = ResumableUpload(
        draft, total=integer(request.headers.get("x-upload-content-length"))
    )
    location = f"{gcs.url}{request.raw_path}?{urlencode(request.query | {'upload_id': upload_id})}"
    headers = [("Location", location), ("X-GUploader-UploadID", upload_id)]
    return Response.of(201 if xml else 200, _TEXT_TYPE, b"", headers)


def put_chunk(gcs: Backend, request: Request) -> Response:
    upload = _find(gcs, request)
    if upload.outcome is None:
        _receive(gcs, request, upload)
    with gcs.store.lock:
        if upload.outcome is None and upload.size == upload.total:
            _finish(gcs, request, upload)

    if isinstance(upload.outcome, GcsError):
        return upload.outcome.response(request.api)
    if upload.outcome is not None:
        xml = request.api == "xml"
        return drafts.xml_write_reply(upload.outcome) if xml else object_reply(gcs.url, request, upload.outcome)
    headers = [("Range", f"bytes=0-{upload.size - 1}")] if upload.size else []
    if request.headers.get("x-guploader-no-308") == "yes":
        return Response.of(200, _TEXT_TYPE, b"", [*headers, ("X-Http-Status-Code-Override", "308")])
    return Response.of(308, _TEXT_TYPE, b"", headers)


def cancel(gcs: Backend, request: Request) -> Response:
    upload = _find(gcs, request)
    cancelled = GcsError(499, "The upload was cancelled.")
    with gcs.store.lock:
        upload.outcome = upload.outcome or cancelled
        upload.pieces = []
    return Response(204, []) if request.api == "xml" else cancelled.response(request.api)


def _find(gcs: Backend, request: Request) -> ResumableUpload:
    """The id is the only credential that a session needs."""
    if request.query["upload_id"] not in gcs.resumable_uploads:
        raise GcsError(404, "No such upload.", code="NoSuchUpload")
    return gcs.resumable_uploads[request.query["upload_id"]]


def _receive(gcs: Backend, request: Request, upload: ResumableUpload) -> None:
    found = _CONTENT_RANGE.fullmatch(request.headers.get("content-range", "bytes 0-*/*"))
    if not found:
        raise GcsError(400, "Failed to parse Content-Range header.")
    total = upload.total if found[3] == "*" else int(found[3])
    end = None if found[2] in (None, "*") else int(found[2]) + 1
    if total is not None and (upload.total not in (None, total) or max(end or 0, upload.size) > total):
        upload.outcome = GcsError(400, "The upload's size does not match its declared total.")
        return
    if found[1] is None:
        upload.total = total
        return

    first, stored = int(found[1]), upload.size
    if first > stored:
        raise GcsError(503, f"The upload offset is {first}, which exceeds already uploaded size of {stored}.")
    keep_until = end
    if end is not None and end != total:
        if end - first < QUANTUM:
            raise GcsError(400, f"The number of bytes uploaded is required to be equal or greater than {QUANTUM}.")
        keep_until = end - end % QUANTUM

    md5 = upload.md5.copy()
    piece = receive(_new_bytes(request, first, stored, keep_until, md5), gcs.spool)
    if end is not None and request.received_bytes != end - first:
        raise GcsError(400, "The size of the body does not match the Content-Range header.")
    with gcs.store.lock:
        if upload.size != stored:
            raise GcsError(503, "Another request has written to this upload.")
        upload.pieces.append(piece)
        upload.md5 = md5
        upload.size += piece.size
        upload.total = upload.size if end is None and total is None else total


def _new_bytes(request: Request, position: int, start: int, end: int | None, md5: Any) -> Iterator[bytes]:
    """The part of the body that lies between two offsets of the object. The body begins at `position`."""
    for chunk in request.stream_body():
        wanted = chunk[max(start - position, 0) : None if end is None else max(end - position, 0)]
        position += len(chunk)
        md5.update(wanted)
        yield wanted


def _finish(gcs: Backend, request: Request, upload: ResumableUpload) -> None:
    draft = upload.draft
    if "x-goog-hash" in request.headers:
        draft.hashes |= drafts.claimed_hashes(request)
    if metadata := drafts.custom_metadata(request.headers):
        draft.properties["metadata"] = draft.properties.get("metadata", {}) | metadata
    try:
        upload.outcome = drafts.commit(gcs, draft, Joined(upload.pieces, upload.md5.digest()))
    except GcsError as error:
        upload.outcome = error
    upload.pieces = []
