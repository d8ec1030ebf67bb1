"""The objects and requests on which the daemon's answers are compared with GCS's.

The scenarios send them to the fake origin, and scripts/conformance to a real bucket."""

import itertools
from email.utils import formatdate
from typing import Any, Protocol

from tests.support.client import APIS, Client, Span

GZIP = {"Accept-Encoding": "gzip"}
TEXT = b"".join(b"line %d\n" % number for number in range(2000))

DESCRIPTIONS: dict[str, dict[str, Any]] = {
    "bare": {},
    "described": {
        "contentType": "text/csv; charset=utf-8",
        "contentDisposition": 'inline; filename="a b.csv"',
        "contentLanguage": "fi",
        "cacheControl": "public, max-age=60",
        "customTime": "2026-01-02T03:04:05Z",
        "storageClass": "COLDLINE",
        "metadata": {"Owner": "Väinö", "list": "a, b", "Dup": "1", "dup": "2"},
    },
    "empty-value": {"metadata": {"empty": ""}},
    "most-metadata": {"metadata": {f"key-{number}": "v" * 125 for number in range(60)}},
    "brotli": {"contentEncoding": "br"},
    "kms": {"kmsKeyName": "projects/p/locations/l/keyRings/r/cryptoKeys/k"},
}

NAMES = [
    *(f"a{chr(code)}b" for code in range(1, 128) if not chr(code).isalnum() and chr(code) not in "\r\n"),
    *("a%2Fb", "a%252Fb", "%", " a ", "A/B", "é", "e\u0301", "日本語/🦆", "\uffff", "\U0010ffff"),
    *("/a", "a/", "/", "//", "a//b", "a/./b", "a/../b", "b", "../b", "../../etc/passwd", "./a", "a/..", "..."),
    *("a/acl", "o", "bulkRestore", "storage/v1/b", "_gcscache/healthz", "a?alt=media&generation=1"),
    # Longer than a key of the index, and alike until their last byte.
    *("n" * length + last for length in (504, 505, 506, 1023) for last in "ab"),
    "🦆" * 256,
]
ILLEGAL_NAMES = ["a%00", "a%0Ab", "%FF", "a%", "n" * 1025]  # as they stand in a URL
MISSING_NAME = "<missing> & \"'é"

_ASKS = (Client.get, Client.head)

_PLAIN_SPANS: list[Span] = [None, (2, 5), "bytes=0-"]
PLAIN_READS = list(itertools.product(APIS, _ASKS, _PLAIN_SPANS))

# For an object of 10 bytes, and an empty one.
_RANGES = ["0-", "0-0", "9-9", "10-", "11-20", "5-99", "0-9", "-3", "-99", "-0", "4-2", "abc", "0-1,4-5"]
_RANGES += ["9" * 18 + "-"]
RANGE_READS = list(itertools.product([f"bytes={text}" for text in _RANGES], ("xml", "json"), _ASKS))

GZIP_DESCRIPTIONS = [{}, {"cacheControl": "no-transform"}, {"contentType": "application/gzip"}]
_GZIP_SPANS: list[Span] = [None, (5, 50), "bytes=99999-"]
GZIP_READS = list(itertools.product(("xml", "json"), [{}, GZIP], _GZIP_SPANS, _ASKS))

CHOSEN_HEADERS = {"response-content-type": "text/x", "response-content-disposition": "attachment; filename=x"}

_SELECTIONS = ["", "name", "size,generation,mediaLink", "*", "metadata/Owner", "metadata(list,dup)", "acl(role),owner"]
_SELECTIONS += ["nonsense", "name,", "metadata/absent"]
STAT_QUERIES = [
    {"fields": fields, "projection": projection, "prettyPrint": pretty}
    for fields, projection, pretty in itertools.product(_SELECTIONS, ("", "noAcl", "full"), ("true", "false"))
]
LIST_QUERIES = [{"fields": "items(name,generation,metageneration,size)"}, {}, {"projection": "full"}]


class VersionFacts(Protocol):
    """What a request may have to know of one generation. `created` is in microseconds."""

    @property
    def generation(self) -> int: ...
    @property
    def created(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def xml_etag(self) -> str: ...
    @property
    def json_etag(self) -> str: ...


def conditions_for(version: VersionFacts, api: str) -> list[tuple[dict[str, str], dict[str, Any]]]:
    """Pairs of headers and query parameters."""
    generation, second = version.generation, version.created // 1_000_000
    etag = version.xml_etag if api == "xml" else version.json_etag
    headers = [{name: value} for name in ("If-Match", "If-None-Match") for value in (etag, '"x"', f'"x", {etag}', "*")]
    headers += [{"If-Match": '"x"', "If-None-Match": etag}, {"If-Range": '"x"', "Range": "bytes=1-"}]
    headers += [
        {name: formatdate(second + shift, usegmt=True)}
        for name in ("If-Modified-Since", "If-Unmodified-Since")
        for shift in (-1, 0)
    ]
    numbers = [("Generation", 0), ("Generation", 1), ("Generation", generation)]
    numbers += [("Metageneration", 1), ("Metageneration", 2)]
    headers += [{f"x-goog-if-{kind.lower()}-match": str(value)} for kind, value in numbers]
    queries: list[dict[str, Any]] = [
        {f"if{kind}{test}": value} for kind, value in numbers for test in ("Match", "NotMatch")
    ]
    queries += [{"ifGenerationMatch": 1, "ifMetagenerationNotMatch": 1}, {"ifGenerationMatch": "x"}]
    return [(header, {}) for header in headers] + [({}, query) for query in queries]
