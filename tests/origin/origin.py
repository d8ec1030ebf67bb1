"""The fake GCS as a test sees it. Its methods change the store directly, as a writer on another machine would."""

import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from tests.origin.access import Access
from tests.origin.api.backend import Backend
from tests.origin.api.encryption import key_sha256
from tests.origin.api.resources import EDITABLE, FIXED_AT_CREATION, http_date
from tests.origin.api.routes import route
from tests.origin.content import Content, Joined, Literal
from tests.origin.errors import GcsError
from tests.origin.http.connection import Connection
from tests.origin.http.messages import Hangup, Request, Response
from tests.origin.http.service import Service
from tests.origin.http.tls import Authority
from tests.origin.store import Bucket, Store, Version, merge_patch
from tests.origin.synthetic import Synthetic
from tests.origin.tokens import TokenServer

if TYPE_CHECKING:
    from tests.origin.rpc.server import RpcServer


class Origin(Service):
    """Serves from the moment it is made until `close`. A `path` is `bucket/name`."""

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        require_token: bool = False,
        tls: bool = False,
        deterministic: bool = False,
        keep_log: bool = True,
        keep_uploads: bool = True,
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="gcs-origin-", ignore_cleanup_errors=True)
        scratch = Path(self._scratch.name)
        self.authority = Authority(scratch / "ca.pem") if tls else None
        self.ca_file = self.authority.ca_file if self.authority else None
        super().__init__(host, port, self.authority.server_context(host) if self.authority else None, keep_log)

        self.store = Store(deterministic)
        self.access = Access(require_token)
        self.tokens = TokenServer(self.access, host, keep_log=keep_log)
        self.backend = Backend(self.url, self.store, self.access, scratch if keep_uploads else None)
        self._rpc_server: RpcServer | None = None
        self._rpc_lock = threading.Lock()
        self.listener.start()

    def close(self) -> None:
        super().close()
        with self._rpc_lock:
            if self._rpc_server:
                self._rpc_server.close()
        self.tokens.close()
        self._scratch.cleanup()

    def __enter__(self) -> "Origin":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def create_bucket(
        self,
        name: str,
        *,
        versioning: bool = False,
        soft_delete: bool = False,
        requester_pays: bool = False,
        hierarchical: bool = False,
        rapid: bool = False,
    ) -> Bucket:
        """Makes an empty bucket, in place of any of that name."""
        properties: dict[str, Any] = {}
        if versioning:
            properties["versioning"] = {"enabled": True}
        if soft_delete:
            properties["softDeletePolicy"] = {"retentionDurationSeconds": "604800"}
        if requester_pays:
            properties["billing"] = {"requesterPays": True}
        if hierarchical or rapid:
            properties["hierarchicalNamespace"] = {"enabled": True}
        if rapid:
            placement = {"dataLocations": ["US-CENTRAL1-A"]}
            properties |= {"locationType": "zone", "storageClass": "RAPID", "customPlacementConfig": placement}
        with self.store.lock:
            return self.store.create_bucket(name, properties)

    def put(self, path: str, data: bytes, **options: Any) -> Version:
        """Makes the bucket too if need be. Options are properties under the JSON API's names (`contentType`,
        `metadata`, ...), `encryption_key`, `generation`, `created` (microseconds) and `finalized`."""
        content = Literal(data)
        return self._create(path, lambda _: content, **options)

    def put_synthetic(self, path: str, size: int, **options: Any) -> Version:
        return self._create(path, lambda generation: Synthetic(path, generation, size), **options)

    def put_dataset(self, pattern: str, count: int, size: int) -> list[Version]:
        """Synthetic objects named by a pattern such as `data/train-{:05}`."""
        return [self.put_synthetic(pattern.format(number), size) for number in range(count)]

    def append(self, path: str, data: bytes, finalize: bool = False) -> Version:
        """Grows an object that was put with `finalized=False`. Its generation and metageneration stay."""
        with self.store.lock:
            old = self.object(path)
            if old.finalized:
                raise ValueError(f"{path} is finalized")
            new = replace(old, content=Joined([old.content, Literal(data)]), finalized=finalize)
            self.store.bucket(new.bucket).link(new)
            return new

    def patch(self, path: str, **properties: Any) -> Version:
        _check_properties(properties)
        with self.store.lock:
            version = self.object(path)
            return self.store.edit(version, merge_patch(version.properties, properties))

    def delete(self, path: str) -> None:
        with self.store.lock:
            version = self.object(path)
            self.store.delete(self.store.bucket(version.bucket), version, by_generation=False)

    def object(self, path: str, generation: int | None = None) -> Version:
        bucket, _, name = path.partition("/")
        return self.store.bucket(bucket).find(name, generation)

    def paths(self, prefix: str) -> list[str]:
        """Of the live objects under `bucket` or `bucket/prefix`, in order."""
        bucket, _, name = prefix.partition("/")
        with self.store.lock:
            return [f"{bucket}/{found}" for found in self.store.bucket(bucket).names_under(name)]

    def data_bytes_sent(self, path: str | None = None) -> int:
        """Object bytes sent since the log was last cleared, without metadata, listings and error bodies."""
        reads = self.requests(path=path, operation="read")
        return sum(request.sent_bytes for request in reads if request.status in (200, 206))

    def route(self, request: Request) -> Callable[[], Response]:
        call = route(self.backend, request)
        request.omits_zero_size = self.backend.omits_zero_size
        request.size_lag = self.backend.size_lag
        return lambda: self._stamp(call())

    def serve_http2(self, connection: Connection) -> NoReturn:
        from tests.origin.rpc.server import RpcServer

        with self._rpc_lock:
            self._rpc_server = self._rpc_server or RpcServer(self, self.backend)
        self._rpc_server.serve(connection)
        raise Hangup

    def error(self, request: Request, status: int) -> Response:
        return self._stamp(GcsError(status).response(request.api))

    def _stamp(self, response: Response) -> Response:
        response.headers += [("Date", http_date(self.store.clock.now())), ("Server", "UploadServer")]
        return response

    def _create(
        self,
        path: str,
        content_of_generation: Callable[[int], Content],
        *,
        encryption_key: bytes | None = None,
        generation: int | None = None,
        created: int | None = None,
        finalized: bool = True,
        **properties: Any,
    ) -> Version:
        _check_properties(properties)
        bucket_name, _, name = path.partition("/")
        with self.store.lock:
            bucket = self.store.buckets.get(bucket_name) or self.create_bucket(bucket_name)
            now = self.store.clock.tick()
            return self.store.create(
                bucket,
                name,
                content_of_generation(generation or now),
                properties,
                generation=generation or now,
                created=created or now,
                updated=created or now,
                finalized=finalized,
                key_sha256=key_sha256(encryption_key) if encryption_key else None,
            )


def _check_properties(properties: dict[str, Any]) -> None:
    for name in properties:
        if name not in EDITABLE + FIXED_AT_CREATION:
            raise TypeError(f"an object has no property {name!r}")
