"""Takes secrets, and the names of the user's things, out of text that will be pasted in public."""

import json
import re
from urllib.parse import quote

from tests.conformance.folder import Folder

_SECRETS = [
    (r"ya29\.[\w.-]+|(?<=Bearer )[\w.~+/=-]+", "TOKEN"),
    (r"(?i)(upload_?id(?:=|>|\W{1,6}))[\w.~%+/=-]{8,}", r"\1UPLOAD_ID"),
]
_PRIVATE_NAMES = [
    (
        r'(?<=")(?![^"]*FOLDER)(?=[^"]*[A-Z])[A-Za-z0-9+/_-]{44,}={0,2}(?=")',
        "BASE64",
    ),  # such as a page token, which holds a name
    (r"projects/[\w.:-]+/locations/[\w-]+/keyRings/[\w/-]+", "KMS_KEY"),
    (r"[\w.+%-]{1,100}(@|%40)[\w-]+(\.[\w-]+)+", "ACCOUNT"),
    (r"principal(Set)?://[^\s\"']+", "ACCOUNT"),
    (r"(project-(?:owners|editors|viewers)-|projectNumber\W{1,6}|projects/)\d+", r"\1PROJECT"),
]


class Redactor:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._literals: dict[str, str] = {}

    def hide(self, secret: str | None, label: str) -> None:
        if secret:
            self._literals[secret] = label

    def without_secrets(self, text: str) -> str:
        for secret, label in list(self._literals.items()):
            text = text.replace(secret, label)
        for pattern, label in _SECRETS:
            text = re.sub(pattern, label, text)
        return text

    def for_public(self, text: str) -> str:
        """Also without the bucket, the prefix, accounts, projects and the names of keys."""
        stem = self._folder.name.removesuffix("/")
        for spelling in (stem, quote(stem), quote(stem, safe=""), json.dumps(stem)[1:-1]):
            text = text.replace(spelling, "FOLDER")
        # In any other spelling, the prefix is what stands before the random part of the name.
        text = re.sub(rf"[^\s\"'=]{{0,2000}}{stem.rpartition('/')[2]}", "FOLDER", text)
        text = self.without_secrets(text)
        for pattern, label in _PRIVATE_NAMES:
            text = re.sub(pattern, label, text)
        return re.sub(rf"(?<![\w-]){re.escape(self._folder.bucket)}(?![\w-])", "BUCKET", text)
