"""Reading an object: its metadata, and its bytes with each API's own headers."""

import gzip
import re
import zlib

from tests.origin.api.backend import Backend
from tests.origin.api.conditions import check_read_conditions
from tests.origin.api.encryption import check_key, offered_key
from tests.origin.api.parsing import flag, integer
from tests.origin.api.resources import http_date, object_reply
from tests.origin.checksum import encode_base64, encode_crc32c
from tests.origin.errors import GcsError, no_such_object
from tests.origin.http.messages import HeaderList, Request, Response
from tests.origin.store import Version

_RANGE = re.compile(r"bytes=([0-9]*)-([0-9]*)")
_COMPRESSED_TYPES = ("application/gzip", "application/x-gzip")


def stat(gcs: Backend, request: Request) -> Response:
    bucket = gcs.authorize(request, "read")
    generation = integer(request.query.get("generation"))
    if flag(request, "softDeleted"):
        version = bucket.soft_deleted.get((request.name, generation or 0))
        if version is None:
            raise no_such_object(request.bucket, request.name)
    else:
        version = bucket.find(request.name, generation)
    check_read_conditions(request, version)
    if offered_key(request):
        check_key(request, version)
    return object_reply(gcs.url, request, version)


def read(gcs: Backend, request: Request) -> Response:
    bucket = gcs.authorize(request, "read")
    if gcs.edge_cache and request.target in gcs.edge_cache:
        response = _send(gcs, request, gcs.edge_cache[request.target])
        response.headers.append(("Age", "60"))
        return response

    version = bucket.find(request.name, integer(request.query.get("generation")))
    if gcs.edge_cache is not None and request.api == "xml" and "public" in version.properties.get("cacheControl", ""):
        gcs.edge_cache[request.target] = version
    return _send(gcs, request, version)


def _send(gcs: Backend, request: Request, version: Version) -> Response:
    check_read_conditions(request, version)
    check_key(request, version)

    xml = request.api == "xml"
    headers = _xml_headers(request, version) if xml else _json_headers(version)
    gzipped = version.properties.get("contentEncoding") == "gzip"
    if gzipped and _is_transcoded(request, version):
        return _transcode(request, version, headers)

    headers.append(("ETag", version.xml_etag if xml else version.json_etag))
    if encoding := version.properties.get("contentEncoding"):
        headers.append(("Content-Encoding", encoding))
    if gzipped and "no-transform" not in version.properties.get("cacheControl", ""):
        headers.append(("Vary", "Accept-Encoding"))

    span = _requested_span(request, version)
    if xml and span == (0, version.size) and (gcs.xml_whole_range_status == 200 or version.size == 0):
        span = None
    start, end = span or (0, version.size)
    if span:
        headers.append(("Content-Range", f"bytes {start}-{max(end - 1, 0)}/{version.size}"))
    if not xml and end - start == version.size:
        headers.append(("x-goog-hash", ",".join(hashes(version)[: 1 if span else 2])))
    return Response(206 if span else 200, headers, version.content.chunks(start, end), end - start)


def hashes(version: Version) -> list[str]:
    crc32c, md5 = version.content.checksums()
    return [f"crc32c={encode_crc32c(crc32c)}"] + ([f"md5={encode_base64(md5)}"] if md5 else [])


def version_headers(version: Version) -> HeaderList:
    return [
        ("x-goog-generation", str(version.generation)),
        ("x-goog-metageneration", str(version.metageneration)),
        ("x-goog-stored-content-encoding", version.properties.get("contentEncoding") or "identity"),
        ("x-goog-stored-content-length", str(version.size)),
    ]


def _common_headers(version: Version) -> HeaderList:
    headers = version_headers(version)
    headers.append(("x-goog-storage-class", version.properties["storageClass"]))
    headers.append(("Last-Modified", http_date(version.created)))
    if language := version.properties.get("contentLanguage"):
        headers.append(("Content-Language", language))
    if version.key_sha256:
        headers.append(("x-goog-encryption-algorithm", "AES256"))
        headers.append(("x-goog-encryption-key-sha256", version.key_sha256))
    return headers


def _json_headers(version: Version) -> HeaderList:
    return [
        ("Content-Type", version.properties.get("contentType") or "application/octet-stream"),
        ("Content-Disposition", version.properties.get("contentDisposition") or "attachment"),
        ("Cache-Control", "no-cache, no-store, max-age=0, must-revalidate"),
        ("Pragma", "no-cache"),
        ("Vary", "Origin"),
        ("Vary", "X-Origin"),
        *_common_headers(version),
    ]


def _xml_headers(request: Request, version: Version) -> HeaderList:
    properties = version.properties
    content_type = request.query.get("response-content-type") or properties.get("contentType")
    kms_key = properties.get("kmsKeyName")
    optional = {
        "Content-Type": content_type or "application/octet-stream",
        "Content-Disposition": request.query.get("response-content-disposition")
        or properties.get("contentDisposition"),
        "Cache-Control": "no-store" if kms_key else properties.get("cacheControl") or "private, max-age=0",
        "x-goog-component-count": version.components,
        "x-goog-custom-time": properties.get("customTime"),
        "x-goog-encryption-kms-key-name": kms_key,
    }
    for key, value in properties.get("metadata", {}).items():
        name = f"x-goog-meta-{key.lower()}"
        optional[name] = f"{optional[name]},{value}" if name in optional else value
    return [
        *((_one_line(name), _one_line(value)) for name, value in optional.items() if value is not None),
        *_xml_object_headers(version),
    ]


def _xml_object_headers(version: Version) -> HeaderList:
    return [*_common_headers(version), *(("x-goog-hash", h) for h in hashes(version)), ("Accept-Ranges", "bytes")]


def _one_line(value: object) -> str:
    return str(value).replace("\r", " ").replace("\n", " ").replace("\0", " ")


def _requested_span(request: Request, version: Version) -> tuple[int, int] | None:
    """Start and end, the end excluded; None for a request that has no usable range."""
    header = "" if request.ignore_range else request.headers.get("range")
    if request.api != "xml" and header.startswith("bytes=") and "," in header:
        raise GcsError(501, "Multiple ranges are not supported.")
    found = _RANGE.fullmatch(header)
    if not found or found[0] == "bytes=-" or (found[1] and found[2] and int(found[2]) < int(found[1])):
        return None

    size = version.size
    if found[1]:
        start, end = int(found[1]), min(int(found[2]) + 1, size) if found[2] else size
        satisfiable = start < size
    else:
        start, end = max(size - int(found[2]), 0), size
        satisfiable = int(found[2]) > 0
    if not satisfiable and request.api == "xml":
        raise GcsError(416, header, headers=[("ETag", version.xml_etag), *_xml_object_headers(version)])
    if not satisfiable:
        raise GcsError(416, "Request range not satisfiable", headers=[("Content-Range", f"bytes */{size}")])

    if request.shift_range and size > 1:
        return (start - 1, end - 1) if start else (1, min(end + 1, size))
    return start, end


def _is_transcoded(request: Request, version: Version) -> bool:
    if "no-transform" in version.properties.get("cacheControl", ""):
        return False
    if version.properties.get("contentType") in _COMPRESSED_TYPES:
        return True
    return "gzip" not in request.headers.get("accept-encoding")


def _transcode(request: Request, version: Version, headers: HeaderList) -> Response:
    xml = request.api == "xml"
    headers.append(("x-guploader-response-body-transformations", "gunzipped"))
    if version.properties.get("contentType") not in _COMPRESSED_TYPES:
        headers.append(("ETag", "W/" + (version.xml_etag if xml else version.json_etag)))
        headers += [("Warning", "214 UploadServer gunzipped"), ("Vary", "Accept-Encoding")]
    if not xml:
        headers.append(("x-goog-hash", ",".join(hashes(version))))
    try:
        data = b"" if request.method == "HEAD" else gzip.decompress(version.read())
    except (OSError, EOFError, zlib.error):
        raise GcsError(400, "Bad Request") from None
    return Response(200, headers, (data,), None)
