"""Requests and responses."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

Chunk = bytes | memoryview
HeaderList = list[tuple[str, str]]

LOGGED_BODY_BYTES = 64 * 1024


class Hangup(Exception):
    """Ends the connection, with a TCP reset if asked."""

    def __init__(self, reset: bool = False) -> None:
        self.reset = reset


class Headers:
    """Header lines in their order. Look-ups ignore case and join repeated lines with commas."""

    def __init__(self, lines: Iterable[tuple[str, str]] = ()) -> None:
        self.lines = list(lines)
        self._joined: dict[str, str] = {}
        for name, value in self.lines:
            key = name.lower()
            self._joined[key] = f"{self._joined[key]},{value}" if key in self._joined else value

    @classmethod
    def parse(cls, lines: Iterable[bytes]) -> "Headers":
        parts = (line.decode(errors="surrogateescape").partition(":") for line in lines)
        return cls((name, value.strip(" \t\r\n")) for name, _, value in parts)

    def get(self, name: str, default: str = "") -> str:
        return self._joined.get(name.lower(), default)

    def get_all(self, name: str) -> list[str]:
        return [value for key, value in self.lines if key.lower() == name.lower()]

    def __getitem__(self, name: str) -> str:
        return self._joined[name.lower()]

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._joined

    def __repr__(self) -> str:
        return f"Headers({self.lines!r})"


class Request:
    """One request, and what became of it. The request log holds these."""

    def __init__(self, method: str, target: str, headers: Headers, connection: int = 0) -> None:
        self.method = method
        self.target = target  # exactly as it was sent
        self.headers = headers
        self.connection = connection  # numbered from 1
        self.arrived = time.monotonic()
        self.raw_path, _, query = target.partition("?")
        self.query = dict(parse_qsl(query, keep_blank_values=True)) if query else {}

        # Filled in by routing.
        self.api = ""
        self.operation = "unknown"
        self.bucket = ""
        self.name = ""
        self.arguments: dict[str, str] = {}
        self.identity: str | None = None
        self.omits_zero_size = False
        self.size_lag = 0

        # Of a gRPC call.
        self.message: Any = None  # the first
        self.seconds_allowed: float | None = None  # by its deadline

        # Set by faults.
        self.ignore_range = False
        self.shift_range = False

        # The outcome. The byte counts are of bodies, and grow while the transfer runs.
        self.status: int | None = None
        self.body = b""  # its first LOGGED_BODY_BYTES
        self.received_bytes = 0
        self.sent_bytes = 0
        self.finished = False
        self.aborted = False

        self._unread: Iterator[bytes] = iter(())
        self._whole_body: bytes | None = None

    @property
    def path(self) -> str:
        """`bucket/name` of the object that the call reads or writes, or the bucket alone."""
        return f"{self.bucket}/{self.name}" if self.name else self.bucket

    def covers(self, offset: int) -> bool:
        """Whether the request asks for this byte. A suffix range never counts: its start is unknown."""
        first, _, last = self.headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")
        return first.isdigit() and int(first) <= offset and (not last.isdigit() or offset <= int(last))

    def attach_body(self, chunks: Iterator[bytes]) -> None:
        self._unread = chunks

    def stream_body(self) -> Iterator[bytes]:
        """The part of the body that has not been read yet."""
        for chunk in self._unread:
            if self.received_bytes < LOGGED_BODY_BYTES:
                self.body += chunk[: LOGGED_BODY_BYTES - self.received_bytes]
            self.received_bytes += len(chunk)
            yield chunk

    def read_body(self) -> bytes:
        if self._whole_body is None:
            self._whole_body = b"".join(self.stream_body())
        return self._whole_body

    def release_body(self) -> None:
        self._unread = iter(())
        self._whole_body = None

    def __repr__(self) -> str:
        span = f" [{self.headers['range']}]" if "range" in self.headers else ""
        ending = ", aborted" if self.aborted else "" if self.finished else ", under way"
        return f"<{self.method} {self.target}{span} as {self.identity}: {self.status}, {self.sent_bytes} B{ending}>"


@dataclass
class Response:
    status: int
    headers: HeaderList
    chunks: Iterable[Chunk] = ()
    length: int | None = 0  # None sends the body chunked

    @classmethod
    def of(cls, status: int, content_type: str, body: bytes, headers: Iterable[tuple[str, str]] = ()) -> "Response":
        return cls(status, [("Content-Type", content_type), *headers], (body,), len(body))

    @classmethod
    def json(cls, status: int, value: Any, headers: Iterable[tuple[str, str]] = (), pretty: bool = False) -> "Response":
        if pretty:
            text = json.dumps(value, ensure_ascii=False, indent=2) + "\n"
        else:
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        return cls.of(status, "application/json; charset=UTF-8", text.encode(errors="replace"), headers)
