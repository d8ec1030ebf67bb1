"""Adapts the tests' comparison of replies to a real service, and puts each difference into words."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from tests.conformance.service import explain
from tests.origin.http.messages import Headers
from tests.support.client import Client, Reply
from tests.support.compare import Difference, differences

# GCS gives these another value in every reply, or they describe its front end.
PER_REQUEST = ("age", "alt-svc", "date", "expires", "server", "x-guploader-uploadid")
_TEXT_BYTES_MAX = 2000


def compare(ours: Reply, cache: Client, theirs: Reply, direct: Client, is_head: bool) -> Iterator[Difference]:
    """A status that differs is the only difference, since the others follow from it."""
    if ours.status != theirs.status:
        yield Difference(f"status ({ours.status}, not {theirs.status})", explain(ours), explain(theirs))
        return
    # The daemon must point links at itself. GCS may name any of its hosts.
    ours, theirs = _stable(ours, re.escape(cache.url)), _stable(theirs, r'https?://[^/"]+')
    for found in differences(ours, cache, theirs, direct, is_head):
        if found.what == "body":
            yield from _compare_bodies(f"body of a {ours.status}", found.ours, found.theirs)
        else:
            what = re.sub(r"(?<=x-goog-meta-).*", "*", found.what)
            yield Difference(what, _header_text(found.ours), _header_text(found.theirs))


def summary(data: bytes) -> str:
    """Short text as it is, and anything else by its size and hash."""
    text = data[: _TEXT_BYTES_MAX + 1].decode(errors="replace")
    if len(data) <= _TEXT_BYTES_MAX and "\ufffd" not in text:
        return repr(text)
    return f"{len(data)} bytes with MD5 {hashlib.md5(data).hexdigest()}"


def _stable(reply: Reply, link_host: str) -> Reply:
    headers = Headers(line for line in reply.headers.lines if line[0].lower() not in PER_REQUEST)
    return Reply(reply.status, headers, re.sub(f'("(?:self|media)Link": ?"){link_host}'.encode(), rb"\1", reply.body))


def _header_text(values: list[str] | None) -> str:
    return "absent" if values is None else " and ".join(map(repr, values))


def _compare_bodies(what: str, ours: bytes, theirs: bytes) -> list[Difference]:
    """Of two JSON objects, the fields that differ. Of two listings, those of the first items that do."""
    try:
        found = list(_compare_fields("field ", json.loads(ours), json.loads(theirs)))
    except (ValueError, TypeError):
        return [Difference(what, summary(ours), summary(theirs))]
    return found or [Difference("layout of the JSON", summary(ours), summary(theirs))]


def _compare_fields(label: str, ours: Any, theirs: Any) -> Iterator[Difference]:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        raise TypeError
    for name in sorted(ours | theirs):
        if (name in ours, ours.get(name)) == (name in theirs, theirs.get(name)):
            continue
        if name == "items" and len(ours.get(name) or []) == len(theirs.get(name) or []) > 0:
            first = next(pair for pair in zip(ours[name], theirs[name], strict=True) if pair[0] != pair[1])
            yield from _compare_fields("listed field ", *first)
        else:
            yield Difference(label + name, _field_text(ours, name), _field_text(theirs, name))


def _field_text(resource: dict[str, Any], name: str) -> str:
    return json.dumps(resource[name], ensure_ascii=False) if name in resource else "absent"
