"""The user's Application Default Credentials."""

import logging
import threading
from typing import Any

import google.auth
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.auth.transport.requests import Request

from tests.conformance.redaction import Redactor
from tests.conformance.stopping import Failure

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Identity:
    def __init__(self, is_anonymous: bool, redactor: Redactor) -> None:
        self.is_anonymous = is_anonymous
        self.credentials: Any = AnonymousCredentials() if is_anonymous else _find_credentials()
        self._redactor = redactor
        self._transport = Request()
        self._lock = threading.Lock()

    def headers(self) -> dict[str, str]:
        """A token that is still good, and the quota project if there is one."""
        headers: dict[str, str] = {}
        with self._lock:
            try:
                self.credentials.before_request(self._transport, "GET", "", headers)
            except GoogleAuthError as error:
                raise Failure(f"your credentials yield no token: {error.args[0] if error.args else error}") from error
        self._redactor.hide(self.credentials.token, "TOKEN")
        self._redactor.hide(headers.get("x-goog-user-project"), "PROJECT")
        return headers


def _find_credentials() -> Any:
    logging.getLogger("google.auth").setLevel(logging.ERROR)  # It warns of a missing project, which is not needed.
    try:
        return google.auth.default(scopes=_SCOPES)[0]
    except (DefaultCredentialsError, ValueError) as error:
        raise Failure(
            f"no usable credentials: {error.args[0]}\n"
            "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
        ) from error
