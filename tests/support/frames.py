"""HTTP/2 frame by frame, for what a gRPC library will not do. It does not decode the daemon's headers."""

import socket
from collections.abc import Iterator

from tests.origin.rpc.messages import method_path
from tests.support.client import Client
from tests.support.waiting import PATIENCE

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM, END_HEADERS = 1, 4
_INITIAL_WINDOW_SIZE = 4
_CANCEL = 8


def frame(kind: int, stream: int, payload: bytes = b"", flags: int = 0) -> bytes:
    return len(payload).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + payload


def opening(window: int = 2**16 - 1) -> bytes:
    """Each stream gets that window, and the connection a very large one."""
    settings = _INITIAL_WINDOW_SIZE.to_bytes(2, "big") + window.to_bytes(4, "big")
    return PREFACE + frame(SETTINGS, 0, settings) + frame(WINDOW_UPDATE, 0, (2**30).to_bytes(4, "big"))


def call(stream: int, method: str, message: bytes, ends: bool = True, kind: str = "application/grpc") -> bytes:
    headers = {":method": "POST", ":scheme": "http", ":authority": "storage.googleapis.com"}
    headers |= {":path": method_path(method), "content-type": kind, "te": "trailers"}
    block = b"".join(b"\0" + _text(name) + _text(value) for name, value in headers.items())
    data = len(message).to_bytes(5, "big") + message
    return frame(HEADERS, stream, block, END_HEADERS) + frame(DATA, stream, data, END_STREAM if ends else 0)


def reset(stream: int) -> bytes:
    return frame(RST_STREAM, stream, _CANCEL.to_bytes(4, "big"))


def connect(daemon: Client) -> socket.socket:
    host, _, port = daemon.url.removeprefix("http://").rpartition(":")
    connection = socket.create_connection((host, int(port)), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def received(connection: socket.socket) -> Iterator[tuple[int, int, bytes]]:
    """The kind, stream and payload of each frame, until the connection ends."""
    with connection.makefile("rb") as file:
        while head := file.read(9):
            yield head[3], int.from_bytes(head[5:], "big"), file.read(int.from_bytes(head[:3], "big"))


def _text(text: str) -> bytes:
    assert len(text) < 127
    return bytes([len(text)]) + text.encode()
