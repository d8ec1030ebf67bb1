"""Using up the daemon's budget for buffers."""

import contextlib
import socket
from collections.abc import Iterator

from tests.support.daemon import Daemon
from tests.support.waiting import wait_until

_FREE_BYTES = 32 * 1024  # of each body, which are not charged
_CLIENTS = 16


@contextlib.contextmanager
def all_buffers_taken(cache: Daemon) -> Iterator[None]:
    """The daemon holds a batch until it is whole, so unfinished ones fill the budget. Its `memory` must be in M."""
    budget = int(cache.settings["memory"].removesuffix("M")) * 1024 * 1024 // 8
    received = _uploaded(cache)
    with contextlib.ExitStack() as stack:
        # A buffer may grow by more than it needs, and a refused batch frees its own. So ever smaller ones follow.
        for size in (_FREE_BYTES + budget // 2**step for step in range(1, _CLIENTS) for _ in range(2)):
            client = stack.enter_context(socket.create_connection(cache.address))
            client.sendall(
                b"POST /batch/storage/v1 HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/mixed; boundary=b\r\n"
                b"Content-Length: %d\r\n\r\n%s" % (size + 1, bytes(size))
            )
            received += size
            _wait_until_uploaded(cache, received)
        yield
    wait_until(lambda: cache.metric("requests_active") == 1, "the batches are dropped")


def _uploaded(cache: Daemon) -> int:
    return sum(row["uploaded_bytes"] for row in cache.status()["usage"])


def _wait_until_uploaded(cache: Daemon, count: int) -> None:
    wait_until(lambda: _uploaded(cache) >= count, "the daemon has taken the batch in")
