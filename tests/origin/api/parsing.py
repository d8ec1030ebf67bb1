"""Parameters and bodies of requests. Whatever is malformed is a 400."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from tests.origin.errors import GcsError
from tests.origin.http.messages import Headers, Request

_BLANK_LINE = re.compile(rb"(?:^|\r?\n)\r?\n")


def integer(text: object) -> int | None:
    """An empty value counts as absent."""
    if text is None or text == "":
        return None
    if not re.fullmatch(r"[0-9]{1,19}", str(text)) or int(str(text)) >= 1 << 63:
        raise GcsError(400, f"Invalid long value: '{text}'.")
    return int(str(text))


def flag(request: Request, name: str) -> bool:
    return request.query.get(name, "").lower() == "true"


def decoded_body(request: Request) -> bytes:
    if request.headers.get("content-encoding") != "gzip":
        return request.read_body()
    try:
        return gzip.decompress(request.read_body())
    except (OSError, EOFError, zlib.error):
        raise GcsError(400, "Bad Request") from None


def json_object(data: bytes) -> dict[str, Any]:
    try:
        value = {} if data.strip() in (b"", b"null") else json.loads(data)  # rclone sends null with a rewrite
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise GcsError(400, "Parse Error", reason="parseError")
    return value


def json_body(request: Request) -> dict[str, Any]:
    return json_object(decoded_body(request))


def xml_body(request: Request) -> ElementTree.Element:
    """With namespaces removed."""
    try:
        root = ElementTree.fromstring(request.read_body())
    except ElementTree.ParseError:
        raise GcsError(400, "The XML you provided was not well-formed.", code="MalformedXML") from None
    for node in root.iter():
        node.tag = node.tag.rpartition("}")[2]
    return root


def split_head(message: bytes) -> tuple[list[bytes], bytes]:
    """The lines before the first blank one, and the bytes after it."""
    blank = _BLANK_LINE.search(message)
    return (message[: blank.start()].splitlines(), message[blank.end() :]) if blank else (message.splitlines(), b"")


def mime_parts(request: Request) -> Iterator[tuple[Headers, bytes]]:
    """Clients frame parts with CRLF or a bare LF, and may put the boundary in single quotes."""
    found = re.search(r"""boundary=(?:"([^"]+)"|'([^']+)'|([^;\s]+))""", request.headers.get("content-type"))
    if not found:
        raise GcsError(400, "Missing boundary in multipart Content-Type.")
    marker = b"--" + (found[1] or found[2] or found[3]).encode()
    _, _, body = decoded_body(request).partition(marker)
    # The first line's ending tells which, so that data that ends in CR keeps it.
    newline = b"\r\n" if body.startswith(b"\r\n") else b"\n"
    *parts, epilogue = body.split(newline + marker)
    if not epilogue.startswith(b"--"):
        raise GcsError(400, "Missing end boundary in multipart body.")
    for part in parts:
        lines, content = split_head(part.removeprefix(newline))
        yield Headers.parse(lines), content


def check_object_name(name: str) -> None:
    if not name:
        raise GcsError(400, "Required parameter: name", reason="required")
    if (
        len(name.encode(errors="replace")) > 1024
        or re.search("[\r\n\ud800-\udfff]", name)
        or name in (".", "..")
        or name.startswith(".well-known/acme-challenge/")
    ):
        raise GcsError(400, "The specified object name is not valid.", code="InvalidObjectName")


def check_bucket_name(name: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]", name) or max(map(len, name.split("."))) > 63:
        raise GcsError(400, "The specified bucket is not valid.", code="InvalidBucketName")
