"""Listing objects, in JSON and XML."""

import base64
import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from tests.origin.api.backend import Backend
from tests.origin.api.fields import check_fields
from tests.origin.api.parsing import flag, integer
from tests.origin.api.resources import json_reply, object_renderer, rfc3339, selected_fields, xml_reply
from tests.origin.errors import GcsError, element
from tests.origin.http.messages import Request, Response
from tests.origin.store import Bucket, Version, after_prefix


@dataclass
class Scan:
    prefix: str
    delimiter: str
    limit: int
    after: str = ""
    start: str = ""
    end: str = ""
    glob: re.Pattern[str] | None = None
    trailing_delimiter: bool = False


@dataclass
class Page:
    items: list[Version] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)
    last: str = ""
    truncated: bool = False


def list_json(gcs: Backend, request: Request) -> Response:
    query = request.query
    bucket = gcs.authorize(request, "list", query.get("prefix", ""))
    scan = Scan(
        prefix=query.get("prefix", ""),
        delimiter=query.get("delimiter", ""),
        limit=min(integer(query.get("maxResults")) or 1000, gcs.page_size),
        after=_decode_token(query.get("pageToken", "")),
        start=query.get("startOffset", ""),
        end=query.get("endOffset", ""),
        glob=_compile_glob(query["matchGlob"]) if query.get("matchGlob") else None,
        trailing_delimiter=flag(request, "includeTrailingDelimiter"),
    )
    folders = flag(request, "includeFoldersAsPrefixes")
    if (scan.glob and scan.delimiter not in ("", "/")) or (folders and scan.delimiter != "/"):
        raise GcsError(400, "The only supported delimiter with these parameters is '/'.")
    selection = selected_fields(request)
    check_fields(selection, ("kind", "nextPageToken", "prefixes", "items"))
    render = object_renderer(gcs.url, request, selection.get("items", {}))

    with gcs.store.lock:
        page = _list(bucket, scan, flag(request, "versions"), flag(request, "softDeleted"), folders)
    listing: dict[str, Any] = {
        "kind": "storage#objects",
        "nextPageToken": page.truncated and _encode_token(page.last),
        "prefixes": page.prefixes,
        "items": [render(version) for version in page.items],
    }
    return json_reply(request, {key: value for key, value in listing.items() if value})


def list_xml(gcs: Backend, request: Request) -> Response:
    query = request.query
    bucket = gcs.authorize(request, "list", query.get("prefix", ""))
    second_form = query.get("list-type") == "2"
    marker = query.get("start-after" if second_form else "marker", "")
    scan = Scan(
        prefix=query.get("prefix", ""),
        delimiter=query.get("delimiter", ""),
        limit=min(integer(query.get("max-keys")) or 1000, gcs.page_size),
        after=_decode_token(query.get("continuation-token", "")) or marker,
    )
    with gcs.store.lock:
        page = _list(bucket, scan, flag(request, "versions"), soft_deleted=False, folders=False)

    def name(tag: str, text: str) -> str:
        return element(tag, quote(text) if query.get("encoding-type") == "url" else text)

    parts = [element("Name", bucket.name), name("Prefix", scan.prefix)]
    parts.append(element("KeyCount", len(page.items) + len(page.prefixes)) if second_form else name("Marker", marker))
    if page.truncated:
        token = element("NextContinuationToken", _encode_token(page.last))
        parts.append(token if second_form else name("NextMarker", page.last))
    if scan.delimiter:
        parts.append(name("Delimiter", scan.delimiter))
    if query.get("encoding-type") == "url":
        parts.append(element("EncodingType", "url"))
    parts.append(element("IsTruncated", str(page.truncated).lower()))
    for version in page.items:
        parts += [
            "<Contents>",
            name("Key", version.name),
            element("Generation", version.generation),
            element("MetaGeneration", version.metageneration),
            element("LastModified", rfc3339(version.created)),
            element("ETag", version.xml_etag),
            element("Size", version.size),
            "</Contents>",
        ]
    parts += [f"<CommonPrefixes>{name('Prefix', prefix)}</CommonPrefixes>" for prefix in page.prefixes]
    return xml_reply("ListBucketResult", "".join(parts))


def _list(bucket: Bucket, scan: Scan, versions: bool, soft_deleted: bool, folders: bool) -> Page:
    live = {} if soft_deleted else bucket.live
    retired: dict[str, list[Version]] = {}
    if soft_deleted or versions:
        for key, version in sorted((bucket.soft_deleted if soft_deleted else bucket.noncurrent).items()):
            retired.setdefault(key[0], []).append(version)
    extra_names = retired.keys() | (bucket.folders if folders else set())
    names = sorted(live.keys() | extra_names) if extra_names or soft_deleted else bucket.names

    page = Page()
    for name, is_prefix in _walk(names, scan):
        items = []
        if not is_prefix or scan.trailing_delimiter:
            items = retired.get(name, []) + ([live[name]] if name in live else [])
        if not items and not is_prefix:
            continue  # the folder that is being listed
        if len(page.items) + len(page.prefixes) >= scan.limit:
            page.truncated = True
            break
        page.items += items
        page.prefixes += [name] if is_prefix else []
        page.last = name
    return page


def _walk(names: list[str], scan: Scan) -> Iterator[tuple[str, bool]]:
    """Yields names and common prefixes in order, and which of the two each is."""
    position = max(bisect.bisect_left(names, max(scan.prefix, scan.start)), bisect.bisect_right(names, scan.after))
    while position < len(names):
        name = names[position]
        if not name.startswith(scan.prefix) or (scan.end and name >= scan.end):
            return
        position += 1
        cut = name.find(scan.delimiter, len(scan.prefix)) if scan.delimiter else -1
        if cut >= 0:
            name = name[: cut + len(scan.delimiter)]
            position = bisect.bisect_left(names, after_prefix(name))
        if name > scan.after and (scan.glob is None or scan.glob.fullmatch(name)):
            yield name, cut >= 0


def _compile_glob(glob: str) -> re.Pattern[str]:
    plain = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(?:", "}": ")"}
    pattern = ""
    depth = 0
    for token in re.findall(r"\\.|\*\*/?|\[[^]]+]|.", glob, re.DOTALL):
        depth += (token == "{") - (token == "}")
        if token in plain:
            pattern += plain[token]
        elif token == "," and depth:
            pattern += "|"
        elif token.startswith("[") and len(token) > 1:
            pattern += re.sub(r"^\[!", "[^", token)
        else:
            pattern += re.escape(token[-1])
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error:
        raise GcsError(400, "Invalid glob pattern.") from None


def _encode_token(name: str) -> str:
    return base64.b64encode(name.encode()).decode()


def _decode_token(token: str) -> str:
    try:
        return base64.b64decode(token, validate=True).decode()
    except ValueError:
        raise GcsError(400, "Invalid page token.") from None
