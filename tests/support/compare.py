"""Holds the daemon's replies against the origin's."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tests.origin.http.messages import Headers
from tests.support.client import Client, Reply

# These describe the hop, not the answer.
_IGNORED = {"cache-status", "connection", "date", "server", "transfer-encoding"}
_API_TYPES = ("application/json; charset", "application/xml; charset", "multipart/mixed", "text/html; charset")


@dataclass(frozen=True)
class Difference:
    what: str
    ours: Any
    theirs: Any


def essence(reply: Reply, client: Client) -> tuple[int, dict[str, list[str]], bytes]:
    """All of a reply that must not depend on who sent it."""
    ignored = set(_IGNORED)
    body = reply.body
    if reply.headers.get("content-type").startswith(_API_TYPES):
        ignored.add("content-length")
        body = body.replace(client.url.encode(), b"URL")
        body = re.sub(rb"\\u[0-9A-F]{4}", lambda escape: escape[0].lower(), body)
        # No client follows the Location of a completed XML multipart upload, so it may name GCS.
        body = re.sub(rb"<Location>(URL|http://[^/]*)", b"<Location>", body)
    if reply.status in (204, 304):
        ignored |= {"content-length", "etag"}
    names = {name.lower() for name, _ in reply.headers.lines} - ignored
    return reply.status, {name: reply.headers.get_all(name) for name in sorted(names)}, body


def differences(ours: Reply, cache: Client, theirs: Reply, direct: Client, is_head: bool) -> list[Difference]:
    """The status first, then the headers, then the body."""
    if not is_head and "content-length" not in theirs.headers:
        # The daemon may add the length to a body that GCS sent in chunks.
        lengths = [("Content-Length", length) for length in ours.headers.get_all("content-length")]
        theirs = replace(theirs, headers=Headers([*theirs.headers.lines, *lengths]))
    our_status, our_headers, our_body = essence(ours, cache)
    their_status, their_headers, their_body = essence(theirs, direct)
    parts = [Difference("status", our_status, their_status)]
    for name in sorted(our_headers | their_headers):
        parts.append(Difference(f"header {name}", our_headers.get(name), their_headers.get(name)))
    parts.append(Difference("body", our_body, their_body))
    return [part for part in parts if part.ours != part.theirs]


def same(cache: Client, direct: Client, ask: Callable[..., Reply], *arguments: Any, **options: Any) -> Reply:
    """Calls `ask`, such as `Client.get`, on both. Demands equal replies, and returns the daemon's."""
    ours, theirs = ask(cache, *arguments, **options), ask(direct, *arguments, **options)
    if found := differences(ours, cache, theirs, direct, ask is Client.head):
        call = f"{ask.__name__}{arguments!r:.300} {options}"
        raise AssertionError(f"the {found[0].what} differs in {call}\ndaemon: {ours}\norigin: {theirs}")
    return ours
