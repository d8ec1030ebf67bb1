"""Resumable sessions driven by hand, and what a parallel upload must not leave behind."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from tests.origin import Origin
from tests.support.client import Body, Client, HeaderMap, Reply
from tests.support.daemon import Daemon
from tests.support.waiting import wait_until

CONFIG = "[rule checkpoints]\nprefix = gs://data/ckpt/\nparallel-upload = yes\n"
PART = 5 * 1024 * 1024


class Session:
    def __init__(self, client: Client, path: str, headers: HeaderMap = None, query: Any = (), **resource: Any) -> None:
        bucket, _, name = path.partition("/")
        target = f"/upload/storage/v1/b/{bucket}/o?{urlencode({'uploadType': 'resumable'} | dict(query))}"
        self.opening = client.send_json("POST", target, {"name": name} | resource, headers)
        self.location = self.opening.headers.get("location")
        self._client = client

    def send(self, content_range: str, body: Body = b"", headers: HeaderMap = None) -> Reply:
        headers = {"Content-Range": f"bytes {content_range}"} | dict(headers or {})
        return self._client.request("PUT", self.location, body, headers)

    def chunk(self, data: bytes, start: int, end: int | None = None, headers: HeaderMap = None) -> Reply:
        """Sends that slice of the whole object. Without an end, it is the last."""
        piece = data[start:end]
        return self.send(f"{start}-{start + len(piece) - 1}/{'*' if end else len(data)}", piece, headers)

    def in_parts(self, data: bytes) -> "Session":
        """Sends the first byte alone, after which the upload is parallel however small it turns out to be."""
        assert self.chunk(data, 0, 1).status == 308
        return self

    def received(self) -> int:
        reply = self.send("*/*")
        assert reply.status == 308, reply
        return int(reply.headers.get("range", "0--1").partition("-")[2]) + 1

    def cancel(self) -> Reply:
        return self._client.request("DELETE", self.location)


def multipart_body(resource: Mapping[str, Any], data: bytes) -> tuple[bytes, dict[str, str]]:
    """The body of a multipart upload, and its headers."""
    head = f"--edge\r\nContent-Type: application/json\r\n\r\n{json.dumps(resource)}\r\n--edge\r\n"
    body = head.encode() + b"Content-Type: model/weights\r\n\r\n" + data + b"\r\n--edge--\r\n"
    return body, {"Content-Type": "multipart/related; boundary=edge"}


def wait_until_nothing_is_staged(gcs: Origin, cache: Daemon) -> None:
    def is_clean() -> bool:
        staged = [path for bucket in list(gcs.store.buckets) for path in gcs.paths(f"{bucket}/.gcscache")]
        return not (staged or gcs.backend.multipart_uploads or list(cache.settings["state_dir"].glob("uploads/*")))

    wait_until(is_clean, "parts, staged objects and their records are gone")
