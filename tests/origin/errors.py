"""GCS's errors, and their three formats."""

import html
from http.client import responses
from xml.sax.saxutils import escape

from tests.origin.http.messages import HeaderList, Response

XML_DECLARATION = "<?xml version='1.0' encoding='UTF-8'?>"
XML_TYPE = "application/xml; charset=UTF-8"
HTML_TYPE = "text/html; charset=UTF-8"

# The JSON API's reason and the XML API's code.
_USUAL_NAMES = {
    400: ("invalid", "InvalidArgument"),
    401: ("authError", "AuthenticationRequired"),
    403: ("forbidden", "AccessDenied"),
    404: ("notFound", "NoSuchKey"),
    405: ("methodNotAllowed", "MethodNotAllowed"),
    408: ("requestTimeout", "RequestTimeout"),
    409: ("conflict", "Conflict"),
    410: ("gone", "Gone"),
    412: ("conditionNotMet", "PreconditionFailed"),
    416: ("requestedRangeNotSatisfiable", "InvalidRange"),
    429: ("rateLimitExceeded", "SlowDown"),
    499: ("clientClosedRequest", "ClientClosedRequest"),
    501: ("notImplemented", "NotImplemented"),
    503: ("backendError", "ServiceUnavailable"),
}
# The XML API has a fixed message for these, and puts the particulars in `Details`.
_XML_MESSAGES = {
    "AccessDenied": "Access denied.",
    "InvalidArgument": "Invalid argument.",
    "InvalidRange": "The requested range cannot be satisfied.",
    "NoSuchKey": "The specified key does not exist.",
}


class GcsError(Exception):
    def __init__(
        self, status: int, message: str = "", *, reason: str = "", code: str = "", headers: HeaderList | None = None
    ) -> None:
        usual_reason, usual_code = _USUAL_NAMES.get(status, ("backendError", "InternalError"))
        self.status = status
        self.message = message or responses.get(status, "Error")
        self.reason = reason or usual_reason
        self.code = code or usual_code
        self.headers = headers or []
        super().__init__(status, self.message)

    def response(self, api: str) -> Response:
        if self.status == 304:
            return Response(304, list(self.headers))
        if api == "media":
            return Response.of(self.status, HTML_TYPE, html.escape(self.message).encode(), self.headers)
        if api == "xml":
            fixed = _XML_MESSAGES.get(self.code)
            text = element("Code", self.code) + element("Message", fixed or self.message)
            text += element("Details", self.message) if fixed else ""
            return Response.of(self.status, XML_TYPE, f"{XML_DECLARATION}<Error>{text}</Error>".encode(), self.headers)
        detail = {"message": self.message, "domain": "global", "reason": self.reason}
        error = {"code": self.status, "message": self.message, "errors": [detail]}
        return Response.json(self.status, {"error": error}, self.headers, pretty=True)


def element(tag: str, text: object) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def no_such_object(bucket: str, name: str) -> GcsError:
    return GcsError(404, f"No such object: {bucket}/{name}")


def precondition_failed() -> GcsError:
    return GcsError(412, "At least one of the pre-conditions you specified did not hold.")
