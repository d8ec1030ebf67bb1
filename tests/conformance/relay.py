"""Keeps a parallel upload inside the run's folder.

The daemon stages its parts at the bucket's root. This relay stands between it and the service, moves the staged name
into the folder, and refuses any request for a name outside. It adds no credentials."""

import contextlib
import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.conformance.folder import Folder
from tests.conformance.service import Service, Unanswered
from tests.origin.http.messages import Headers
from tests.support.client import Reply

_STAGED = ".gcscache-upload-"
_OF_ONE_HOP = ("connection", "content-length", "expect", "host", "transfer-encoding")


def confine(folder: Folder, target: str, body: bytes) -> tuple[str, bytes] | None:
    """The request with staged names moved into the folder, or None if it is about a name outside."""
    if target.startswith(f"/{folder.bucket}/{_STAGED}"):
        target = target.replace(_STAGED, quote(folder.name, safe="") + _STAGED, 1)
    url = urlsplit(target)
    path = unquote(url.path).removeprefix("/download")
    if path == f"/upload{folder.api}/o":
        query = parse_qs(url.query)
        # The chunks of a session carry no name. Its opening did.
        names = query.get("name") or ([] if "upload_id" in query else [json.loads(body)["name"]])
    else:
        names = [path.removeprefix(f"{folder.api}/o/").removeprefix(f"/{folder.bucket}/")]
    if url.path.endswith("/compose"):
        call = json.loads(body)
        for source in call["sourceObjects"]:
            if source["name"].startswith(_STAGED):
                source["name"] = folder.name + source["name"]
            names.append(source["name"])
        body = json.dumps(call).encode()
    return (target, body) if all(name.startswith(folder.name) for name in names) else None


class _Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing waits for the requests under way
    request_queue_size = 64

    def __init__(self, folder: Folder, service: Service) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.service = service

    def handle_error(self, *_: object) -> None:
        """Nothing to say: the connection is closed, and the check reports what the daemon makes of that."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 60
    server: _Server

    def relay(self) -> None:
        reply = self._ask()
        self.send_response_only(reply.status)
        for name, value in reply.headers.lines:
            if name.lower() not in _OF_ONE_HOP:
                self.send_header(name, value)
        length = reply.headers.get("content-length", "0") if self.command == "HEAD" else str(len(reply.body))
        self.send_header("Content-Length", length)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(reply.body)

    def _ask(self) -> Reply:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length or "transfer-encoding" in self.headers:
            return Reply(400, Headers(), b"The relay of scripts/conformance needs a whole body of a stated length.")
        confined = confine(self.server.folder, self.path, body)
        if not confined:
            return Reply(403, Headers(), b"The relay of scripts/conformance refuses a name outside its folder.")
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _OF_ONE_HOP}
        with contextlib.closing(self.server.service.anonymous()) as service:
            try:
                return service.request(self.command, confined[0], confined[1] or None, headers)
            except Unanswered as error:
                return Reply(502, Headers(), str(error).encode())

    def log_message(self, *_: object) -> None:
        """A target may hold an upload's id."""

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay


@contextlib.contextmanager
def relay(folder: Folder, service: Service) -> Iterator[str]:
    """Yields the relay's URL."""
    with _Server(folder, service) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
