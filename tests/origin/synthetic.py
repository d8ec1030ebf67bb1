"""Content that is a function of name, generation and offset, so that an object of any size costs nothing.

Every object is a window on one endless stream, which starts at a hash of its name and generation. The stream is
pseudo-random and repeats with a prime period, so two different 1 MiB blocks of an object are never equal, and no
displacement by a power of two goes unseen. It is sent straight from memory, and its CRC is arithmetic."""

import hashlib
from collections.abc import Iterator
from functools import cache, lru_cache

import google_crc32c

from tests.origin.checksum import crc32c_combine
from tests.origin.content import Content
from tests.origin.http.messages import Chunk

PERIOD = 16_777_213
# MD5 has no shortcut. Larger objects lack it, like those from an XML multipart upload.
MAX_SIZE_WITH_MD5 = 128 * 1024
_CRC_STEP = 4096


class Synthetic(Content):
    def __init__(self, path: str, generation: int, size: int) -> None:
        self.size = size
        digest = hashlib.sha256(f"{path}#{generation}".encode()).digest()
        self._start = int.from_bytes(digest[:8], "big") % PERIOD
        self._checksums: tuple[int, bytes | None] | None = None

    def checksums(self) -> tuple[int, bytes | None]:
        if self._checksums is None:
            if self.size <= MAX_SIZE_WITH_MD5:
                data = self.read()
                self._checksums = google_crc32c.value(data), hashlib.md5(data).digest()
            else:
                # Combining is an XOR, so it also takes a prefix away.
                crc = crc32c_combine(_stream_crc(self._start), _stream_crc(self._start + self.size), self.size)
                self._checksums = crc, None
        return self._checksums

    def chunks(self, start: int, end: int) -> Iterator[Chunk]:
        period = memoryview(_period())
        while start < end:
            position = (self._start + start) % PERIOD
            piece = period[position : position + end - start]
            start += len(piece)
            yield piece


def synthetic_bytes(path: str, generation: int, start: int, end: int) -> bytes:
    """What a synthetic `bucket/name` holds from `start` up to but not including `end`."""
    return Synthetic(path, generation, end).read(start)


@cache
def _period() -> bytes:
    return hashlib.shake_128(b"gcscache").digest(PERIOD)


@cache
def _step_crcs() -> list[int]:
    crcs = [0]
    for start in range(0, PERIOD, _CRC_STEP):
        crcs.append(google_crc32c.extend(crcs[-1], _period()[start : start + _CRC_STEP]))
    return crcs


@lru_cache(maxsize=4096)
def _periods_crc(count: int) -> int:
    if count < 2:
        return _step_crcs()[-1] if count else 0
    half = count // 2
    return crc32c_combine(_periods_crc(half), _periods_crc(count - half), (count - half) * PERIOD)


def _stream_crc(size: int) -> int:
    """Of the stream's first `size` bytes."""
    periods, rest = divmod(size, PERIOD)
    steps = rest // _CRC_STEP
    rest_crc = google_crc32c.extend(_step_crcs()[steps], _period()[steps * _CRC_STEP : rest])
    return crc32c_combine(_periods_crc(periods), rest_crc, rest)
