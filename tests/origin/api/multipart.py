"""XML multipart uploads."""

from urllib.parse import quote

from tests.origin.api import drafts
from tests.origin.api.backend import Backend, MultipartUpload
from tests.origin.api.conditions import Conditions
from tests.origin.api.parsing import integer, xml_body
from tests.origin.api.reads import hashes, version_headers
from tests.origin.api.resources import rfc3339, xml_reply
from tests.origin.checksum import encode_base64, encode_crc32c
from tests.origin.content import Content, Joined, receive
from tests.origin.errors import HTML_TYPE, GcsError, element
from tests.origin.http.messages import Request, Response

MIN_PART_BYTES = 5 * 1024 * 1024
MAX_PARTS = 10_000


def start(gcs: Backend, request: Request) -> Response:
    draft = drafts.begin(gcs, request, drafts.resource_from_headers(request.headers))
    _refuse_preconditions(request)
    upload_id = gcs.new_id()
    gcs.multipart_uploads[upload_id] = MultipartUpload(draft, gcs.store.clock.now())
    return xml_reply("InitiateMultipartUploadResult", _names(request) + element("UploadId", upload_id))


def put_part(gcs: Backend, request: Request) -> Response:
    upload = _find(gcs, request)
    number = integer(request.query.get("partNumber")) or 0
    if not 1 <= number <= MAX_PARTS:
        raise GcsError(400, f"The part number must be between 1 and {MAX_PARTS}.")
    part = receive(request.stream_body(), gcs.spool)
    drafts.check_hashes(drafts.claimed_hashes(request), part)
    _find(gcs, request)  # it may have been aborted meanwhile
    upload.parts[number] = part
    headers = [
        ("ETag", _etag(part)),
        ("x-goog-hash", f"crc32c={encode_crc32c(part.crc32c)}"),
        ("x-goog-hash", f"md5={encode_base64(part.md5 or b'')}"),
    ]
    return Response.of(200, HTML_TYPE, b"", headers)


def complete(gcs: Backend, request: Request) -> Response:
    listed = [(integer(p.findtext("PartNumber")) or 0, p.findtext("ETag", "")) for p in xml_body(request).iter("Part")]
    with gcs.store.lock:
        upload = _find(gcs, request)
        _refuse_preconditions(request)
        numbers = [number for number, _ in listed]
        if not numbers or numbers != sorted(set(numbers)):
            raise GcsError(400, "The list of parts was not in ascending order.", code="InvalidPartOrder")
        for number, etag in listed:
            if number not in upload.parts or etag.strip('"') != _etag(upload.parts[number]).strip('"'):
                raise GcsError(400, "One or more of the specified parts could not be found.", code="InvalidPart")
        parts = [upload.parts[number] for number in numbers]
        if any(part.size < MIN_PART_BYTES for part in parts[:-1]):
            raise GcsError(400, "A part is smaller than the minimum allowed size.", code="EntityTooSmall")
        version = drafts.commit(gcs, upload.draft, Joined(parts))
        del gcs.multipart_uploads[request.query["uploadId"]]

    location = element("Location", f"{gcs.url}/{quote(version.path)}")
    headers = [*version_headers(version), ("x-goog-hash", hashes(version)[0])]
    inner = location + _names(request) + element("ETag", version.xml_etag)
    return xml_reply("CompleteMultipartUploadResult", inner, headers)


def abort(gcs: Backend, request: Request) -> Response:
    with gcs.store.lock:
        _find(gcs, request)
        del gcs.multipart_uploads[request.query["uploadId"]]
    return Response(204, [])


def list_parts(gcs: Backend, request: Request) -> Response:
    inner = _names(request) + element("UploadId", request.query["uploadId"]) + element("IsTruncated", "false")
    for number, part in sorted(_find(gcs, request).parts.items()):
        inner += f"<Part>{element('PartNumber', number)}{element('ETag', _etag(part))}"
        inner += f"{element('Size', part.size)}</Part>"
    return xml_reply("ListPartsResult", inner)


def list_uploads(gcs: Backend, request: Request) -> Response:
    prefix = request.query.get("prefix", "")
    bucket = gcs.authorize(request, "list", prefix)
    inner = element("Bucket", bucket.name) + element("IsTruncated", "false")
    for upload_id, upload in list(gcs.multipart_uploads.items()):
        if upload.draft.bucket is bucket and upload.draft.name.startswith(prefix):
            inner += f"<Upload>{element('Key', upload.draft.name)}{element('UploadId', upload_id)}"
            inner += f"{element('Initiated', rfc3339(upload.started))}</Upload>"
    return xml_reply("ListMultipartUploadsResult", inner)


def _find(gcs: Backend, request: Request) -> MultipartUpload:
    bucket = gcs.authorize(request, "write")
    upload = gcs.multipart_uploads.get(request.query["uploadId"])
    if upload is None or upload.draft.bucket is not bucket or upload.draft.name != request.name:
        raise GcsError(404, "The requested upload was not found.", code="NoSuchUpload")
    return upload


def _refuse_preconditions(request: Request) -> None:
    if Conditions.of(request) != Conditions():
        raise GcsError(400, "Multipart uploads do not support preconditions.", code="NotImplemented")


def _names(request: Request) -> str:
    return element("Bucket", request.bucket) + element("Key", request.name)


def _etag(part: Content) -> str:
    return f'"{(part.md5 or b"").hex()}"'
