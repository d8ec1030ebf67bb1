"""The state that handlers share, and the checks that come before every call."""

import hashlib
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.origin.access import Access
from tests.origin.api.conditions import Conditions
from tests.origin.content import Content
from tests.origin.errors import GcsError
from tests.origin.http.messages import Request
from tests.origin.store import Bucket, Store, Version


@dataclass
class Draft:
    """All that is known of an object before its bytes are."""

    bucket: Bucket
    name: str
    properties: dict[str, Any]
    conditions: Conditions
    key_sha256: str | None = None
    hashes: dict[str, str] = field(default_factory=dict)  # what the client says they will be


@dataclass
class ResumableUpload:
    draft: Draft
    pieces: list[Content] = field(default_factory=list)
    md5: Any = field(default_factory=hashlib.md5)
    size: int = 0
    total: int | None = None
    outcome: Version | GcsError | None = None


@dataclass
class MultipartUpload:
    draft: Draft
    started: int
    parts: dict[int, Content] = field(default_factory=dict)


@dataclass
class Backend:
    url: str
    store: Store
    access: Access
    spool: Path | None  # where large uploads go; None discards their bytes
    xml_whole_range_status: int = 206  # GCS has been seen to answer 200 too
    page_size: int = 1000
    omits_zero_size: bool = False  # as Google's testbench does in the resource of an empty object
    size_lag: int = 0  # bytes of an unfinalized object that stats and listings leave out of its size
    routing_token: str = ""  # streams to zonal buckets are redirected until they bring it
    edge_cache: dict[str, Version] | None = None  # what XML reads of public objects got, by target; None is off
    resumable_uploads: dict[str, ResumableUpload] = field(default_factory=dict)
    multipart_uploads: dict[str, MultipartUpload] = field(default_factory=dict)
    operations: dict[str, dict[str, Any]] = field(default_factory=dict)
    rpc_operations: dict[str, Any] = field(default_factory=dict)
    appenders: dict[str, object] = field(default_factory=dict)  # the latest stream to open each path
    _ids: "itertools.count[int]" = field(default_factory=itertools.count)

    def new_id(self) -> str:
        return "ID" + hashlib.sha256(str(next(self._ids)).encode()).hexdigest()[:40]

    def authorize(self, request: Request, permission: str, name: str | None = None, bucket: str = "") -> Bucket:
        """Returns the bucket if the caller may do this to the name. Both default to the request's own."""
        bucket = bucket or request.bucket
        self.access.check(request, permission, bucket, request.name if name is None else name)
        found = self.store.bucket(bucket)
        project = request.query.get("userProject") or request.headers.get("x-goog-user-project")
        if project in self.access.forbidden_projects:
            raise GcsError(403, f"{request.identity} does not have serviceusage.services.use access to the project.")
        if not project and found.setting("billing", "requesterPays"):
            message = "Bucket is a requester pays bucket but no user project provided."
            raise GcsError(400, message, reason="required", code="UserProjectMissing")
        return found
