"""HTTP/1.1 framing and pacing on one socket.

`http.server` is of no use here: it rewrites targets that begin with `//`, cannot read chunked bodies, and spends
longer on a request's headers than this spends on the whole request."""

import contextlib
import io
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator
from http.client import responses

from tests.origin.http.limits import CATCH_UP_SECONDS_MAX, Link
from tests.origin.http.messages import Chunk, Hangup, Headers, Request, Response

MAX_LINE_BYTES = 128 * 1024
PIECE_BYTES = 256 * 1024


class Pacer:
    """Keeps one body to a number of bytes per second, of which 0 is no limit, and to its share of a link."""

    def __init__(self, rate: float, link: Link | None = None) -> None:
        self.piece_bytes = max(1, min(PIECE_BYTES, int(rate / 100))) if rate else PIECE_BYTES
        if link:
            self.piece_bytes = min(self.piece_bytes, link.piece_bytes)
        self._rate = rate
        self._link = link
        self._started = self._due = time.monotonic()

    def pay(self, size: int) -> None:
        if self._rate:
            self._due = max(self._due, time.monotonic() - CATCH_UP_SECONDS_MAX) + size / self._rate
            _sleep_until(self._due)
        if self._link and size:
            _sleep_until(self._link.book(size, self._started, time.monotonic()))


def _sleep_until(due: float) -> None:
    if (seconds := due - time.monotonic()) > 0:
        time.sleep(seconds)


class Connection:
    def __init__(self, sock: socket.socket, number: int) -> None:
        self._socket = sock
        self._reader = io.BufferedReader(socket.SocketIO(sock, "rb"), 64 * 1024)
        self.number = number
        self.awaits_continue = False

    def speaks_http2(self) -> bool:
        return self._reader.peek(4).startswith(b"PRI ")

    def join(self, other: socket.socket) -> None:
        """Passes bytes both ways until either side closes. It uses one thread, since TLS state cannot be shared."""
        unsent = {other: self._reader.read1(), self._socket: b""}
        for sock in unsent:
            sock.setblocking(False)
        while True:
            poller = select.poll()
            has_moved = False
            for source, sink in ((self._socket, other), (other, self._socket)):
                with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
                    unsent[sink] = unsent[sink] or source.recv(PIECE_BYTES)
                    if not unsent[sink]:
                        return
                    unsent[sink] = unsent[sink][sink.send(unsent[sink]) :]
                    has_moved = True
            for source, sink in ((self._socket, other), (other, self._socket)):
                poller.register(
                    source, (0 if unsent[sink] else select.POLLIN) | (select.POLLOUT if unsent[source] else 0)
                )
            if not has_moved and any(events & (select.POLLHUP | select.POLLERR) for _, events in poller.poll()):
                return

    def read_request(self, upload_rate: Callable[[], float]) -> Request:
        words = self._read_line().decode(errors="surrogateescape").split(" ")
        if len(words) != 3 or not words[2].startswith("HTTP/1."):
            self._socket.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            raise Hangup
        headers = Headers.parse(iter(self._read_line, b""))
        request = Request(words[0], words[1], headers, self.number)
        self.awaits_continue = headers.get("expect").lower() == "100-continue"
        if "content-length" in headers or "transfer-encoding" in headers:
            request.attach_body(self._read_body(headers, upload_rate()))
        return request

    def send(self, request: Request, response: Response, rate: float, close: bool, link: Link | None = None) -> None:
        bodiless = response.status in (204, 304)
        lines = [f"HTTP/1.1 {response.status} {responses.get(response.status, 'Unknown')}"]
        lines += [f"{name}: {value}" for name, value in response.headers]
        if not bodiless:
            chunked = response.length is None
            lines.append("Transfer-Encoding: chunked" if chunked else f"Content-Length: {response.length}")
        if close:
            lines.append("Connection: close")
        head = ("\r\n".join(lines) + "\r\n\r\n").encode(errors="surrogateescape")
        request.status = response.status
        if link:
            # Block once the reader's window is full: bytes that wait in our own buffer would not have crossed a link.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, link.piece_bytes)
        if bodiless or request.method == "HEAD":
            self._socket.sendall(head)
        else:
            self._send_with_body(request, response, head, Pacer(rate, link))

    def peer_has_gone(self) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLRDHUP)
        return bool(poller.poll(0))

    def send_close_notify(self) -> None:
        if isinstance(self._socket, ssl.SSLSocket):
            self._socket.setblocking(False)
            with contextlib.suppress(OSError):  # it would wait for the peer's
                self._socket.unwrap()

    def shut_down(self) -> None:
        """Ends the connection for the peer, while its request is still being carried out."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def close(self, reset: bool) -> None:
        if reset:
            with contextlib.suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._reader.close()
        self._socket.close()

    def _send_with_body(self, request: Request, response: Response, head: bytes, pacer: Pacer) -> None:
        chunked = response.length is None
        for chunk in response.chunks:
            # An empty chunk sends the headers, for a body that is about to be held or cut.
            for start in range(0, len(chunk) or 1, pacer.piece_bytes):
                piece = chunk[start : start + pacer.piece_bytes]
                pacer.pay(len(piece))
                framed = b"%x\r\n%b\r\n" % (len(piece), bytes(piece)) if chunked and piece else piece
                self._send_counted(request, head + framed if head else framed, len(piece))
                head = b""
        if head or chunked:
            self._socket.sendall(head + (b"0\r\n\r\n" if chunked else b""))

    def _send_counted(self, request: Request, data: Chunk, body_bytes: int) -> None:
        # Counted first, so that a test that has the bytes never finds the log behind.
        request.sent_bytes += body_bytes
        try:
            self._socket.sendall(data)
        except OSError:
            request.sent_bytes -= body_bytes
            raise

    def _read_line(self) -> bytes:
        line = self._reader.readline(MAX_LINE_BYTES)
        if not line.endswith(b"\n"):
            raise Hangup
        return line.rstrip(b"\r\n")

    def _read_body(self, headers: Headers, rate: float) -> Iterator[bytes]:
        if self.awaits_continue:
            self.awaits_continue = False
            self._socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        pacer = Pacer(rate)
        try:
            if headers.get("transfer-encoding").lower() != "chunked":
                yield from self._read_exactly(int(headers.get("content-length")), pacer)
                return
            while size := int(self._read_line().partition(b";")[0], 16):
                yield from self._read_exactly(size, pacer)
                self._read_line()
        except ValueError:
            raise Hangup from None
        while self._read_line():
            pass

    def _read_exactly(self, size: int, pacer: Pacer) -> Iterator[bytes]:
        while size > 0:
            piece = self._reader.read1(min(size, pacer.piece_bytes))
            if not piece:
                raise Hangup
            size -= len(piece)
            pacer.pay(len(piece))
            yield piece
