"""Batches of JSON calls."""

import re
from collections.abc import Callable
from http.client import responses

from tests.origin.api.parsing import mime_parts, split_head
from tests.origin.errors import GcsError
from tests.origin.http.messages import Headers, Request, Response

MAX_CALLS = 100
BOUNDARY = "batch_fake_origin"


def run_batch(request: Request, dispatch: Callable[[Request], Response]) -> Response:
    calls = [(headers.get("content-id"), _inner_request(request, part)) for headers, part in mime_parts(request)]
    if not 1 <= len(calls) <= MAX_CALLS:
        raise GcsError(400, f"A batch holds between 1 and {MAX_CALLS} calls.")
    body = b""
    for content_id, inner in calls:
        if inner.raw_path.startswith("/storage/v1/") and inner.query.get("alt") != "media":
            response = dispatch(inner)
        else:
            response = GcsError(400, "A batch cannot hold uploads, downloads or other batches.").response("json")
        lines = [f"--{BOUNDARY}", "Content-Type: application/http"]
        lines += [f"Content-ID: <response-{content_id.strip('<>')}>"] if content_id else []
        lines += ["", f"HTTP/1.1 {response.status} {responses.get(response.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in response.headers]
        lines += [f"Content-Length: {response.length}", "", ""]
        body += b"".join(["\r\n".join(lines).encode(errors="replace"), *response.chunks, b"\r\n"])
    return Response.of(200, f"multipart/mixed; boundary={BOUNDARY}", body + f"--{BOUNDARY}--\r\n".encode())


def _inner_request(outer: Request, part: bytes) -> Request:
    lines, body = split_head(part)
    words = lines[0].decode(errors="replace").split() if lines else []
    if len(words) < 2:
        raise GcsError(400, "A part of the batch has no request line.")
    own = Headers.parse(lines[1:])
    inherited = [(n, v) for n, v in outer.headers.lines if n not in own and not n.lower().startswith("content-")]
    inner = Request(words[0], re.sub("^https?://[^/]*", "", words[1]), Headers(own.lines + inherited))
    inner.query = outer.query | inner.query
    inner.attach_body(iter([body]))
    return inner
