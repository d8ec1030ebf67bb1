"""The fresh folder that holds all that a run writes."""

import re
import secrets
import string
from dataclasses import dataclass

PREFIX_BYTES_MAX = 200  # The rest of a name's 1,024 bytes is for the check of long names.


@dataclass(frozen=True)
class Folder:
    bucket: str
    prefix: str  # the user's, empty or with a final slash
    name: str  # the prefix, a random name and a slash

    @classmethod
    def under(cls, location: str) -> "Folder":
        found = re.fullmatch(r"gs://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(?:/(.*?)/?)?", location, re.DOTALL)
        if not found:
            raise ValueError(f"{location!r} is not of the form gs://BUCKET/PREFIX")
        prefix = f"{found[2]}/" if found[2] else ""
        if not prefix.isprintable():
            raise ValueError("the prefix has a character that cannot be printed")
        if {"", ".", ".."} & set(prefix.split("/")[:-1]):
            raise ValueError("the prefix has a part that is empty, '.' or '..'")
        if len(prefix.encode()) > PREFIX_BYTES_MAX:
            raise ValueError(f"the prefix is longer than {PREFIX_BYTES_MAX} bytes")
        letters = "".join(secrets.choice(string.ascii_lowercase) for _ in range(12))
        return cls(found[1], prefix, f"{prefix}gcscache-conformance-{letters}/")

    @property
    def url(self) -> str:
        return f"gs://{self.bucket}/{self.name}"

    @property
    def api(self) -> str:
        """The bucket's path on the JSON API."""
        return f"/storage/v1/b/{self.bucket}"

    @property
    def parents(self) -> list[str]:
        """The folders of the prefix, the outermost first."""
        return [self.prefix[: slash.end()] for slash in re.finditer("/", self.prefix)]

    def path(self, name: str) -> str:
        return f"{self.bucket}/{self.name}{name}"
