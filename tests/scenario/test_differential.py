"""Generated reads, writes and restarts go to the daemon and to a second origin. No reply may differ."""

import gzip
import random
from collections import Counter

import pytest

from tests.origin import VM_IDENTITY
from tests.support import APIS, HIT, KIB, MIB, Client
from tests.support.compare import same
from tests.support.writes import WRITES, Job

BUCKETS = {"flat": {"versioning": True}, "tree": {"hierarchical": True, "soft_delete": True}}
NAMES = ["a", "dir/a b+c", "dir/é&<", "dir/sub/1", "dir/sub/2", "renamed/sub/1"]
SIZES = [0, 1, 100, 100, 16 * KIB, 16 * KIB + 1, 300 * KIB, MIB, 2 * MIB + 5]
SETTINGS = [{}, {"metadata_ttl": "forever", "negative_ttl": "1h", "list_ttl": "1h"}, {"metadata_ttl": "0s"}]


class Walk:
    def __init__(self, seed, cache, twin):
        self.random = random.Random(seed)
        self.cache = cache
        self.twin = twin
        self.direct = Client(twin.url, {"Authorization": f"Bearer {twin.access.issue_token(VM_IDENTITY)}"})
        self.bucket, self.name = "flat", "a"
        self.outcomes = Counter()

    @property
    def path(self):
        return f"{self.bucket}/{self.name}"

    def step(self):
        # Staying on a name for a while is what leads to hits, and to reads just after writes.
        if self.random.random() < 0.2:
            self.bucket, self.name = self.random.choice(list(BUCKETS)), self.random.choice(NAMES)
        weights = {self.read: 50, self.stat: 15, self.list: 8, self.write: 18, self.upload: 7, self.disturb: 2}
        self.random.choices(list(weights), weights.values())[0]()

    def compare(self, ask, *arguments, **options):
        reply = same(self.cache, self.direct, ask, *arguments, **options)
        self.outcomes.update([reply.status, reply.cache_status])

    def sometimes(self, chance, **choices):
        """Each keyword with one of its values, or not at all."""
        return {key: self.random.choice(values) for key, values in choices.items() if self.random.random() < chance}

    def versions(self):
        bucket = self.twin.store.bucket(self.bucket)
        return [found for found in (*bucket.live.values(), *bucket.noncurrent.values()) if found.name == self.name][:3]

    def conditions(self):
        generations = [1, *(version.generation for version in self.versions())]
        etags = ['"x"', *(tag for version in self.versions() for tag in (version.xml_etag, version.json_etag))]
        headers = {"If-Match": etags, "If-None-Match": etags, "x-goog-if-generation-match": list(map(str, generations))}
        query = {"ifGenerationMatch": generations, "ifGenerationNotMatch": generations, "ifMetagenerationMatch": [1, 2]}
        return {
            "headers": self.sometimes(0.05, **headers) | self.sometimes(0.5, **{"Accept-Encoding": ["gzip"]}),
            **self.sometimes(0.05, **query),
            **self.sometimes(0.2, generation=generations),
        }

    def span(self):
        size = next((version.size for version in self.versions()), 10)
        edges = [0, 1, max(size - 1, 0), size, size + 1, min(size, MIB), self.random.randint(0, size)]
        first, last = sorted(self.random.choices(edges, k=2))
        return self.random.choice([None, None, f"bytes={first}-{last}", f"bytes={first}-", f"bytes=-{last}"])

    def read(self):
        ask = Client.head if self.random.random() < 0.15 else Client.get
        self.compare(ask, self.path, self.span(), api=self.random.choice(APIS), **self.conditions())

    def stat(self):
        query = self.sometimes(
            0.3, fields=["name", "size,metadata,mediaLink"], projection=["full"], prettyPrint=["false"]
        )
        self.compare(Client.stat, self.path, **query, **self.conditions())

    def list(self):
        query = self.sometimes(0.5, prefix=["dir/", f"{self.name}/"], delimiter=["/"], maxResults=[1])
        query |= self.sometimes(0.1, versions=["true"], fields=["items(name)"], startOffset=["dir/sub"])
        self.compare(Client.list, self.bucket, **query)

    def data(self):
        return self.random.randbytes(self.random.choice(SIZES))

    def write(self):
        kind, other, data = self.random.choice(list(WRITES)), self.random.choice(NAMES), self.data()

        def write(client, kind):
            return WRITES[kind](Job(client, self.bucket, self.name, other, data)).send(client)

        self.compare(write, kind)

    def upload(self):
        if self.random.random() < 0.7:
            self.compare(Client.put, self.path, self.data(), api=self.random.choice(["xml", "json"]))
            return
        described = {"Cache-Control": ["no-transform"], "Content-Type": ["application/gzip"]}
        headers = {"Content-Encoding": "gzip"} | self.sometimes(0.3, **described)
        self.compare(Client.put, self.path, gzip.compress(self.data(), 1, mtime=0), headers=headers)

    def disturb(self):
        event = self.random.choice(["expire", "restart", "kill"])
        if event == "expire":
            self.cache.expire()
        elif event == "restart":
            self.cache.restart()
        else:
            self.cache.kill()
            self.cache.start()


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24))])
def test_daemon_answers_as_a_second_origin_does(make_origin, make_cache, seed):
    gcs, twin = make_origin(deterministic=True), make_origin(deterministic=True)
    for origin in (gcs, twin):
        for bucket, options in BUCKETS.items():
            origin.create_bucket(bucket, **options)
            for name in NAMES[:-1]:
                origin.put_synthetic(f"{bucket}/{name}", 3 * MIB if name == "a" else 100)
    settings = SETTINGS[seed % len(SETTINGS)]
    walk = Walk(seed, make_cache(origin=gcs, memory="32M", cache_size="32M", **settings), twin)

    for _ in range(600):
        walk.step()

    assert all(walk.outcomes[status] for status in (200, 206, 404, 412, 416)), walk.outcomes
    assert walk.outcomes[HIT] > 20 or settings.get("metadata_ttl") == "0s"
