"""Buckets and the versions of their objects. Callers hold `Store.lock` across a check and its change."""

import bisect
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

from tests.origin.checksum import encode_base64
from tests.origin.content import Content, Joined
from tests.origin.errors import GcsError, no_such_object

DETERMINISTIC_EPOCH_US = 1_767_225_600_000_000


class Clock:
    """Microseconds that never repeat. When deterministic, they depend only on how many changes have been made."""

    def __init__(self, deterministic: bool) -> None:
        self._deterministic = deterministic
        self._last = DETERMINISTIC_EPOCH_US if deterministic else 0

    def now(self) -> int:
        return self._last if self._deterministic else time.time_ns() // 1000

    def tick(self) -> int:
        self._last = self._last + 1_001_001 if self._deterministic else max(self._last + 1, self.now())
        return self._last


@dataclass(frozen=True, slots=True)
class Version:
    """One generation of an object, at one metageneration. Times are in microseconds."""

    bucket: str
    name: str
    generation: int
    content: Content
    created: int
    updated: int
    properties: dict[str, Any]  # what a client may set, under the JSON API's names
    metageneration: int = 1
    finalized: bool = True
    components: int | None = None
    key_sha256: str | None = None  # of a customer-supplied encryption key
    deleted: int | None = None

    @property
    def path(self) -> str:
        return f"{self.bucket}/{self.name}"

    @property
    def size(self) -> int:
        return self.content.size

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        return self.content.read(start, end)

    @property
    def json_etag(self) -> str:
        return encode_base64(b"\x08" + _varint(self.generation) + b"\x10" + _varint(self.metageneration))

    @property
    def xml_etag(self) -> str:
        md5 = None if self.key_sha256 or "kmsKeyName" in self.properties else self.content.md5
        return f'"{md5.hex()}"' if md5 else f'"-{self.json_etag}"'


@dataclass
class Bucket:
    name: str
    created: int
    properties: dict[str, Any]  # under the JSON API's names
    metageneration: int = 1
    policy: dict[str, Any] = field(default_factory=lambda: {"version": 1, "etag": "CAE=", "bindings": []})
    live: dict[str, Version] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)  # the keys of `live`, in order
    noncurrent: dict[tuple[str, int], Version] = field(default_factory=dict)
    soft_deleted: dict[tuple[str, int], Version] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)

    def setting(self, group: str, key: str) -> Any:
        return self.properties.get(group, {}).get(key)

    @property
    def zonal(self) -> bool:
        return self.properties.get("locationType") == "zone"

    @property
    def hierarchical(self) -> bool:
        return bool(self.setting("hierarchicalNamespace", "enabled"))

    def find(self, name: str, generation: int | None = None) -> Version:
        version = self.live.get(name)
        if generation is not None and (version is None or version.generation != generation):
            version = self.noncurrent.get((name, generation))
        if version is None:
            raise no_such_object(self.name, name)
        return version

    def names_under(self, prefix: str) -> list[str]:
        start = bisect.bisect_left(self.names, prefix)
        return self.names[start : bisect.bisect_left(self.names, after_prefix(prefix))]

    def link(self, version: Version) -> None:
        if version.name not in self.live:
            bisect.insort(self.names, version.name)
        self.live[version.name] = version
        if self.hierarchical:
            self.add_folders(version.name)

    def unlink(self, name: str) -> Version:
        del self.names[bisect.bisect_left(self.names, name)]
        return self.live.pop(name)

    def add_folders(self, name: str) -> None:
        self.folders.update(name[: i + 1] for i, character in enumerate(name) if character == "/")


class Store:
    def __init__(self, deterministic: bool) -> None:
        self.lock = threading.RLock()
        self.clock = Clock(deterministic)
        self.buckets: dict[str, Bucket] = {}

    def bucket(self, name: str) -> Bucket:
        if name not in self.buckets:
            raise GcsError(404, "The specified bucket does not exist.", code="NoSuchBucket")
        return self.buckets[name]

    def create_bucket(self, name: str, properties: dict[str, Any]) -> Bucket:
        defaults = {"location": "US-CENTRAL1", "locationType": "region", "storageClass": "STANDARD"}
        self.buckets[name] = Bucket(name, self.clock.tick(), defaults | properties)
        return self.buckets[name]

    def create(self, bucket: Bucket, name: str, content: Content, properties: dict[str, Any], **rest: Any) -> Version:
        """Makes a new live generation. `rest` sets other fields of `Version`."""
        now = self.clock.tick()
        properties = {"storageClass": bucket.properties["storageClass"]} | properties
        if key := bucket.setting("encryption", "defaultKmsKeyName"):
            properties.setdefault("kmsKeyName", f"{key}/cryptoKeyVersions/1")
        if bucket.zonal:
            content = Joined([content])  # which has no MD5
            properties["storageClass"] = "RAPID"
        fields: dict[str, Any] = {"generation": now, "created": now, "updated": now} | rest
        version = Version(bucket.name, name, content=content, properties=properties, **fields)
        if name in bucket.live:
            self._retire(bucket, bucket.live[name], keep_noncurrent=True)
        bucket.link(version)
        return version

    def edit(self, version: Version, properties: dict[str, Any]) -> Version:
        bucket = self.bucket(version.bucket)
        edited = replace(
            version, properties=properties, metageneration=version.metageneration + 1, updated=self.clock.tick()
        )
        if version.deleted is None:
            bucket.link(edited)
        else:
            bucket.noncurrent[version.name, version.generation] = edited
        return edited

    def delete(self, bucket: Bucket, version: Version, by_generation: bool) -> None:
        self._retire(bucket, version, keep_noncurrent=not by_generation)
        if version.deleted is None:
            bucket.unlink(version.name)
        else:
            del bucket.noncurrent[version.name, version.generation]

    def _retire(self, bucket: Bucket, version: Version, keep_noncurrent: bool) -> None:
        if version.properties.get("temporaryHold") or version.properties.get("eventBasedHold"):
            raise GcsError(403, f"Object '{version.path}' is under active hold and cannot be deleted or overwritten.")
        key = version.name, version.generation
        if keep_noncurrent and bucket.setting("versioning", "enabled"):
            bucket.noncurrent[key] = replace(version, deleted=self.clock.now())
        elif int(bucket.setting("softDeletePolicy", "retentionDurationSeconds") or 0):
            bucket.soft_deleted[key] = replace(version, deleted=self.clock.now())


def after_prefix(prefix: str) -> str:
    """A string that sorts after every name with this prefix, and before every later name."""
    return prefix + "\U0010ffff" * 257  # longer than any name may be


def merge_patch(target: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """RFC 7396, which is how GCS's PATCH works."""
    merged = dict(target)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = merge_patch(merged.get(key, {}), value)
        else:
            merged[key] = value
    return merged


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
