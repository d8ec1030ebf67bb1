"""Accepts connections, and gives each a thread."""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable

from tests.origin.http.connection import Connection
from tests.origin.http.messages import Hangup

BACKLOG = 4096


def reserve_port(host: str, port: int) -> socket.socket:
    """Holds a port, on which connections are refused until another socket with SO_REUSEADDR listens there."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((host, port))
    return holder


class Listener:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, serve: Callable[[Connection], None]) -> None:
        self._reservation = reserve_port(host, port)
        self.address: tuple[str, int] = self._reservation.getsockname()
        self.connections_accepted = 0
        self._tls = tls
        self._serve = serve
        self._lock = threading.Lock()
        self._open: dict[int, socket.socket] = {}
        self._accepting: tuple[socket.socket, threading.Thread] | None = None

    @property
    def connections_open(self) -> int:
        return len(self._open)

    def start(self) -> None:
        server = socket.create_server(self.address, backlog=BACKLOG)
        thread = threading.Thread(target=self._accept, args=(server,), daemon=True)
        self._accepting = server, thread
        thread.start()

    def stop(self) -> None:
        """Refuses new connections and ends the open ones. The port stays ours."""
        if self._accepting:
            server, thread = self._accepting
            self._accepting = None
            server.shutdown(socket.SHUT_RDWR)
            thread.join()
            server.close()
        self.drop_connections()

    def close(self) -> None:
        self.stop()
        self._reservation.close()

    def drop_connections(self) -> None:
        with self._lock:
            for sock in self._open.values():
                # The plain socket's method, because TLS state belongs to the connection's own thread.
                with contextlib.suppress(OSError):
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def _accept(self, server: socket.socket) -> None:
        while self._accepting:
            try:
                sock, _ = server.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    sock = self._tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
            except OSError:
                time.sleep(0.001)  # stopping, out of descriptors, or the peer has gone already
                continue
            self.connections_accepted += 1
            with self._lock:
                self._open[self.connections_accepted] = sock
            threading.Thread(target=self._run, args=(sock, self.connections_accepted), daemon=True).start()

    def _run(self, sock: socket.socket, number: int) -> None:
        connection = Connection(sock, number)
        reset = False
        try:
            if isinstance(sock, ssl.SSLSocket):
                sock.do_handshake()
            self._serve(connection)
        except Hangup as hangup:
            reset = hangup.reset
        except OSError:
            pass
        finally:
            with self._lock:
                del self._open[number]
            connection.close(reset)
