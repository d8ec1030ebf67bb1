"""An HTTP client that sends exactly what it is told to: it never retries, follows a redirect or decodes a body."""

import contextlib
import http.client
import json
import socket
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from tests.origin.http.messages import Headers
from tests.origin.store import Version

TIMEOUT = 60.0
PIECE_BYTES = 1024 * 1024

# The ways to ask for an object's bytes.
APIS = ("xml", "json", "download")

Body = bytes | Iterable[bytes] | None  # an iterable is sent chunked, unless the headers give its length
HeaderMap = Mapping[str, str] | None
Span = tuple[int, int] | str | None  # start and end as in a slice, or the text of a Range header


def target(path: str, api: str = "xml", **query: object) -> str:
    """The request target for `bucket/name`. `api` is one of APIS, or "metadata" for the JSON resource."""
    bucket, _, name = path.partition("/")
    resource = f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}"
    stem = {"xml": f"/{quote(path)}", "json": resource, "download": f"/download{resource}", "metadata": resource}[api]
    if api in ("json", "download"):
        query = {"alt": "media"} | query
    return f"{stem}?{urlencode(query, quote_via=quote)}" if query else stem


@dataclass(repr=False)
class Reply:
    status: int
    headers: Headers
    body: bytes

    @property
    def cache_status(self) -> str:
        return self.headers.get("cache-status")

    def json(self) -> Any:
        return json.loads(self.body)

    def __repr__(self) -> str:
        return f"<{self.status} {self.headers.lines} {self.body[:300]!r}, {len(self.body)} B>"


class Download:
    """A response whose body is yet to be read. A body that is cut raises IncompleteRead or ConnectionError."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        self.status = response.status
        self.headers = Headers(response.getheaders())
        self._response = response

    def read(self, size: int | None = None) -> bytes:
        """So many bytes, or fewer at the end of the body; by default all the rest."""
        data = self._response.read(size)
        if size is not None and len(data) < size and self._response.length:
            raise http.client.IncompleteRead(data, self._response.length)
        return data

    def expect(self, version: Version, start: int = 0, end: int | None = None) -> None:
        """Demands that the next bytes be this part of the object, and holds only a piece of them at a time."""
        assert self.status in (200, 206), f"{self.status} {self.read()!r}"
        end = version.size if end is None else end
        for offset in range(start, end, PIECE_BYTES):
            wanted = version.read(offset, min(offset + PIECE_BYTES, end))
            if self.read(len(wanted)) != wanted:
                raise AssertionError(f"wrong bytes in the {len(wanted)} at {offset} of {version.path}")


class Client:
    """Speaks to the daemon or the origin, on a new connection for each request, so threads can share it.

    A `path` is `bucket/name`, and further keywords are query parameters."""

    def __init__(self, url: str, headers: HeaderMap = None) -> None:
        self.url = url
        self._headers = dict(headers or {})
        self._kept: http.client.HTTPConnection | None = None

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or 80

    @contextlib.contextmanager
    def session(self, receive_buffer: int | None = None) -> Iterator["Client"]:
        """A client for one thread that keeps one connection. A small buffer makes a slow reader stall its server."""
        client = Client(self.url, self._headers)
        client._kept = self._connect(receive_buffer)
        with contextlib.closing(client._kept):
            yield client

    @contextlib.contextmanager
    def stream(self, method: str, target: str, body: Body = None, headers: HeaderMap = None) -> Iterator[Download]:
        """`target` may be a whole URL of this server. Leaving the block before the body's end hangs up."""
        target = target.removeprefix(self.url)
        assert target.startswith("/"), f"{target} is not at {self.url}"
        connection = self._kept or self._connect()
        finished = False
        try:
            connection.request(method, target, body, self._headers | dict(headers or {}))
            with connection.getresponse() as response:
                yield Download(response)
                finished = response.isclosed()
        finally:
            if not (self._kept and finished):
                connection.close()

    def request(self, method: str, target: str, body: Body = None, headers: HeaderMap = None) -> Reply:
        with self.stream(method, target, body, headers) as download:
            return Reply(download.status, download.headers, download.read())

    def get(self, path: str, span: Span = None, *, api: str = "xml", headers: HeaderMap = None, **query: Any) -> Reply:
        return self.request("GET", target(path, api, **query), None, _with_range(headers, span))

    def head(self, path: str, span: Span = None, *, api: str = "xml", headers: HeaderMap = None, **query: Any) -> Reply:
        return self.request("HEAD", target(path, api, **query), None, _with_range(headers, span))

    def download(
        self, path: str, span: Span = None, *, api: str = "xml", headers: HeaderMap = None, **query: Any
    ) -> contextlib.AbstractContextManager[Download]:
        return self.stream("GET", target(path, api, **query), None, _with_range(headers, span))

    def verify(self, version: Version, span: tuple[int, int] | None = None, *, api: str = "xml", **query: Any) -> str:
        """Reads the object or a part of it, and demands exactly this version's bytes. Returns the Cache-Status."""
        start, end = span or (0, version.size)
        with self.download(version.path, span, api=api, **query) as download:
            download.expect(version, start, min(end, version.size))
            assert download.read() == b"", f"too many bytes of {version.path}"
            return download.headers.get("cache-status")

    def stat(self, path: str, *, headers: HeaderMap = None, **query: Any) -> Reply:
        return self.request("GET", target(path, "metadata", **query), None, headers)

    def list(self, bucket: str, *, headers: HeaderMap = None, **query: Any) -> Reply:
        suffix = f"?{urlencode(query, quote_via=quote)}" if query else ""
        return self.request("GET", f"/storage/v1/b/{bucket}/o{suffix}", None, headers)

    def put(self, path: str, body: Body, *, api: str = "xml", headers: HeaderMap = None, **query: Any) -> Reply:
        if api == "xml":
            return self.request("PUT", target(path, **query), body, headers)
        return self.request("POST", _upload_target(path, "media", query), body, headers)

    def start_upload(self, path: str, *, headers: HeaderMap = None, **query: Any) -> Reply:
        """Opens a resumable upload on the JSON API. The reply's Location takes the chunks."""
        return self.request("POST", _upload_target(path, "resumable", query), b"", headers)

    def delete(self, path: str, *, api: str = "xml", headers: HeaderMap = None, **query: Any) -> Reply:
        return self.request("DELETE", target(path, "xml" if api == "xml" else "metadata", **query), None, headers)

    def send_json(self, method: str, target: str, value: object, headers: HeaderMap = None) -> Reply:
        headers = {"Content-Type": "application/json"} | dict(headers or {})
        return self.request(method, target, json.dumps(value).encode(), headers)

    def _connect(self, receive_buffer: int | None = None) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(*self.address, timeout=TIMEOUT)
        if receive_buffer:
            # Before connecting, because the handshake settles the window's scale.
            connection.sock = socket.socket()
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
            connection.sock.settimeout(TIMEOUT)
            connection.sock.connect(self.address)
        return connection


def _with_range(headers: HeaderMap, span: Span) -> dict[str, str]:
    if isinstance(span, tuple):
        span = f"bytes={span[0]}-{span[1] - 1}"
    return dict(headers or {}) | ({"Range": span} if span else {})


def _upload_target(path: str, kind: str, query: dict[str, Any]) -> str:
    bucket, _, name = path.partition("/")
    return f"/upload/storage/v1/b/{bucket}/o?{urlencode({'uploadType': kind, 'name': name} | query, quote_via=quote)}"
