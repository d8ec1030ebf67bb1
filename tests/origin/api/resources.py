"""Objects as the JSON API shows them, and the envelopes of JSON and XML replies."""

import time
from collections.abc import Callable, Iterable
from email.utils import formatdate
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from tests.origin.api.encryption import offered_key
from tests.origin.api.fields import Selection, check_fields, parse_fields, select
from tests.origin.checksum import encode_base64, encode_crc32c
from tests.origin.errors import XML_DECLARATION, XML_TYPE
from tests.origin.http.messages import Request, Response
from tests.origin.store import Version

OWNER = {"entity": "project-owners-1"}
DEFAULT_ACL = [OWNER | {"role": "OWNER"}]
EDITABLE = (
    "contentType",
    "contentEncoding",
    "contentDisposition",
    "contentLanguage",
    "cacheControl",
    "metadata",
    "customTime",
    "temporaryHold",
    "eventBasedHold",
    "retention",
    "contexts",
    "acl",
)
FIXED_AT_CREATION = ("storageClass", "kmsKeyName")
_NEVER_SET = ("softDeleteTime", "hardDeleteTime", "restoreToken", "retentionExpirationTime")


def rfc3339(microseconds: int) -> str:
    return f"{_rfc3339_seconds(microseconds // 1_000_000)}.{microseconds // 1000 % 1000:03}Z"


def http_date(microseconds: int) -> str:
    return _http_date(microseconds // 1_000_000)


@lru_cache(maxsize=1024)
def _rfc3339_seconds(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))


@lru_cache(maxsize=1024)
def _http_date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)


def _link(version: Version) -> str:
    return f"storage/v1/b/{version.bucket}/o/{quote(version.name, safe='')}"


def _property(name: str) -> Callable[[Version, str], Any]:
    return lambda version, _: version.properties.get(name)


# Each takes the version and the origin's URL. A listing computes only those that it was asked for.
_FIELDS: dict[str, Callable[[Version, str], Any]] = {
    "kind": lambda v, _: "storage#object",
    "id": lambda v, _: f"{v.path}/{v.generation}",
    "selfLink": lambda v, url: f"{url}/{_link(v)}",
    "mediaLink": lambda v, url: f"{url}/download/{_link(v)}?generation={v.generation}&alt=media",
    "name": lambda v, _: v.name,
    "bucket": lambda v, _: v.bucket,
    "generation": lambda v, _: str(v.generation),
    "metageneration": lambda v, _: str(v.metageneration),
    **{name: _property(name) for name in EDITABLE + FIXED_AT_CREATION},
    "size": lambda v, _: str(v.size),
    "md5Hash": lambda v, _: v.content.md5 and encode_base64(v.content.md5),
    "crc32c": lambda v, _: encode_crc32c(v.content.crc32c),
    "componentCount": lambda v, _: v.components,
    "etag": lambda v, _: v.json_etag,
    "timeCreated": lambda v, _: rfc3339(v.created),
    "updated": lambda v, _: rfc3339(v.updated),
    "timeStorageClassUpdated": lambda v, _: rfc3339(v.created),
    "timeFinalized": lambda v, _: rfc3339(v.created) if v.finalized else None,
    "timeDeleted": lambda v, _: v.deleted and rfc3339(v.deleted),
    "customerEncryption": lambda v, _: v.key_sha256 and {"encryptionAlgorithm": "AES256", "keySha256": v.key_sha256},
    "acl": lambda v, _: acl_entries(v),
    "owner": lambda v, _: OWNER,
}


def acl_entries(version: Version) -> list[dict[str, Any]]:
    about = {
        "kind": "storage#objectAccessControl",
        "bucket": version.bucket,
        "object": version.name,
        "generation": str(version.generation),
    }
    return [entry | about for entry in version.properties.get("acl", DEFAULT_ACL)]


def object_renderer(url: str, request: Request, selection: Selection) -> Callable[[Version], dict[str, Any]]:
    check_fields(selection, (*_FIELDS, *_NEVER_SET))
    hidden = () if request.query.get("projection") == "full" else ("acl", "owner")
    everything = not selection or "*" in selection
    getters = [(name, get) for name, get in _FIELDS.items() if (everything or name in selection) and name not in hidden]
    key = offered_key(request)

    def render(version: Version) -> dict[str, Any]:
        resource = {name: value for name, get in getters if (value := get(version, url)) is not None}
        is_listed_under_kms = request.operation == "list" and "kmsKeyName" in version.properties
        if is_listed_under_kms or version.key_sha256 not in (None, key):
            resource.pop("md5Hash", None)
            resource.pop("crc32c", None)
        if not version.finalized and "size" in resource:
            resource["size"] = str(max(version.size - request.size_lag, 0))
        if request.omits_zero_size and version.size == 0:
            resource.pop("size", None)
        return resource

    return render


def selected_fields(request: Request) -> Selection:
    return parse_fields(request.query.get("fields", ""))


def json_reply(request: Request, value: Any, headers: Iterable[tuple[str, str]] = ()) -> Response:
    pretty = request.query.get("prettyPrint", "").lower() != "false"
    headers = [*headers, ("Cache-Control", "private, max-age=0, must-revalidate, no-transform")]
    return Response.json(200, select(value, selected_fields(request)), headers, pretty)


def object_reply(url: str, request: Request, version: Version) -> Response:
    resource = object_renderer(url, request, selected_fields(request))(version)
    return json_reply(request, resource, [("ETag", version.json_etag)])


def xml_reply(tag: str, inner: str, headers: Iterable[tuple[str, str]] = ()) -> Response:
    is_multipart = "Multipart" in tag or tag == "ListPartsResult"
    namespace = "http://s3.amazonaws.com/doc/2006-03-01/" if is_multipart else "http://doc.s3.amazonaws.com/2006-03-01"
    text = f"{XML_DECLARATION}<{tag} xmlns='{namespace}'>{inner}</{tag}>"
    return Response.of(200, XML_TYPE, text.encode(), headers)
