"""What every call that makes an object shares: reading its description from the request, and committing it."""

from typing import Any

from tests.origin.api.backend import Backend, Draft
from tests.origin.api.conditions import Conditions
from tests.origin.api.encryption import offered_key
from tests.origin.api.parsing import check_object_name
from tests.origin.api.reads import hashes, version_headers
from tests.origin.api.resources import EDITABLE, FIXED_AT_CREATION
from tests.origin.checksum import encode_base64, encode_crc32c
from tests.origin.content import Content
from tests.origin.errors import HTML_TYPE, GcsError
from tests.origin.http.messages import Headers, Request, Response
from tests.origin.store import Version, merge_patch

_HEADER_PROPERTIES = {
    "content-type": "contentType",
    "content-encoding": "contentEncoding",
    "content-disposition": "contentDisposition",
    "content-language": "contentLanguage",
    "cache-control": "cacheControl",
    "x-goog-custom-time": "customTime",
    "x-goog-storage-class": "storageClass",
    "x-goog-encryption-kms-key-name": "kmsKeyName",
}


def begin(gcs: Backend, request: Request, resource: dict[str, Any]) -> Draft:
    """`resource` describes the object under the JSON API's names."""
    bucket = gcs.authorize(request, "write")
    check_object_name(request.name)
    if bucket.zonal and (request.api != "xml" or request.operation not in ("upload", "copy")):
        raise GcsError(400, "This bucket requires appendable objects.")
    properties = merge_patch({}, {key: resource[key] for key in EDITABLE + FIXED_AT_CREATION if key in resource})
    properties = {key: value for key, value in properties.items() if value not in ("", {})}
    claimed = {kind: resource[key] for kind, key in (("crc32c", "crc32c"), ("md5", "md5Hash")) if resource.get(key)}
    return Draft(bucket, request.name, properties, Conditions.of(request), offered_key(request), claimed)


def commit(gcs: Backend, draft: Draft, content: Content, components: int | None = None) -> Version:
    check_hashes(draft.hashes, content)
    with gcs.store.lock:
        draft.conditions.check(draft.bucket.live.get(draft.name))
        return gcs.store.create(
            draft.bucket, draft.name, content, draft.properties, key_sha256=draft.key_sha256, components=components
        )


def claimed_hashes(request: Request) -> dict[str, str]:
    pairs = (item.strip().partition("=") for item in request.headers.get("x-goog-hash").split(","))
    claimed = {kind: value for kind, _, value in pairs if value}
    return claimed | ({"md5": request.headers["content-md5"]} if "content-md5" in request.headers else {})


def check_hashes(claimed: dict[str, str], content: Content) -> None:
    actual = {"crc32c": encode_crc32c(content.crc32c), "md5": content.md5 and encode_base64(content.md5)}
    for kind, value in actual.items():
        if value and claimed.get(kind, value) != value:
            label = kind.upper()
            message = f'Provided {label} "{claimed[kind]}" doesn\'t match calculated {label} "{value!s}".'
            raise GcsError(400, message, code="BadDigest")


def resource_from_headers(headers: Headers) -> dict[str, Any]:
    resource: dict[str, Any] = {key: headers[name] for name, key in _HEADER_PROPERTIES.items() if name in headers}
    return resource | {"metadata": custom_metadata(headers)}


def custom_metadata(headers: Headers) -> dict[str, str]:
    names = (name.lower() for name, _ in headers.lines)
    prefixes = ("x-goog-meta-", "x-amz-meta-")
    return {name.partition("-meta-")[2]: headers[name] for name in names if name.startswith(prefixes)}


def xml_write_reply(version: Version, status: int = 200) -> Response:
    headers = [("ETag", version.xml_etag), *version_headers(version), *(("x-goog-hash", h) for h in hashes(version))]
    return Response.of(status, HTML_TYPE, b"", headers)
