"""Generates the requests of a random walk over a few names. A subclass says where they go, and makes the writes."""

import gzip
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from tests.support import APIS, KIB, MIB, Client, Reply
from tests.support.fidelity import VersionFacts

NAMES = ["a", "dir/a b+c", "dir/é&<", "dir/sub/1", "dir/sub/2", "renamed/sub/1"]
SIZES = [0, 1, 100, 100, 16 * KIB, 16 * KIB + 1, 300 * KIB, MIB, 2 * MIB + 5]
WEIGHTS = {"read": 50, "stat": 15, "list": 8, "write": 18, "upload": 7, "disturb": 2}


class Walk(ABC):
    def __init__(self, seed: int, bucket: str, folder: str = "") -> None:
        """`folder` comes before every name, and bounds every listing."""
        self.random = random.Random(seed)
        self.bucket, self.folder, self.name = bucket, folder, NAMES[0]

    @abstractmethod
    def compare(self, ask: Callable[..., Reply], *arguments: Any, **options: Any) -> None:
        """Sends one request through the daemon and directly."""

    @abstractmethod
    def versions(self) -> Sequence[VersionFacts]:
        """Some versions of the present name, the newest first."""

    @property
    def path(self) -> str:
        return f"{self.bucket}/{self.folder}{self.name}"

    def wander(self, buckets: Sequence[str]) -> None:
        # Staying on a name for a while is what leads to hits, and to reads just after writes.
        if self.random.random() < 0.2:
            self.bucket, self.name = self.random.choice(buckets), self.random.choice(NAMES)

    def sometimes(self, chance: float, **choices: Sequence[Any]) -> dict[str, Any]:
        """Each keyword with one of its values, or not at all."""
        return {key: self.random.choice(values) for key, values in choices.items() if self.random.random() < chance}

    def conditions(self) -> dict[str, Any]:
        generations = [1, *(version.generation for version in self.versions())]
        etags = ['"x"', *(tag for version in self.versions() for tag in (version.xml_etag, version.json_etag))]
        headers = {"If-Match": etags, "If-None-Match": etags, "x-goog-if-generation-match": list(map(str, generations))}
        query = {"ifGenerationMatch": generations, "ifGenerationNotMatch": generations, "ifMetagenerationMatch": [1, 2]}
        return {
            "headers": self.sometimes(0.05, **headers) | self.sometimes(0.5, **{"Accept-Encoding": ["gzip"]}),
            **self.sometimes(0.05, **query),
            **self.sometimes(0.2, generation=generations),
        }

    def span(self) -> str | None:
        size = next((version.size for version in self.versions()), 10)
        edges = [0, 1, max(size - 1, 0), size, size + 1, min(size, MIB), self.random.randint(0, size)]
        first, last = sorted(self.random.choices(edges, k=2))
        return self.random.choice([None, None, f"bytes={first}-{last}", f"bytes={first}-", f"bytes=-{last}"])

    def data(self) -> bytes:
        return self.random.randbytes(self.random.choice(SIZES))

    def draw_upload(self) -> tuple[bytes, dict[str, Any]]:
        """A body, and options for `Client.put`."""
        if self.random.random() < 0.7:
            return self.data(), {"api": self.random.choice(["xml", "json"])}
        described = {"Cache-Control": ["no-transform"], "Content-Type": ["application/gzip"]}
        headers = {"Content-Encoding": "gzip"} | self.sometimes(0.3, **described)
        return gzip.compress(self.data(), 1, mtime=0), {"headers": headers}

    def read(self) -> None:
        ask = Client.head if self.random.random() < 0.15 else Client.get
        self.compare(ask, self.path, self.span(), api=self.random.choice(APIS), **self.conditions())

    def stat(self) -> None:
        query = self.sometimes(
            0.3, fields=["name", "size,metadata,mediaLink"], projection=["full"], prettyPrint=["false"]
        )
        self.compare(Client.stat, self.path, **query, **self.conditions())

    def list(self) -> None:
        prefixes = [f"{self.folder}dir/", f"{self.folder}{self.name}/"]
        query: dict[str, Any] = {"prefix": self.folder} if self.folder else {}
        query |= self.sometimes(0.5, prefix=prefixes, delimiter=["/"], maxResults=[1])
        query |= self.sometimes(0.1, versions=["true"], fields=["items(name)"], startOffset=[f"{self.folder}dir/sub"])
        self.compare(Client.list, self.bucket, **query)
