"""Customer-supplied encryption keys. Nothing is encrypted: an object just remembers its key's hash."""

import base64
import hashlib

from tests.origin.checksum import encode_base64
from tests.origin.errors import GcsError
from tests.origin.http.messages import Request
from tests.origin.store import Version


def key_headers(key: bytes) -> dict[str, str]:
    """What a client sends to use this 32-byte key."""
    return {
        "x-goog-encryption-algorithm": "AES256",
        "x-goog-encryption-key": encode_base64(key),
        "x-goog-encryption-key-sha256": key_sha256(key),
    }


def key_sha256(key: bytes) -> str:
    return encode_base64(hashlib.sha256(key).digest())


def offered_key(request: Request, source: bool = False) -> str | None:
    """The hash of the key that came with the request."""
    header = "x-goog-copy-source-encryption-key" if source else "x-goog-encryption-key"
    if header not in request.headers:
        return None
    try:
        key = base64.b64decode(request.headers[header])
    except ValueError:
        key = b""
    if len(key) != 32 or key_sha256(key) != request.headers.get(f"{header}-sha256"):
        raise _refusal("CustomerEncryptionKeySha256IsInvalid", "The encryption key or its SHA256 hash is invalid.")
    return key_sha256(key)


def check_key(request: Request, version: Version, source: bool = False) -> None:
    offered = offered_key(request, source)
    if offered == version.key_sha256:
        return
    if offered is None:
        message = "The target object is encrypted by a customer-supplied encryption key."
        raise _refusal("ResourceIsEncryptedWithCustomerEncryptionKey", message)
    if version.key_sha256 is None:
        message = "The target object is not encrypted by a customer-supplied encryption key."
        raise _refusal("ResourceNotEncryptedWithCustomerEncryptionKey", message)
    raise _refusal("CustomerEncryptionKeyIsIncorrect", "The provided encryption key is incorrect.")


def _refusal(code: str, message: str) -> GcsError:
    return GcsError(400, message, reason=code[0].lower() + code[1:], code=code)
