"""Who is calling, and what they may do."""

import secrets
import time
from dataclasses import dataclass

from tests.origin.errors import GcsError
from tests.origin.http.messages import Request

ANONYMOUS = "anonymous"
SIGNED = "signed"  # any signed URL or HMAC request; signatures are not checked
PERMISSIONS = frozenset({"read", "list", "write"})

_SIGNATURE_PARAMETERS = frozenset({"x-goog-signature", "x-amz-signature", "signature"})
_HMAC_SCHEMES = frozenset({"goog4-hmac-sha256", "goog4-rsa-sha256", "aws4-hmac-sha256", "goog1", "aws"})


@dataclass
class Grant:
    identity: str
    expires: float


class Access:
    """Everyone may do everything until told otherwise, except anonymous callers when a token is required."""

    def __init__(self, require_token: bool) -> None:
        self.require_token = require_token
        self.issued: dict[str, Grant] = {}  # by token, oldest first
        self.forbidden_projects: set[str] = set()  # which nobody may bill
        self._permissions: dict[str, dict[str, frozenset[str]]] = {}

    def issue_token(self, identity: str, lifetime: float = 3600) -> str:
        token = f"ya29.test-{secrets.token_hex(16)}"
        self.issued[token] = Grant(identity, time.monotonic() + lifetime)
        return token

    def revoke(self, token: str | None = None) -> None:
        """Revokes one token, or all that have been issued so far."""
        for grant in [self.issued[token]] if token else list(self.issued.values()):
            grant.expires = 0

    def permit(self, identity: str, prefix: str, *permissions: str) -> None:
        """Gives exactly these permissions under `bucket/prefix`, or everywhere for "". The longest prefix wins."""
        if not PERMISSIONS.issuperset(permissions):
            raise ValueError(f"permissions are {sorted(PERMISSIONS)}, not {permissions}")
        self._permissions[identity] = self._permissions.get(identity, {}) | {prefix: frozenset(permissions)}

    def identify(self, request: Request) -> str | None:
        """None means a token that is unknown, expired or revoked."""
        scheme, _, token = request.headers.get("authorization").partition(" ")
        if scheme.lower() in _HMAC_SCHEMES or any(key.lower() in _SIGNATURE_PARAMETERS for key in request.query):
            return SIGNED
        grant = self.issued.get(token)
        if grant:
            return grant.identity if time.monotonic() < grant.expires else None
        return None if scheme and self.require_token else ANONYMOUS

    def check(self, request: Request, permission: str, bucket: str, name: str) -> None:
        if request.identity is None:
            challenge = 'Bearer realm="https://accounts.google.com/", error=invalid_token'
            raise GcsError(401, "Invalid Credentials", headers=[("WWW-Authenticate", challenge)])
        if permission in self._permitted(request.identity, f"{bucket}/{name}"):
            return
        anonymous = request.identity == ANONYMOUS
        caller = "Anonymous caller" if anonymous else request.identity
        verb = {"read": "get", "list": "list", "write": "create"}[permission]
        message = f"{caller} does not have storage.objects.{verb} access to the Google Cloud Storage object."
        if anonymous and request.api != "xml":
            raise GcsError(401, message, reason="required")
        raise GcsError(403, message)

    def _permitted(self, identity: str, path: str) -> frozenset[str]:
        rules = self._permissions.get(identity, {})
        longest = max((prefix for prefix in rules if path.startswith(prefix)), key=len, default=None)
        if longest is not None:
            return rules[longest]
        return frozenset() if identity == ANONYMOUS and self.require_token else PERMISSIONS
