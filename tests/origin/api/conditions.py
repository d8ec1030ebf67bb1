"""Preconditions on generations, ETags and dates."""

from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from tests.origin.api.parsing import integer
from tests.origin.errors import GcsError, precondition_failed
from tests.origin.http.messages import Request
from tests.origin.store import Version


@dataclass(frozen=True)
class Conditions:
    generation: int | None = None
    metageneration: int | None = None
    not_generation: int | None = None
    not_metageneration: int | None = None

    @classmethod
    def of(cls, request: Request, source: bool = False) -> "Conditions":
        """Those on the object that the request names, or on the source of a copy."""
        if request.api == "xml":
            prefix = "x-goog-copy-source-if" if source else "x-goog-if"
            names = ("generation", "metageneration")
            return cls(*(integer(request.headers.get(f"{prefix}-{name}-match")) for name in names))
        prefix = "ifSource" if source else "if"
        suffixes = ("GenerationMatch", "MetagenerationMatch", "GenerationNotMatch", "MetagenerationNotMatch")
        return cls(*(integer(request.query.get(prefix + suffix)) for suffix in suffixes))

    def check(self, version: Version | None) -> None:
        generation, metageneration = (version.generation, version.metageneration) if version else (0, 0)
        if self.generation not in (None, generation) or self.metageneration not in (None, metageneration):
            raise precondition_failed()
        if self.not_generation == generation or self.not_metageneration == metageneration:
            raise GcsError(304)


def check_read_conditions(request: Request, version: Version) -> None:
    Conditions.of(request).check(version)
    headers = request.headers
    xml = request.api == "xml"
    etag = version.xml_etag if xml else version.json_etag
    modified = version.created // 1_000_000

    failed = "if-match" in headers and not _lists(headers["if-match"], etag)
    unchanged = "if-none-match" in headers and _lists(headers["if-none-match"], etag)
    if xml and "if-match" not in headers and (since := _date(headers.get("if-unmodified-since"))) is not None:
        failed = modified > since
    if xml and "if-none-match" not in headers and (since := _date(headers.get("if-modified-since"))) is not None:
        unchanged = modified <= since

    # When both apply, the JSON API answers 304, against RFC 9110.
    if failed and (xml or not unchanged):
        raise precondition_failed()
    if unchanged:
        raise GcsError(304, headers=[("ETag", etag)])


def _lists(header: str, etag: str) -> bool:
    return any(tag.strip().removeprefix("W/").strip('"') in ("*", etag.strip('"')) for tag in header.split(","))


def _date(text: str) -> float | None:
    try:
        return parsedate_to_datetime(text).timestamp() if text else None
    except ValueError:
        return None
