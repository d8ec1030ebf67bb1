"""The tests' HTTP client, made fit for a real network: TLS, a proxy, a token, one kept connection, and retries."""

import contextlib
import http.client
import re
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from tests.conformance.stopping import Failure
from tests.support.client import TIMEOUT, Body, Client, Download, HeaderMap, Reply

# GCS answers 429 to more than about one write a second to one name.
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_PAUSES = (0.1, 1.1, 2.0, 4.0)


class Unanswered(Failure):
    pass


class Service(Client):
    """For one thread. `sign` returns the headers that say who is asking."""

    def __init__(self, url: str, sign: Callable[[], dict[str, str]] = dict, ca_file: Path | None = None) -> None:
        super().__init__(url)
        self.repeats = 0
        self._sign = sign
        self._ca_file = ca_file
        self._kept = self._connect()

    def anonymous(self) -> "Service":
        """Another client of the same server, with a connection of its own."""
        return Service(self.url, ca_file=self._ca_file)

    def another(self) -> "Service":
        return Service(self.url, self._sign, self._ca_file)

    def close(self) -> None:
        assert self._kept
        self._kept.close()

    @contextlib.contextmanager
    def stream(self, method: str, target: str, body: Body = None, headers: HeaderMap = None) -> Iterator[Download]:
        # A link may name another of the service's hosts. The token goes only to the one that the user chose.
        target = re.sub(r"^https?://[^/]+", "", target)
        with super().stream(method, target, body, self._sign() | dict(headers or {})) as download:
            yield download

    def request(self, method: str, target: str, body: Body = None, headers: HeaderMap = None) -> Reply:
        try:
            for pause in _PAUSES:
                with contextlib.suppress(ConnectionResetError, BrokenPipeError, ssl.SSLEOFError):
                    reply = super().request(method, target, body, headers)
                    if reply.status not in _TRANSIENT_STATUSES:
                        return reply
                self.repeats += 1
                time.sleep(pause)
            return super().request(method, target, body, headers)
        except (OSError, http.client.HTTPException) as error:
            raise Unanswered(f"no whole answer from {self.url}: {type(error).__name__}: {error}") from error

    def _connect(self, receive_buffer: int | None = None) -> http.client.HTTPConnection:
        server = urlsplit(self.url)
        if server.scheme == "http":
            return http.client.HTTPConnection(server.netloc, timeout=TIMEOUT)
        context = ssl.create_default_context(cafile=self._ca_file)
        proxy = urllib.request.getproxies().get("https")
        if not proxy or urllib.request.proxy_bypass(server.netloc):
            return http.client.HTTPSConnection(server.netloc, timeout=TIMEOUT, context=context)
        hop = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if hop.username:
            raise Failure("https_proxy has a user name, and a proxy that needs a login is not supported")
        connection = http.client.HTTPSConnection(hop.hostname or "", hop.port or 80, timeout=TIMEOUT, context=context)
        connection.set_tunnel(server.netloc)
        return connection


def explain(reply: Reply) -> str:
    """The status, with the message or code of an error on either API."""
    text = reply.body[:4000].decode(errors="replace")
    if reply.status < 300:
        return str(reply.status)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return f"{reply.status} {reply.json()['error']['message']}"
    words = re.findall(r"<(?:Code|Details)>(.*?)</", text, re.DOTALL) or [text]
    return " ".join([str(reply.status), *": ".join(words).split()])


def demand(reply: Reply, action: str) -> Reply:
    if not 200 <= reply.status < 300:
        raise Failure(f"cannot {action}: {explain(reply)}")
    return reply
