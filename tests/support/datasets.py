"""Objects for tests that count what is fetched."""

from collections.abc import Iterable

from tests.origin import Origin
from tests.origin.http.messages import Request
from tests.origin.store import Version
from tests.support.daemon import Daemon

_BYTES_BETWEEN_PAUSES = 3 * 1024 * 1024
_LETTERS = str.maketrans("0123456789", "abcdefghij")


def put_unnumbered(gcs: Origin, count: int, size: int, prefix: str = "data/") -> list[Version]:
    """Synthetic objects whose names form no series, so that the daemon does not read ahead from one to the next."""
    return [gcs.put_synthetic(prefix + f"{number:05}".translate(_LETTERS), size) for number in range(count)]


def read_onto_disk(cache: Daemon, versions: Iterable[Version]) -> None:
    """Keeps pausing, because the daemon skips writes while its disk is behind. Each object must fit in its RAM.

    Several disks get objects of one block strictly in turn: without a pause after each, an idle disk would go first.
    """
    unwritten = 0
    for version in versions:
        cache.verify(version)
        unwritten += version.size
        if unwritten >= _BYTES_BETWEEN_PAUSES or len(cache.cache_dirs) > 1:
            cache.wait_for_writes()
            unwritten = 0
    cache.wait_for_disk()


def was_fetched(gcs: Origin, version: Version, offset: int = 0) -> bool:
    return bool(gcs.requests("GET", version.path, operation="read", covering=offset))


def first_byte(request: Request) -> int:
    """Of those that a request to the origin asks for."""
    return int(request.headers.get("range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
