"""The request log, and the patterns that select requests from it and for faults."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tests.origin.http.messages import Request


@dataclass(frozen=True)
class Match:
    """Selects requests. Whatever is left out matches everything."""

    method: str | None = None
    path: str | None = None  # `bucket/name`, or a prefix followed by `*`
    operation: str | None = None
    covering: int | None = None  # an offset that the request's range must include
    where: Callable[[Request], bool] | None = None

    def __call__(self, request: Request) -> bool:
        return (
            self.method in (None, request.method)
            and self.operation in (None, request.operation)
            and self._matches_path(request.path)
            and (self.covering is None or request.covers(self.covering))
            and (self.where is None or self.where(request))
        )

    def _matches_path(self, path: str) -> bool:
        if self.path is not None and self.path.endswith("*"):
            return path.startswith(self.path[:-1])
        return self.path in (None, path)


class RequestLog:
    """Holds each request from its arrival. With `keep` off it holds only those under way, and the totals."""

    def __init__(self, keep: bool) -> None:
        self._keep = keep
        self._lock = threading.Lock()
        self._requests: list[Request] = []
        self._active: set[Request] = set()
        self._operations: Counter[str] = Counter()
        self._sent_bytes = 0
        self._received_bytes = 0
        self.most_at_once = 0

    def begin(self, request: Request) -> None:
        with self._lock:
            if self._keep:
                self._requests.append(request)
            self._active.add(request)
            self._operations[request.operation] += 1
            self.most_at_once = max(self.most_at_once, len(self._active))

    def end(self, request: Request) -> None:
        with self._lock:
            self._active.remove(request)
            self._sent_bytes += request.sent_bytes
            self._received_bytes += request.received_bytes
            request.finished = True

    def select(self, match: Match) -> list[Request]:
        with self._lock:
            requests = list(self._requests)
        return [request for request in requests if match(request)]

    def clear(self) -> None:
        """Forgets the requests so far. The totals go on."""
        with self._lock:
            self._requests.clear()
            self.most_at_once = len(self._active)

    def totals(self) -> dict[str, Any]:
        with self._lock:
            return {
                "requests": self._operations.total(),
                "operations": dict(self._operations),
                "active": len(self._active),
                "sent_bytes": self._sent_bytes + sum(request.sent_bytes for request in self._active),
                "received_bytes": self._received_bytes + sum(request.received_bytes for request in self._active),
            }
