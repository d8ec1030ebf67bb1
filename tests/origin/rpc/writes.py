"""Uploads, which show once they are finished, and appends, which show at each flush."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import google_crc32c

from tests.origin.api import drafts
from tests.origin.api.backend import Draft, ResumableUpload
from tests.origin.api.conditions import Conditions
from tests.origin.api.encryption import offered_key
from tests.origin.api.parsing import check_object_name
from tests.origin.content import Content, Joined, Literal
from tests.origin.errors import GcsError
from tests.origin.rpc.call import Call, RpcError
from tests.origin.rpc.messages import DATA_BYTES_MAX, Message, new, object_properties
from tests.origin.store import Version


def start_resumable(call: Call) -> Message:
    upload_id = call.gcs.new_id()
    call.gcs.resumable_uploads[upload_id] = ResumableUpload(_begin(call, appendable=False))
    return new("StartResumableWriteResponse", upload_id=upload_id)


def query_status(call: Call) -> Message:
    return _progress(call, _find_upload(call), "QueryWriteStatusResponse")


def cancel_resumable(call: Call) -> Message:
    upload = _find_upload(call)
    upload.outcome = upload.outcome or GcsError(499, "The upload was cancelled.")
    return new("CancelResumableWriteResponse")


def write(call: Call) -> Message:
    *_, last = _upload(call, "WriteObjectResponse")
    return last


def write_bidi(call: Call) -> Iterator[Message]:
    if call.first.HasField("append_object_spec") or call.first.write_object_spec.appendable:
        return _Appender(call).replies()
    return _upload(call, "BidiWriteObjectResponse")


def _begin(call: Call, appendable: bool) -> Draft:
    spec = call.first.write_object_spec
    request = call.as_json(spec)
    bucket = call.gcs.authorize(request, "write")
    check_object_name(request.name)
    if bucket.zonal and not appendable:
        raise RpcError(400, "This bucket requires appendable objects.")
    if appendable and not bucket.zonal:
        raise RpcError(400, "This bucket does not support appendable objects.")
    return Draft(bucket, request.name, object_properties(spec.resource), Conditions.of(request), offered_key(request))


def _find_upload(call: Call) -> ResumableUpload:
    call.gcs.authorize(call.request, "write")
    return call.gcs.resumable_uploads[call.first.upload_id]


def _progress(call: Call, upload: ResumableUpload, kind: str) -> Message:
    if isinstance(upload.outcome, GcsError):
        raise upload.outcome
    return (
        new(kind, resource=call.describe(upload.outcome)) if upload.outcome else new(kind, persisted_size=upload.size)
    )


def _new_bytes(message: Message, size: int) -> bytes:
    """What a message adds to so many bytes. It may repeat some of them."""
    data = message.checksummed_data
    content: bytes = data.content
    if len(content) > DATA_BYTES_MAX:
        raise RpcError(400, f"A message may carry at most {DATA_BYTES_MAX} bytes.")
    if data.HasField("crc32c") and data.crc32c != google_crc32c.value(content):
        raise RpcError(400, "The CRC32C of a message does not match its content.")
    if content and message.write_offset > size:
        raise RpcError(416, f"The write offset is {message.write_offset}, but the size is {size}.")
    return content[size - message.write_offset :]


def _check_whole(call: Call, last: Message, content: Content) -> None:
    for checksums in (call.first.object_checksums, last.object_checksums):
        if checksums.HasField("crc32c") and checksums.crc32c != content.crc32c:
            raise RpcError(400, "The CRC32C of the object does not match its content.")


def _upload(call: Call, kind: str) -> Iterator[Message]:
    upload = _find_upload(call) if call.first.upload_id else ResumableUpload(_begin(call, appendable=False))

    def finish(last: Message) -> Message:
        if upload.outcome is None:
            content = Joined(upload.pieces, upload.md5.digest())
            _check_whole(call, last, content)
            upload.outcome = drafts.commit(call.gcs, upload.draft, content)
        return _progress(call, upload, kind)

    for message in itertools.chain([call.first], call.rest):
        if upload.outcome is None and (data := _new_bytes(message, upload.size)):
            upload.pieces.append(Literal(data))
            upload.md5.update(data)
            upload.size += len(data)
        if message.finish_write:
            yield call.step("finish", partial(finish, message))
            return
        if getattr(message, "state_lookup", False):
            yield call.step("flush", partial(_progress, call, upload, kind))
    if not call.first.upload_id:
        raise RpcError(400, "The stream ended without finish_write.")
    yield _progress(call, upload, kind)


class _Appender:
    """The one stream that may add to an unfinalized object, until another takes it over."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._unflushed: list[Content] = []
        self._bucket = call.gcs.authorize(call.request, "write")
        call.check_route(self._bucket, "BidiWriteObjectRedirectedError")
        with call.gcs.store.lock:
            version = self._take_over() if call.first.HasField("append_object_spec") else self._create()
            call.gcs.appenders[version.path] = self
        self._opened = version
        self._size = version.size

    def replies(self) -> Iterator[Message]:
        call = self._call
        handle = {"handle": b"write-%d" % self._opened.generation}
        opening = new("BidiWriteObjectResponse", write_handle=handle)
        if call.first.append_object_spec.HasField("write_handle"):
            opening.persisted_size = self._size
        else:
            opening.resource.MergeFrom(call.describe(self._opened))
        if not call.first.finish_write:
            yield opening

        for message in itertools.chain([call.first], call.rest):
            self._current()
            if data := _new_bytes(message, self._size):
                self._unflushed.append(Literal(data))
                self._size += len(data)
            if message.finish_write:
                yield call.step("finish", partial(self._finish, message))
                return
            # The opening has answered a first message that only asks for the state.
            if (message.flush or message.state_lookup) and (data or message is not call.first):
                reply = call.step("flush", self._flush)
                if message.state_lookup:
                    yield reply
        yield self._flush()

    def _create(self) -> Version:
        draft = _begin(self._call, appendable=True)
        draft.conditions.check(self._bucket.live.get(draft.name))
        return self._call.gcs.store.create(self._bucket, draft.name, Literal(b""), draft.properties, finalized=False)

    def _take_over(self) -> Version:
        spec = self._call.first.append_object_spec
        version = self._bucket.find(spec.object_, spec.generation)
        Conditions.of(self._call.as_json(spec)).check(version)
        if version.finalized:
            raise RpcError(412, "The object has already been finalized.")
        return version

    def _current(self) -> Version:
        version = self._bucket.find(self._opened.name, self._opened.generation)
        if self._call.gcs.appenders[version.path] is not self:
            raise RpcError(412, "A different writer has become the exclusive writer of this object.")
        return version

    def _flush(self) -> Message:
        with self._call.gcs.store.lock:
            version = self._current()
            self._bucket.link(replace(version, content=Joined([version.content, *self._unflushed])))
        self._unflushed.clear()
        return new("BidiWriteObjectResponse", persisted_size=self._size)

    def _finish(self, last: Message) -> Message:
        with self._call.gcs.store.lock:
            self._flush()
            version = replace(self._current(), finalized=True)
            _check_whole(self._call, last, version.content)
            self._bucket.link(version)
        return new("BidiWriteObjectResponse", resource=self._call.describe(version))
