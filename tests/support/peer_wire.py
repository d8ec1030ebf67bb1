"""The peer protocol of upstream/peer/wire.h, written a second time, and a cable between two peers that a test can
tamper with."""

import contextlib
import hmac
import secrets
import socket
import struct
import threading
from collections.abc import Callable, Iterator

from tests.support.daemon import Daemon
from tests.support.group import SECRET, peer_address
from tests.support.waiting import PATIENCE

GREETING, READ, PROMOTE, ANSWER, DATA, REFUSAL, WAITING, MESSAGE, REPLY = range(1, 10)
FOREVER = (1 << 64) - 1


def connect(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), PATIENCE)


def text(value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("<I", len(data)) + data + b"\0"


def question(path: str, offset: int = 0, length: int = 1 << 20) -> bytes:
    """Asks an owner for bytes of the live version, however old its check."""
    return struct.pack("<4B8Q", 1, 0, 0, 0, 0, offset, length, 0, FOREVER, 0, 0, 0) + text(path)


class Link:
    """One end of a connection. `take` returns None once the other has closed it."""

    def __init__(self, connection: socket.socket, is_serving: bool = False, secret: str = SECRET) -> None:
        self.socket = connection
        self._end = int(is_serving)
        self.secret = secret
        self._nonces = [0, 0]
        self._counts = [0, 0]

    def put(self, kind: int, head: bytes) -> bytes:
        frame = struct.pack("<2sBxI", b"gp", kind, len(head)) + head
        frame += self._sign(self._end, frame)
        self.socket.sendall(frame)
        return frame

    def take(self) -> tuple[int, bytes] | None:
        while prefix := self.receive(8):
            _, kind, size = struct.unpack("<2sBxI", prefix)
            head = self.receive(size)
            assert self.receive(32) == self._sign(1 - self._end, prefix + head)
            if kind != WAITING:
                return kind, head
        return None

    def receive(self, size: int) -> bytes:
        data = b""
        with contextlib.suppress(ConnectionResetError):
            while len(data) < size and (piece := self.socket.recv(size - len(data))):
                data += piece
        return data

    def put_greeting(self, name: str, upstream: str, account: str, versions: tuple[int, int] = (1, 1)) -> None:
        nonce = secrets.randbits(64)
        fields = b"".join(map(text, (name, upstream, account, "")))
        self.put(GREETING, struct.pack("<HHQQ", *versions, nonce, 1) + fields)
        self._nonces[self._end] = nonce

    def take_greeting(self) -> list[str] | None:
        """The name, the upstream, the account and the zone."""
        frame = self.take()
        if not frame:
            return None
        self._nonces[1 - self._end] = struct.unpack_from("<4xQ", frame[1])[0]
        fields, rest = [], frame[1][20:]
        while rest:
            (size,) = struct.unpack_from("<I", rest)
            fields.append(rest[4 : 4 + size].decode())
            rest = rest[5 + size :]
        return fields

    def _sign(self, sender: int, frame: bytes) -> bytes:
        context = struct.pack("<4Q", *self._nonces, sender, self._counts[sender])
        self._counts[sender] += 1
        return hmac.digest(self.secret.encode(), context + frame, "sha256")


@contextlib.contextmanager
def visiting(node: Daemon, versions: tuple[int, int] = (1, 1)) -> Iterator[Link]:
    """A link to the node, as a member with its identity. It takes two greetings: the first finds that out."""
    with connect(peer_address(node)) as connection:
        link = Link(connection)
        link.put_greeting("visitor", "", "")
        greeting = link.take_greeting()
        assert greeting
    with connect(peer_address(node)) as connection:
        link = Link(connection)
        link.put_greeting("visitor", greeting[1], greeting[2], versions)
        assert link.take_greeting()
        yield link


def tell(node: Daemon, topic: str, body: str) -> None:
    with visiting(node) as link:
        link.put(MESSAGE, text(topic) + text(body))
        assert link.take() == (REPLY, b"")


@contextlib.contextmanager
def serving(handle: Callable[[socket.socket], None]) -> Iterator[str]:
    """Gives each connection to the function, on a thread of its own. Yields the address."""

    def serve(connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            handle(connection)

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


class Cable:
    """Passes connections on to a peer port. Serve it with `serving(cable.handle)`.

    A fault strikes once, when that many more bytes have come from the port.
    """

    def __init__(self, target: str) -> None:
        self.carried = bytearray()  # in both directions
        self.has_struck = threading.Event()
        self.mended = threading.Event()
        self._target = target
        self._fault: str | None = None
        self._bytes_to_fault = 0
        self._lock = threading.Lock()

    def arm(self, fault: str, after_bytes: int) -> None:
        """`flip` damages a byte, `cut` closes the connection, and `hold` is silent until `mended` is set. `trickle` is
        as slow until then, but never silent."""
        with self._lock:
            self._fault, self._bytes_to_fault = fault, after_bytes

    def handle(self, asker: socket.socket) -> None:
        with connect(self._target) as port:
            port.settimeout(None)
            threading.Thread(target=self._carry_questions, args=(asker, port), daemon=True).start()
            while (data := port.recv(1 << 16)) and self._carry_reply(data, asker):
                pass
            asker.shutdown(socket.SHUT_RDWR)

    def _carry_questions(self, asker: socket.socket, port: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := asker.recv(1 << 16):
                self.carried += data
                port.sendall(data)
            port.shutdown(socket.SHUT_RDWR)

    def _carry_reply(self, data: bytes, asker: socket.socket) -> bool:
        with self._lock:
            self.carried += data
            position, fault = self._bytes_to_fault, None
            self._bytes_to_fault -= len(data)
            if position < len(data):
                fault, self._fault = self._fault, None
        if fault:
            asker.sendall(data[:position])
            data = data[position:]
            self.has_struck.set()
        if fault == "cut":
            return False
        if fault == "flip":
            data = bytes([data[0] ^ 1]) + data[1:]
        while fault in ("hold", "trickle") and not self.mended.wait(0.05):
            if fault == "trickle":
                asker.sendall(data[:1])
                data = data[1:]
        asker.sendall(data)
        return True
