"""Generated reads, writes and restarts go to the daemon and to a second origin. No reply may differ."""

from collections import Counter

import pytest

from tests.origin import VM_IDENTITY
from tests.support import HIT, MIB, Client
from tests.support.compare import same
from tests.support.walk import NAMES, WEIGHTS, Walk
from tests.support.writes import WRITES, Job

BUCKETS = {"flat": {"versioning": True}, "tree": {"hierarchical": True, "soft_delete": True}}
SETTINGS = [{}, {"metadata_ttl": "forever", "negative_ttl": "1h", "list_ttl": "1h"}, {"metadata_ttl": "0s"}]


class TwinWalk(Walk):
    def __init__(self, seed, cache, twin):
        super().__init__(seed, "flat")
        self.cache = cache
        self.twin = twin
        self.direct = Client(twin.url, {"Authorization": f"Bearer {twin.access.issue_token(VM_IDENTITY)}"})
        self.outcomes = Counter()

    def step(self):
        self.wander(list(BUCKETS))
        getattr(self, self.random.choices(list(WEIGHTS), WEIGHTS.values())[0])()

    def compare(self, ask, *arguments, **options):
        reply = same(self.cache, self.direct, ask, *arguments, **options)
        self.outcomes.update([reply.status, reply.cache_status])

    def versions(self):
        bucket = self.twin.store.bucket(self.bucket)
        return [found for found in (*bucket.live.values(), *bucket.noncurrent.values()) if found.name == self.name][:3]

    def write(self):
        kind, other, data = self.random.choice(list(WRITES)), self.random.choice(NAMES), self.data()

        def write(client, kind):
            return WRITES[kind](Job(client, self.bucket, self.name, other, data)).send(client)

        self.compare(write, kind)

    def upload(self):
        data, options = self.draw_upload()
        self.compare(Client.put, self.path, data, **options)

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
    walk = TwinWalk(seed, make_cache(origin=gcs, memory="32M", cache_size="32M", **settings), twin)

    for _ in range(600):
        walk.step()

    assert all(walk.outcomes[status] for status in (200, 206, 404, 412, 416)), walk.outcomes
    assert walk.outcomes[HIT] > 20 or settings.get("metadata_ttl") == "0s"
