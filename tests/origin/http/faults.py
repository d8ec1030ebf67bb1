"""The ways in which an answer can go wrong, and gates that hold one until a test lets it go."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from tests.origin.http.connection import Connection
from tests.origin.http.messages import Chunk, Hangup, Request, Response


class Fault:
    def intercept(self, request: Request, connection: Connection) -> Response | None:
        """Runs before the call is carried out. A response takes the call's place."""
        return None

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        """Runs after the call is carried out, and before any of the response is sent."""
        return response


class InjectedStatus(Exception):
    """Asks the service for an error in the format of the API that was called."""

    def __init__(self, status: int, headers: dict[str, str]) -> None:
        self.status = status
        self.headers = list(headers.items())


@dataclass
class Status(Fault):
    """Answers with this status, by default with the API's own error body. With `applied`, the call takes effect."""

    status: int
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)
    applied: bool = False

    def intercept(self, request: Request, connection: Connection) -> Response | None:
        return None if self.applied else self._response()

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        return self._response() if self.applied else response

    def _response(self) -> Response:
        if self.body is None:
            raise InjectedStatus(self.status, self.headers)
        return Response(self.status, list(self.headers.items()), (self.body,), len(self.body))


@dataclass
class Reset(Fault):
    """Resets the connection: before the call takes effect, or after so many bytes of the response's body."""

    after_bytes: int | None = None

    def intercept(self, request: Request, connection: Connection) -> None:
        if self.after_bytes is None:
            raise Hangup(reset=True)

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        return _interrupt(response, self.after_bytes or 0, lambda: _hang_up(reset=True))


@dataclass
class LoseReply(Fault):
    """Carries out the call, then resets the connection without answering."""

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        raise Hangup(reset=True)


@dataclass
class ShortBody(Fault):
    """Closes the connection in good order after so many bytes of the body; by default, half of them."""

    after_bytes: int | None = None

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        return _interrupt(response, _or_middle(self.after_bytes, response), lambda: _hang_up(reset=False))


@dataclass
class CloseAfterReply(Fault):
    """Sends the whole body, then closes the connection unannounced and in good order, as one that has idled is."""

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        def chunks() -> Iterator[Chunk]:
            yield from response.chunks
            connection.send_close_notify()
            raise Hangup

        return replace(response, chunks=chunks())


@dataclass
class Stall(Fault):
    """Goes silent before the headers or after so many bytes of the body; by default until the peer hangs up."""

    seconds: float = float("inf")
    after_bytes: int | None = None

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        return _interrupt(response, self.after_bytes, lambda: _wait(threading.Event(), connection, self.seconds))


@dataclass
class IgnoreRange(Fault):
    """Answers a ranged read with 200 and the whole object."""

    def intercept(self, request: Request, connection: Connection) -> None:
        request.ignore_range = True


@dataclass
class WrongRange(Fault):
    """Answers with a range one byte off the one asked for. Only `Content-Range` gives it away."""

    def intercept(self, request: Request, connection: Connection) -> None:
        request.shift_range = True


@dataclass
class FlipByte(Fault):
    """Inverts the byte at this position in the response's body; by default the middle one."""

    position: int | None = None

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        return replace(response, chunks=self._flip(response.chunks, _or_middle(self.position, response)))

    @staticmethod
    def _flip(chunks: Iterable[Chunk], position: int) -> Iterator[Chunk]:
        for chunk in chunks:
            if 0 <= position < len(chunk):
                yield b"".join((chunk[:position], bytes([chunk[position] ^ 0xFF]), chunk[position + 1 :]))
            else:
                yield chunk
            position -= len(chunk)


class Gate(Fault):
    """Holds requests until it is opened, which leaving its `with` block does."""

    def __init__(self, before_call: bool, after_bytes: int | None) -> None:
        self.held: list[Request] = []  # every request that has reached the gate
        self._before_call = before_call
        self._after_bytes = after_bytes
        self._opened = threading.Event()
        self._arrival = threading.Condition()

    @property
    def is_open(self) -> bool:
        return self._opened.is_set()

    def wait_until_reached(self, count: int = 1, timeout: float = 20) -> Request:
        """Waits for the count-th request, and returns it."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.held) >= count, timeout):
                raise TimeoutError(f"{len(self.held)} of {count} requests reached the gate in {timeout} s")
            return self.held[count - 1]

    def open(self) -> None:
        self._opened.set()

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *_: object) -> None:
        self.open()

    def intercept(self, request: Request, connection: Connection) -> None:
        if self._before_call:
            self._arrive(request)
            # Even if its sender has given up: a write that takes effect late is what this gate is for.
            self._opened.wait()

    def alter(self, request: Request, response: Response, connection: Connection) -> Response:
        def hold() -> None:
            self._arrive(request)
            _wait(self._opened, connection, float("inf"))

        return response if self._before_call else _interrupt(response, self._after_bytes, hold)

    def _arrive(self, request: Request) -> None:
        with self._arrival:
            self.held.append(request)
            self._arrival.notify_all()


def _hang_up(reset: bool) -> None:
    raise Hangup(reset)


def _or_middle(position: int | None, response: Response) -> int:
    return (response.length or 0) // 2 if position is None else position


def _wait(event: threading.Event, connection: Connection, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and not event.wait(min(left, 0.05)):
        if connection.peer_has_gone():
            raise Hangup


def _interrupt(response: Response, after_bytes: int | None, action: Callable[[], None]) -> Response:
    """Runs the action now, or once so many bytes are sent and more are to come."""
    if after_bytes is None:
        action()
        return response

    def chunks(position: int) -> Iterator[Chunk]:
        for chunk in response.chunks:
            if 0 <= position < len(chunk):
                yield chunk[:position]
                action()
                yield chunk[position:]
            else:
                yield chunk
            position -= len(chunk)

    return replace(response, chunks=chunks(after_bytes))
