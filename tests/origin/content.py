"""The bytes of an object: in memory, in a temporary file, or joined from others. They never change."""

import hashlib
import itertools
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import google_crc32c

from tests.origin.checksum import crc32c_combine
from tests.origin.http.messages import Chunk

MAX_BYTES_IN_MEMORY = 4 * 1024 * 1024
FILE_PIECE_BYTES = 256 * 1024


class Content(ABC):
    size: int

    @abstractmethod
    def checksums(self) -> tuple[int, bytes | None]:
        """CRC32C, and MD5 if the object has one."""

    @abstractmethod
    def chunks(self, start: int, end: int) -> Iterator[Chunk]:
        """The bytes from `start` up to but not including `end`, which is at most `size`."""

    @property
    def crc32c(self) -> int:
        return self.checksums()[0]

    @property
    def md5(self) -> bytes | None:
        return self.checksums()[1]

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        return b"".join(self.chunks(start, self.size if end is None else min(end, self.size)))


class Literal(Content):
    def __init__(self, data: bytes) -> None:
        self.size = len(data)
        self._data = data
        self._checksums = google_crc32c.value(data), hashlib.md5(data).digest()

    def checksums(self) -> tuple[int, bytes]:
        return self._checksums

    def chunks(self, start: int, end: int) -> Iterator[Chunk]:
        yield memoryview(self._data)[start:end]


class Spooled(Content):
    """A large upload, in a file that lasts as long as this object. Without a directory only its checksums are kept."""

    def __init__(self, chunks: Iterable[bytes], directory: Path | None) -> None:
        self.size = 0
        self._path = os.devnull
        if directory:
            descriptor, self._path = tempfile.mkstemp(dir=directory)
            os.close(descriptor)
            weakref.finalize(self, Path(self._path).unlink, missing_ok=True)
        crc, md5 = 0, hashlib.md5()
        with open(self._path, "wb") as file:
            for chunk in chunks:
                self.size += file.write(chunk)
                crc = google_crc32c.extend(crc, chunk)
                md5.update(chunk)
        self._checksums = crc, md5.digest()

    def checksums(self) -> tuple[int, bytes]:
        return self._checksums

    def chunks(self, start: int, end: int) -> Iterator[Chunk]:
        with open(self._path, "rb", buffering=0) as file:
            file.seek(start)
            while start < end:
                piece = file.read(min(FILE_PIECE_BYTES, end - start))
                if not piece:
                    raise OSError("the bytes of this upload were discarded")
                start += len(piece)
                yield piece


class Joined(Content):
    def __init__(self, parts: Iterable[Content], md5: bytes | None = None) -> None:
        self._parts: list[Content] = []
        self.size = crc = 0
        for part in parts:
            self._parts += part._parts if isinstance(part, Joined) else [part]
            self.size += part.size
            crc = crc32c_combine(crc, part.crc32c, part.size)
        self._checksums = crc, md5

    def checksums(self) -> tuple[int, bytes | None]:
        return self._checksums

    def chunks(self, start: int, end: int) -> Iterator[Chunk]:
        for part in self._parts:
            if start < part.size and end > 0:
                yield from part.chunks(max(start, 0), min(end, part.size))
            start -= part.size
            end -= part.size


def receive(chunks: Iterable[bytes], directory: Path | None) -> Content:
    source = iter(chunks)
    beginning = bytearray()
    for chunk in source:
        beginning += chunk
        if len(beginning) > MAX_BYTES_IN_MEMORY:
            return Spooled(itertools.chain([bytes(beginning)], source), directory)
    return Literal(bytes(beginning))
