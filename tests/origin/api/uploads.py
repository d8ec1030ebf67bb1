"""Uploads that take one request: JSON media and multipart, XML PUT and HTML forms."""

import re
from typing import Any

from tests.origin.api import drafts
from tests.origin.api.backend import Backend
from tests.origin.api.parsing import decoded_body, json_object, mime_parts
from tests.origin.api.resources import object_reply
from tests.origin.content import receive
from tests.origin.errors import GcsError
from tests.origin.http.messages import Headers, Request, Response


def upload_media(gcs: Backend, request: Request) -> Response:
    resource = {"contentType": request.headers.get("content-type")} | resource_from_query(request)
    draft = drafts.begin(gcs, request, resource)
    draft.hashes |= drafts.claimed_hashes(request)
    compressed = request.headers.get("content-encoding") == "gzip"
    content = receive([decoded_body(request)] if compressed else request.stream_body(), gcs.spool)
    return object_reply(gcs.url, request, drafts.commit(gcs, draft, content))


def upload_multipart(gcs: Backend, request: Request) -> Response:
    resource, data = split_multipart(request)
    draft = drafts.begin(gcs, request, resource | resource_from_query(request))
    draft.hashes |= drafts.claimed_hashes(request)
    return object_reply(gcs.url, request, drafts.commit(gcs, draft, receive([data], gcs.spool)))


def upload_xml(gcs: Backend, request: Request) -> Response:
    draft = drafts.begin(gcs, request, drafts.resource_from_headers(request.headers))
    draft.hashes |= drafts.claimed_hashes(request)
    return drafts.xml_write_reply(drafts.commit(gcs, draft, receive(request.stream_body(), gcs.spool)))


def upload_form(gcs: Backend, request: Request) -> Response:
    form, _, data = split_form(request)
    draft = drafts.begin(gcs, request, drafts.resource_from_headers(form))
    status = {"200": 200, "201": 201}.get(form.get("success_action_status"), 204)
    return drafts.xml_write_reply(drafts.commit(gcs, draft, receive([data], gcs.spool)), status)


def resource_from_query(request: Request) -> dict[str, Any]:
    return {key: request.query[key] for key in ("contentEncoding", "kmsKeyName") if request.query.get(key)}


def split_multipart(request: Request) -> tuple[dict[str, Any], bytes]:
    parts = list(mime_parts(request))
    if len(parts) != 2:
        raise GcsError(400, f"Invalid multipart request with {len(parts)} mime parts.")
    (_, description), (headers, data) = parts
    resource = json_object(description)
    return resource | {"contentType": resource.get("contentType") or headers.get("content-type")}, data


def split_form(request: Request) -> tuple[Headers, str, bytes]:
    """The fields before the file, the object's name, and the file."""
    fields: list[tuple[str, str]] = []
    for headers, data in mime_parts(request):
        disposition = dict(re.findall(r'(\w+)="([^"]*)"', headers.get("content-disposition")))
        if disposition.get("name") == "file":
            form = Headers(fields)
            return form, form.get("key").replace("${filename}", disposition.get("filename", "")), data
        fields.append((disposition.get("name", ""), data.decode(errors="replace")))
    raise GcsError(400, "The form has no file.")
