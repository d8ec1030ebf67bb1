"""A gRPC client of the daemon or the origin. Tests get one from the fixture `rpc`, so that others need not import this.

Keywords are a request's fields, with Google's Python names: `object_`, `if_generation_match`. A dict is a message."""

import queue
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import empty_pb2
from google.rpc import status_pb2

from tests.origin import Origin
from tests.origin.rpc.messages import BUCKETS, DATA_BYTES_MAX, Message, grpc, message_class, method_path, new
from tests.support.client import Client
from tests.support.waiting import PATIENCE

# The replies that are not named after their methods.
_REPLIES = {
    **dict.fromkeys(("GetObject", "UpdateObject", "MoveObject", "RestoreObject", "ComposeObject"), "Object"),
    **dict.fromkeys(("RenameFolder", "DeleteFolderRecursive", "GetOperation"), "Operation"),
    **dict.fromkeys(("GetFolder", "CreateFolder"), "Folder"),
    "GetBucket": "Bucket",
    "GetStorageLayout": "StorageLayout",
    "RewriteObject": "RewriteResponse",
}


def names(path: str, field: str = "object_") -> dict[str, Any]:
    """The fields that name `bucket/name`."""
    bucket, _, name = path.partition("/")
    return {"bucket": BUCKETS + bucket, field: name}


def checksummed(data: bytes) -> dict[str, Any]:
    return {"content": data, "crc32c": google_crc32c.value(data)}


class RpcFailure(Exception):
    def __init__(self, error: Any) -> None:
        self.code: str = error.code().name
        self.message: str = error.details()
        self.details: list[Message] = []
        packed = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin", b"")
        for detail in status_pb2.Status.FromString(packed).details:
            self.details.append(message_class(detail.TypeName().rpartition(".")[2]).FromString(detail.value))
        super().__init__(f"{self.code}: {self.message}")


class Stream:
    """One call of any kind. Leaving its `with` block resets it, unless it has ended."""

    def __init__(self, channel: Any, method: str, headers: Mapping[str, str], timeout: float) -> None:
        self._method = method
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        start = channel.stream_stream(method_path(method))
        self.call = start(iter(self._outgoing.get, None), metadata=list(headers.items()), timeout=timeout)

    def send(self, **fields: Any) -> None:
        self._outgoing.put(new(f"{self._method}Request", **fields).SerializeToString())

    def receive(self) -> Message:
        """The next reply, or None once the call has succeeded."""
        try:
            data = next(self.call, None)
        except grpc.RpcError as error:
            raise RpcFailure(error) from None
        if data is None:
            return None
        if self._method in ("DeleteObject", "DeleteFolder", "DeleteBucket"):
            return empty_pb2.Empty.FromString(data)
        return message_class(_REPLIES.get(self._method, f"{self._method}Response")).FromString(data)

    def end(self) -> Iterator[Message]:
        """Says that nothing more will be sent, and returns the remaining replies."""
        self._outgoing.put(None)
        return iter(self.receive, None)

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.call.cancel()
        self._outgoing.put(None)


class Appender:
    """An open stream to an appendable object. Leaving its `with` block closes it, and leaves the object unfinalized."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.resource = stream.receive().resource
        self.size: int = self.resource.size

    def write(self, data: bytes) -> int:
        """Returns the size that the flush acknowledged."""
        _send_data(self.stream, data, self.size)
        self.stream.send(flush=True, state_lookup=True)
        self.size = int(self.stream.receive().persisted_size)
        return self.size

    def finish(self) -> Message:
        self.stream.send(write_offset=self.size, finish_write=True)
        return list(self.stream.end())[-1].resource

    def __enter__(self) -> "Appender":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self.stream:
            if not error and self.stream.call.is_active():
                list(self.stream.end())


class RpcClient:
    """One connection. `headers` go with every call. With `ca_file`, it speaks TLS to the daemon."""

    # For tests, which do not import this module.
    Failure = RpcFailure
    names = staticmethod(names)

    def __init__(
        self, server: Client | Origin, headers: Mapping[str, str] | None = None, ca_file: Path | None = None
    ) -> None:
        if isinstance(server, Origin):
            ca_file = server.ca_file
            if headers is None:
                headers = {"authorization": f"Bearer {server.access.issue_token('direct@example.com')}"}
        self.headers = dict(headers or {})
        self.timeout: float = PATIENCE
        address = server.url.partition("://")[2]
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
        if ca_file:
            self.channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(ca_file.read_bytes()), options)
        else:
            self.channel = grpc.insecure_channel(address, options)

    def __enter__(self) -> "RpcClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def stream(self, method: str) -> Stream:
        return Stream(self.channel, method, self.headers, self.timeout)

    def replies(self, method: str, /, **fields: Any) -> list[Message]:
        with self.stream(method) as stream:
            stream.send(**fields)
            return list(stream.end())

    def call(self, method: str, /, **fields: Any) -> Message:
        (reply,) = self.replies(method, **fields)
        return reply

    def stat(self, path: str, **fields: Any) -> Message:
        return self.call("GetObject", **names(path), **fields)

    def read(self, path: str, offset: int = 0, limit: int = 0, **fields: Any) -> bytes:
        replies = self.replies("ReadObject", **names(path), read_offset=offset, read_limit=limit, **fields)
        return b"".join(_content(reply.checksummed_data) for reply in replies)

    def read_ranges(self, path: str, *spans: tuple[int, int], **fields: Any) -> list[bytes]:
        """Each span is an offset and a length, all in one BidiReadObject."""
        wanted = [{"read_offset": span[0], "read_length": span[1], "read_id": i} for i, span in enumerate(spans)]
        replies = self.replies("BidiReadObject", read_object_spec=names(path) | fields, read_ranges=wanted)
        received, ended = [b""] * len(spans), set()
        for piece in (piece for reply in replies for piece in reply.object_data_ranges):
            number = piece.read_range.read_id
            assert number not in ended
            assert spans[number][0] < 0 or piece.read_range.read_offset == spans[number][0] + len(received[number])
            received[number] += _content(piece.checksummed_data)
            if piece.range_end:
                ended.add(number)
        assert len(ended) == len(spans)
        return received

    def write(self, path: str, data: bytes, method: str = "BidiWriteObject", **spec: Any) -> Message:
        """Writes and finishes an object in one stream, and returns it. A zonal bucket needs `appendable=True`."""
        with self.stream(method) as stream:
            stream.send(write_object_spec={"resource": names(path, "name")} | spec)
            _send_data(stream, data, 0)
            whole = {"crc32c": google_crc32c.value(data)}
            stream.send(write_offset=len(data), finish_write=True, object_checksums=whole)
            return list(stream.end())[-1].resource

    def append(self, path: str, generation: int | None = None) -> Appender:
        """Makes an appendable object, or takes this generation over."""
        stream = self.stream("BidiWriteObject")
        if generation is None:
            stream.send(write_object_spec={"resource": names(path, "name"), "appendable": True})
        else:
            stream.send(append_object_spec=names(path) | {"generation": generation})
        try:
            return Appender(stream)
        except RpcFailure:
            stream.end()
            raise


def _send_data(stream: Stream, data: bytes, offset: int) -> None:
    for start in range(0, len(data), DATA_BYTES_MAX):
        stream.send(write_offset=offset + start, checksummed_data=checksummed(data[start : start + DATA_BYTES_MAX]))


def _content(data: Message) -> bytes:
    content: bytes = data.content
    assert not content or data.crc32c == google_crc32c.value(content)
    return content
