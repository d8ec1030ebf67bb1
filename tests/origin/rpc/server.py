"""Runs calls under the origin's log, gates and faults.

gRPC's own server listens on a private port, and the origin joins its HTTP/2 connections to that. To a gate or a fault,
a response's body is its messages with their prefixes. Each is sent once it is whole."""

import itertools
import socket
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from google.protobuf.message import DecodeError
from google.rpc import status_pb2

from tests.origin.api.backend import Backend
from tests.origin.errors import GcsError
from tests.origin.http.connection import Connection
from tests.origin.http.messages import Chunk, Hangup, Headers, Request, Response
from tests.origin.http.service import Service
from tests.origin.rpc.call import Call, RpcError, check
from tests.origin.rpc.messages import Message, grpc, message_class, method_path
from tests.origin.rpc.routes import METHODS, find_subject

_PREFIX_BYTES = 5
_CALLS_MAX = 4096
_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0), ("grpc.max_concurrent_streams", 100)]


class _Stream(Connection):
    """What gates and faults see of a call's connection."""

    def __init__(self, connection: Connection, context: Any) -> None:
        vars(self).update(vars(connection))
        self.context = context

    def peer_has_gone(self) -> bool:
        return not self.context.is_active()


class RpcServer:
    def __init__(self, service: Service, gcs: Backend) -> None:
        self._service = service
        self._gcs = gcs
        self._connections: dict[int, Connection] = {}  # by the port that gRPC's server sees
        self._threads = ThreadPoolExecutor(_CALLS_MAX)
        self._server = grpc.server(self._threads, options=_OPTIONS)
        for method in METHODS:
            # On the wire, a unary call is a stream of one message.
            handler = grpc.stream_stream_rpc_method_handler(partial(self._serve, method))
            generic = grpc.method_handlers_generic_handler(method_path(method).split("/")[1], {method: handler})
            self._server.add_generic_rpc_handlers([generic])
        self._port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def close(self) -> None:
        self._server.stop(0).wait()
        self._threads.shutdown(wait=False)

    def serve(self, connection: Connection) -> None:
        with socket.create_connection(("127.0.0.1", self._port)) as inner:
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections[inner.getsockname()[1]] = connection
            connection.join(inner)

    def _serve(self, method: str, incoming: Iterator[bytes], context: Any) -> Iterator[bytes]:
        stream = _Stream(self._connections[int(context.peer().rpartition(":")[2])], context)
        lines = [(key, str(value)) for key, value in context.invocation_metadata()]
        request = Request(method, method_path(method), Headers(lines), stream.number)
        request.api, request.operation = "grpc", METHODS[method][0]
        request.identity = self._gcs.access.identify(request)
        request.seconds_allowed = context.time_remaining()
        try:
            yield from self._exchange(request, stream, _parse(request, incoming))
        except GcsError as error:
            _fail(context, error)
        except (Hangup, grpc.RpcError):
            if context.is_active():
                stream.shut_down()
                while context.is_active():
                    time.sleep(0.001)
        except Exception:
            self._service.crashes.append(traceback.format_exc())
            raise

    def _exchange(self, request: Request, stream: _Stream, messages: Iterator[Message]) -> Iterator[bytes]:
        first = next(messages, None)
        if first is None:
            raise RpcError(400, "The call has no message.")
        request.bucket, request.name = find_subject(self._gcs, first)
        request.message = first
        call = Call(self._gcs, request, first, messages, partial(self._step, request, stream))

        def start() -> Response:
            result = METHODS[request.method][1](call)
            replies = result if isinstance(result, Iterator) else iter([result])
            return Response(200, [], map(_frame, itertools.chain([next(replies)], replies)), None)

        with self._service.logging(request):
            try:
                response = check(self._service.respond(stream, request, start))
                time.sleep(self._service.latency)
                request.status = 200
                for reply in _unframe(response.chunks):
                    request.sent_bytes += len(reply)
                    yield reply
            except GcsError as error:
                request.status = error.status
                _fail(stream.context, error)

    def _step(self, parent: Request, stream: _Stream, method: str, work: Callable[[], Message]) -> Message:
        request = Request(method, parent.target, parent.headers, parent.connection)
        request.api, request.operation, request.identity = parent.api, method, parent.identity
        request.bucket, request.name = parent.bucket, parent.name
        results = []

        def run() -> Response:
            results.append(work())
            return Response(200, [])

        with self._service.logging(request):
            request.status = check(self._service.respond(stream, request, run)).status
        return results[0]


def _parse(request: Request, incoming: Iterator[bytes]) -> Iterator[Message]:
    kind = message_class(f"{request.method}Request")
    for data in incoming:
        request.received_bytes += len(data)
        try:
            message = kind.FromString(data)
        except DecodeError:
            raise RpcError(400, "The message cannot be parsed.") from None
        yield message


def _frame(message: Message) -> bytes:
    data: bytes = message.SerializeToString()
    return len(data).to_bytes(_PREFIX_BYTES, "big") + data


def _unframe(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    pending = b""
    for chunk in chunks:
        pending += chunk
        if len(pending) == _PREFIX_BYTES + int.from_bytes(pending[:_PREFIX_BYTES], "big"):
            yield pending[_PREFIX_BYTES:]
            pending = b""


def _fail(context: Any, cause: GcsError) -> None:
    error = cause if isinstance(cause, RpcError) else RpcError(cause.status, cause.message)
    if error.detail is not None:
        status = status_pb2.Status(code=error.rpc_code.value[0], message=error.message)
        status.details.add().Pack(error.detail)
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
    context.set_code(error.rpc_code)
    context.set_details(error.message)
