"""Google's token endpoints: the metadata server, OAuth, the security token service and impersonation."""

import base64
import json
import secrets
import ssl
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any
from urllib.parse import parse_qsl, unquote

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.origin.access import ANONYMOUS, Access
from tests.origin.errors import GcsError
from tests.origin.http.messages import Request, Response
from tests.origin.http.service import Service

PROJECT = "test-project"
VM_IDENTITY = f"vm@{PROJECT}.iam.gserviceaccount.com"
KEY_IDENTITY = f"key@{PROJECT}.iam.gserviceaccount.com"

_GOOGLE_AUDIENCE = "https://oauth2.googleapis.com/token"
_POOL_AUDIENCE = "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/test/providers/test"
_ACCOUNTS_PATH = "/v1/projects/-/serviceAccounts/"
_FLAVOR = [("Metadata-Flavor", "Google")]

Json = dict[str, Any]


class InvalidGrant(Exception):
    pass


class TokenServer(Service):
    """A request that asks for a token has the operation "token", and the kind of credential as its path:
    metadata, jwt, refresh, sts or impersonation."""

    def __init__(
        self, access: Access, host: str = "127.0.0.1", tls: ssl.SSLContext | None = None, keep_log: bool = True
    ) -> None:
        super().__init__(host, 0, tls, keep_log)
        self.lifetime = 3600  # seconds, of the tokens issued from now on
        self.vm_identity: str | None = VM_IDENTITY  # None: this is not a Google VM
        self.vm_email: str | None = None  # what the server calls that identity, if not by its name
        self.vm_scopes = ["cloud-platform"]
        self.key_accounts: set[str] = set()
        self.refresh_tokens: dict[str, str] = {}  # to identities
        self.subject_tokens: dict[str, str] = {}
        self._access = access
        self.listener.start()

    @property
    def environment(self) -> dict[str, str]:
        """Makes Google's libraries, and the daemon, take this for the metadata server."""
        return dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), self.address)

    def service_account_key(self, identity: str = KEY_IDENTITY) -> Json:
        """Like the next three, returns the contents of a credentials file that this server honours."""
        self.key_accounts.add(identity)
        pem = _private_key().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return {
            "type": "service_account",
            "project_id": PROJECT,
            "private_key_id": "test-key",
            "private_key": pem.decode(),
            "client_email": identity,
            "client_id": "1",
            "token_uri": f"{self.url}/token",
        }

    def user_login(self, identity: str = "user@example.com") -> Json:
        refresh_token = f"1//test-{secrets.token_hex(16)}"
        self.refresh_tokens[refresh_token] = identity
        return {
            "type": "authorized_user",
            "client_id": "test-client",
            "client_secret": "test-client-secret",
            "refresh_token": refresh_token,
            "token_uri": f"{self.url}/token",
        }

    def external_account(self, identity: str = "workload", impersonate: str | None = None) -> Json:
        """Its subject token comes from a URL. To use a file instead, write a key of `subject_tokens` there."""
        subject_token = f"subject-{secrets.token_hex(16)}"
        self.subject_tokens[subject_token] = identity
        account = {
            "type": "external_account",
            "audience": _POOL_AUDIENCE,
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{self.url}/v1/token",
            "credential_source": {"url": f"{self.url}/subject/{len(self.subject_tokens) - 1}"},
        }
        return account | (self._impersonation(impersonate) if impersonate else {})

    def subject_jwt(self, identity: str) -> str:
        """A new subject token as an OIDC provider would issue it."""
        claims = {"iss": "https://issuer.example", "sub": identity, "jti": secrets.token_hex(8), "name": "???>>>"}
        parts = (json.dumps(part).encode() for part in ({"alg": "RS256"}, claims, "signature"))
        token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
        self.subject_tokens[token] = identity
        return token

    def impersonated_account(self, identity: str, source: Json) -> Json:
        return {"type": "impersonated_service_account", "source_credentials": source} | self._impersonation(identity)

    def route(self, request: Request) -> Callable[[], Response]:
        path = unquote(request.raw_path)
        if path in ("/token", "/v1/token") and request.method == "POST":
            form = dict(parse_qsl(request.read_body().decode(errors="replace")))
            request.bucket, verify = {
                "urn:ietf:params:oauth:grant-type:jwt-bearer": ("jwt", self._verify_assertion),
                "urn:ietf:params:oauth:grant-type:token-exchange": ("sts", self._verify_subject),
            }.get(form.get("grant_type", ""), ("refresh", self._verify_refresh))
            request.operation = "token"
            return partial(self._grant, request, verify, form)
        if path.startswith(_ACCOUNTS_PATH) and path.endswith(":generateAccessToken") and request.method == "POST":
            request.operation, request.bucket = "token", "impersonation"
            return partial(self._impersonate, request, path.removeprefix(_ACCOUNTS_PATH).partition(":")[0])
        for number, token in enumerate(list(self.subject_tokens)):
            if path == f"/subject/{number}":
                request.operation = "subject"
                return partial(Response.of, 200, "text/plain", token.encode())
        request.operation, request.bucket = "token" if path.endswith("/token") else "metadata", "metadata"
        return partial(self._metadata, request, path.removeprefix("/computeMetadata/v1"))

    def error(self, request: Request, status: int) -> Response:
        return GcsError(status).response("json")

    def _impersonation(self, identity: str) -> Json:
        return {"service_account_impersonation_url": f"{self.url}{_ACCOUNTS_PATH}{identity}:generateAccessToken"}

    def _issue(self, identity: str) -> Json:
        token = self._access.issue_token(identity, self.lifetime)
        return {"access_token": token, "expires_in": self.lifetime, "token_type": "Bearer"}

    def _metadata(self, request: Request, path: str) -> Response:
        if self.vm_identity is None:
            return Response.of(404, "text/plain", b"Not a metadata server")
        if request.headers.get("metadata-flavor") != "Google":
            return Response.of(403, "text/plain", b"Missing Metadata-Flavor:Google header.", _FLAVOR)
        email = self.vm_email or self.vm_identity
        path = path.replace(email, "default")
        if path == "/instance/service-accounts/default/token":
            request.identity = self.vm_identity
            return Response.json(200, self._issue(self.vm_identity), _FLAVOR)
        if path == "/instance/service-accounts/default/":
            scopes = [f"https://www.googleapis.com/auth/{scope}" for scope in self.vm_scopes]
            return Response.json(200, {"aliases": ["default"], "email": email, "scopes": scopes}, _FLAVOR)
        text = {
            "/": "computeMetadata/\n",
            "/instance": "service-accounts/\n",
            "/instance/zone": "projects/1/zones/us-central1-a",
            "/project/project-id": PROJECT,
            "/instance/service-accounts/default/email": email,
        }.get(path)
        return Response.of(200 if text else 404, "application/text", (text or "Not Found").encode(), _FLAVOR)

    def _grant(self, request: Request, verify: Callable[[dict[str, str]], str], form: dict[str, str]) -> Response:
        try:
            request.identity = verify(form)
        except (InvalidGrant, InvalidSignature, KeyError, ValueError) as problem:
            description = str(problem) if isinstance(problem, InvalidGrant) else "Missing or malformed credentials."
            return Response.json(400, {"error": "invalid_grant", "error_description": description})
        return Response.json(200, self._issue(request.identity))

    def _verify_assertion(self, form: dict[str, str]) -> str:
        signed, _, signature = form["assertion"].rpartition(".")
        _private_key().public_key().verify(_decode(signature), signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        header, claims = (json.loads(_decode(part)) for part in signed.split("."))
        if header["alg"] != "RS256" or claims["iss"] not in self.key_accounts:
            raise InvalidGrant("Invalid grant: account not found")
        if claims["aud"] not in (_GOOGLE_AUDIENCE, f"{self.url}/token") or not claims["scope"]:
            raise InvalidGrant("Invalid JWT: failed audience or scope check.")
        if not claims["iat"] - 300 <= time.time() < claims["exp"] <= claims["iat"] + 3600:
            raise InvalidGrant("Invalid JWT: token must be short-lived and in a reasonable timeframe.")
        return str(claims["iss"])

    def _verify_refresh(self, form: dict[str, str]) -> str:
        if form["grant_type"] != "refresh_token" or form["refresh_token"] not in self.refresh_tokens:
            raise InvalidGrant("Token has been expired or revoked.")
        if (form["client_id"], form["client_secret"]) != ("test-client", "test-client-secret"):
            raise InvalidGrant("The OAuth client was not found.")
        return self.refresh_tokens[form["refresh_token"]]

    def _verify_subject(self, form: dict[str, str]) -> str:
        if form["audience"] != _POOL_AUDIENCE or not form["scope"] or not form["subject_token_type"]:
            raise InvalidGrant("The audience, scope or subject token type is wrong.")
        if form["requested_token_type"] != "urn:ietf:params:oauth:token-type:access_token":
            raise InvalidGrant("Only access tokens can be requested.")
        return self.subject_tokens[form["subject_token"]]

    def _impersonate(self, request: Request, identity: str) -> Response:
        request.identity = self._access.identify(request)
        if request.identity in (None, ANONYMOUS):
            return self.error(request, 401)
        try:
            lifetime = min(self.lifetime, int(json.loads(request.read_body()).get("lifetime", "3600s").rstrip("s")))
        except ValueError:
            return self.error(request, 400)
        expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + lifetime))
        return Response.json(200, {"accessToken": self._access.issue_token(identity, lifetime), "expireTime": expiry})


@cache
def _private_key() -> rsa.RSAPrivateKey:
    """Shared by all accounts, because making one is slow."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))
