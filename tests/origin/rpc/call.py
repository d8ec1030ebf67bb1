"""One call as its handler sees it. The rules are those of the JSON API's handlers, which it can ask."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote, urlencode

from tests.origin.api.backend import Backend
from tests.origin.api.encryption import key_headers
from tests.origin.api.resources import object_renderer
from tests.origin.api.routes import route
from tests.origin.errors import GcsError
from tests.origin.http.messages import Headers, Request, Response
from tests.origin.rpc.messages import Message, grpc, new, object_message
from tests.origin.store import Bucket, Version

Code = grpc.StatusCode

_CODES = {
    304: Code.FAILED_PRECONDITION,
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    408: Code.DEADLINE_EXCEEDED,
    409: Code.FAILED_PRECONDITION,
    412: Code.FAILED_PRECONDITION,
    416: Code.OUT_OF_RANGE,
    429: Code.RESOURCE_EXHAUSTED,
    499: Code.CANCELLED,
    501: Code.UNIMPLEMENTED,
    502: Code.UNAVAILABLE,
    503: Code.UNAVAILABLE,
    504: Code.DEADLINE_EXCEEDED,
}
_PARAMETER_NAMES = {"pageSize": "maxResults", "lexicographicStart": "startOffset", "lexicographicEnd": "endOffset"}


class RpcError(GcsError):
    """Has the HTTP status that the request log shows, and by default the gRPC code that goes with it."""

    def __init__(self, status: int, message: str, code: Any = None, detail: Message = None) -> None:
        super().__init__(status, message)
        self.rpc_code = code or _CODES.get(status, Code.INTERNAL)
        self.detail = detail


def check(response: Response) -> Response:
    """Raises the error that an HTTP response stands for."""
    if response.status < 300:
        return response
    try:
        message = json.loads(b"".join(response.chunks))["error"]["message"]
    except (ValueError, KeyError):
        message = GcsError(response.status).message
    raise RpcError(response.status, message, Code.ALREADY_EXISTS if "already exists" in message else None)


def escape(name: str) -> str:
    return quote(name, safe="")


@dataclass
class Call:
    gcs: Backend
    request: Request  # as the log has it
    first: Message
    rest: Iterator[Message]
    # Runs a later part of the call as a request of its own, under this method, with its own gates and faults.
    step: Callable[[str, Callable[[], Message]], Message]

    @property
    def bucket_path(self) -> str:
        return f"/b/{escape(self.request.bucket)}"

    @property
    def object_path(self) -> str:
        return f"{self.bucket_path}/o/{escape(self.request.name)}"

    def as_json(self, message: Message, method: str = "GET", path: str = "") -> Request:
        """The JSON request that has this call's caller, and the message's plain fields and key."""
        query = {
            _PARAMETER_NAMES.get(field.json_name, field.json_name): value
            for field, value in message.ListFields()
            if isinstance(value, (str, int))
        }
        lines = list(self.request.headers.lines)
        for holder in (message, self.first):
            parameters = getattr(holder, "common_object_request_params", None)
            if parameters and parameters.encryption_key_bytes:
                lines += key_headers(parameters.encryption_key_bytes).items()
                break
        request = Request(method, f"/storage/v1{path}?{urlencode(query)}", Headers(lines))
        request.api, request.identity = "json", self.request.identity
        request.bucket, request.name = self.request.bucket, self.request.name
        return request

    def ask_json(self, method: str, path: str, body: Any = None) -> Any:
        request = self.as_json(self.first, method, path)
        request.size_lag = self.gcs.size_lag
        request.attach_body(iter([json.dumps(body).encode()]))
        return json.loads(b"".join(check(route(self.gcs, request)()).chunks) or "null")

    def describe(self, version: Version) -> Message:
        return object_message(object_renderer(self.gcs.url, self.as_json(self.first), {})(version))

    def check_route(self, bucket: Bucket, error_kind: str) -> None:
        """Redirects a stream to a zonal bucket, unless it has come with the routing token."""
        token = self.gcs.routing_token
        offered = parse_qs(self.request.headers.get("x-goog-request-params").replace(",", "&")).get("routing_token")
        if token and bucket.zonal and offered != [token]:
            raise RpcError(307, "The stream was redirected.", Code.ABORTED, new(error_kind, routing_token=token))
