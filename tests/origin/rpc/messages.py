"""Google's message classes, and their translation to and from the JSON API's resources."""

import base64
import importlib
import os
from typing import Any

# gRPC reads this once, on import. Its handlers would stall each subprocess that a test starts.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

from google.cloud._storage_v2.types import storage
from google.cloud.storage_control_v2.types import storage_control
from google.longrunning import operations_pb2
from google.protobuf import json_format

Message = Any
grpc: Any = importlib.import_module("grpc")

BUCKETS = "projects/_/buckets/"
DATA_BYTES_MAX = 2 * 1024 * 1024
_STORAGE = "google.storage.v2.Storage"
_CONTROL = "google.storage.control.v2.StorageControl"
_OPERATIONS = "google.longrunning.Operations"

# Fields whose JSON form in protobuf is the JSON API's own, and those that differ only in name.
_PROPERTIES = (
    "contentType",
    "contentEncoding",
    "contentDisposition",
    "contentLanguage",
    "cacheControl",
    "metadata",
    "customTime",
    "temporaryHold",
    "eventBasedHold",
)
_SAME = (*_PROPERTIES, "name", "etag", "generation", "metageneration", "size", "storageClass", "componentCount")
_RENAMED = {
    "timeCreated": "createTime",
    "updated": "updateTime",
    "timeStorageClassUpdated": "updateStorageClassTime",
    "timeFinalized": "finalizeTime",
    "timeDeleted": "deleteTime",
    "kmsKeyName": "kmsKey",
}


def message_class(name: str) -> Any:
    for module in (storage, storage_control):
        if hasattr(module, name):
            return getattr(module, name).pb()
    return getattr(operations_pb2, name)


def new(kind: str, /, **fields: Any) -> Message:
    return message_class(kind)(**fields)


def method_path(method: str) -> str:
    """`/SERVICE/METHOD`, for a method of any of the three services."""
    kind = f"{method}Request"
    service = _STORAGE if hasattr(storage, kind) else _CONTROL if hasattr(storage_control, kind) else _OPERATIONS
    return f"/{service}/{method}"


def object_message(resource: dict[str, Any]) -> Message:
    fields = {_RENAMED.get(key, key): value for key, value in resource.items() if key in _SAME or key in _RENAMED}
    message = json_format.ParseDict(fields | {"bucket": BUCKETS + resource["bucket"]}, new("Object"))
    if "crc32c" in resource:
        message.checksums.crc32c = int.from_bytes(base64.b64decode(resource["crc32c"]), "big")
    if "md5Hash" in resource:
        message.checksums.md5_hash = base64.b64decode(resource["md5Hash"])
    if encryption := resource.get("customerEncryption"):
        message.customer_encryption.encryption_algorithm = encryption["encryptionAlgorithm"]
        message.customer_encryption.key_sha256_bytes = base64.b64decode(encryption["keySha256"])
    return message


def object_properties(message: Message) -> dict[str, Any]:
    """What a client has set in an `Object`, under the JSON API's names."""
    return {key: value for key, value in json_format.MessageToDict(message).items() if key in _PROPERTIES}
