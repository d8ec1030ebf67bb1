"""Holds the daemon's replies against the origin's."""

import re
from collections.abc import Callable
from typing import Any

from tests.origin.http.messages import Headers
from tests.support.client import Client, Reply

# These describe the hop, not the answer.
_IGNORED = {"cache-status", "connection", "date", "server", "transfer-encoding"}
_API_TYPES = ("application/json; charset", "application/xml; charset", "multipart/mixed", "text/html; charset")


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


def same(cache: Client, direct: Client, ask: Callable[..., Reply], *arguments: Any, **options: Any) -> Reply:
    """Calls `ask`, such as `Client.get`, on both. Demands equal replies, and returns the daemon's."""
    ours, theirs = ask(cache, *arguments, **options), ask(direct, *arguments, **options)
    if ask is not Client.head and "content-length" not in theirs.headers:
        # The daemon may add the length to a body that GCS sent in chunks.
        theirs.headers = Headers(
            [*theirs.headers.lines, *(("Content-Length", n) for n in ours.headers.get_all("content-length"))]
        )
    context = f"{ask.__name__}{arguments!r:.300} {options}\ndaemon: {ours}\norigin: {theirs}"
    for our_part, their_part in zip(essence(ours, cache), essence(theirs, direct), strict=True):
        if our_part != their_part:
            raise AssertionError(context)
    return ours
