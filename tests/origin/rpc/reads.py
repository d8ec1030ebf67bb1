"""ReadObject and BidiReadObject."""

import itertools
from collections.abc import Iterator

import google_crc32c

from tests.origin.api.conditions import Conditions
from tests.origin.api.encryption import check_key
from tests.origin.rpc.call import Call, Code, RpcError
from tests.origin.rpc.messages import DATA_BYTES_MAX, Message, new
from tests.origin.store import Version

RANGES_MAX = 100


def read(call: Call) -> Iterator[Message]:
    version = _open(call, call.first)
    start, end = _span(version, call.first.read_offset, call.first.read_limit)
    metadata = call.describe(version)
    reply = new("ReadObjectResponse", metadata=metadata, object_checksums=metadata.checksums)
    if call.first.read_offset or call.first.read_limit:
        reply.content_range.MergeFrom(new("ContentRange", start=start, end=end, complete_length=version.size))
    for _, data in _pieces(version, start, end):
        reply.checksummed_data.MergeFrom(data)
        yield reply
        reply = new("ReadObjectResponse")


def read_ranges(call: Call) -> Iterator[Message]:
    spec = call.first.read_object_spec
    bucket = call.gcs.authorize(call.request, "read")
    call.check_route(bucket, "BidiReadObjectRedirectedError")
    version = _open(call, spec)
    reply = new("BidiReadObjectResponse", read_handle={"handle": b"read-%d" % version.generation})
    if not spec.HasField("read_handle"):
        reply.metadata.MergeFrom(call.describe(version))
    if not call.first.read_ranges:
        yield reply
        reply = new("BidiReadObjectResponse")

    for message in itertools.chain([call.first], call.rest):
        if len(message.read_ranges) > RANGES_MAX:
            raise RpcError(400, f"A request may have at most {RANGES_MAX} ranges.")
        live = bucket.live.get(version.name)
        if live and live.generation == version.generation:
            version = live  # which may have grown
        for wanted in message.read_ranges:
            start, end = _span(version, wanted.read_offset, wanted.read_length, wanted.read_id)
            for offset, data in _pieces(version, start, end):
                sent = {"read_offset": offset, "read_length": len(data.content), "read_id": wanted.read_id}
                is_last = offset + len(data.content) == end
                reply.object_data_ranges.add(checksummed_data=data, read_range=sent, range_end=is_last)
                yield reply
                reply = new("BidiReadObjectResponse")


def _open(call: Call, spec: Message) -> Version:
    request = call.as_json(spec)
    version = call.gcs.authorize(request, "read").find(request.name, spec.generation or None)
    Conditions.of(request).check(version)
    check_key(request, version)
    return version


def _span(version: Version, offset: int, length: int, read_id: int | None = None) -> tuple[int, int]:
    if length < 0 or offset > version.size:
        message = f"The range at {offset} of length {length} is not within the object's {version.size} bytes."
        error = {"read_id": read_id, "status": {"code": Code.OUT_OF_RANGE.value[0], "message": message}}
        detail = None if read_id is None else new("BidiReadObjectError", read_range_errors=[error])
        raise RpcError(416, message, detail=detail)
    start = max(version.size + offset, 0) if offset < 0 else offset
    return start, min(start + length, version.size) if length else version.size


def _pieces(version: Version, start: int, end: int) -> Iterator[tuple[int, Message]]:
    """Offsets and their data. An empty span has one piece."""
    for offset in range(start, max(end, start + 1), DATA_BYTES_MAX):
        content = version.read(offset, min(offset + DATA_BYTES_MAX, end))
        yield offset, new("ChecksummedData", content=content, crc32c=google_crc32c.value(content))
