"""Generated reads, writes and restarts go to the daemon and to a second origin. No reply may differ."""

from collections import Counter

import pytest

from tests.origin import VM_IDENTITY
from tests.support import HIT, MIB, Client, wait_until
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


class MixedWalk(TwinWalk):
    """Makes half of its calls by gRPC, and also appends to objects in a zonal bucket."""

    def __init__(self, seed, cache, twin, rpc):
        super().__init__(seed, cache, twin)
        self.connect = rpc
        self.ours = rpc(cache)
        self.theirs = rpc(twin)

    def step(self):
        self.wander([*BUCKETS, "zonal"])
        kind = self.random.choices(list(WEIGHTS), WEIGHTS.values())[0]
        by_grpc = self.random.random() < 0.5 or (kind, self.bucket) == ("write", "zonal")
        getattr(self, f"{kind}_by_grpc" if by_grpc and kind != "disturb" else kind)()

    def disturb(self):
        super().disturb()
        self.ours = self.connect(self.cache)

    def compare_calls(self, call, *arguments, **fields):
        def outcome(client):
            try:
                return "OK", call(client, *arguments, **fields)
            except client.Failure as failure:
                return failure.code, None

        ours, theirs = outcome(self.ours), outcome(self.theirs)
        assert ours[0] == theirs[0] and ours[1] == theirs[1], f"{self.path} {arguments!r:.300} {fields}"
        self.outcomes[ours[0]] += 1

    def fields(self):
        generations = [1, *(version.generation for version in self.versions())]
        conditions = {"if_generation_match": generations, "if_generation_not_match": generations}
        conditions |= {"if_metageneration_match": [1, 2], "if_metageneration_not_match": [1, 2]}
        return self.sometimes(0.05, **conditions) | self.sometimes(0.2, generation=generations)

    def offset_and_length(self):
        size = next((version.size for version in self.versions()), 10)
        edges = [0, 0, 1, max(size - 1, 0), size, size + 1, min(size, MIB), self.random.randint(0, size)]
        return self.random.choice(edges) * self.random.choice([1, 1, -1]), self.random.choice(edges)

    def read_by_grpc(self):
        def open_only(client, path, **fields):
            (reply,) = client.replies("BidiReadObject", read_object_spec=client.names(path) | fields)
            found = reply.metadata
            facts = found.generation, found.metageneration, found.size, found.checksums.crc32c, found.content_encoding
            return found.name, found.bucket, facts, found.HasField("finalize_time")

        client, spans = type(self.ours), [self.offset_and_length() for _ in range(self.random.randint(1, 3))]
        call, arguments = self.random.choice([(client.read, spans[0]), (client.read_ranges, spans), (open_only, ())])
        self.compare_calls(call, self.path, *arguments, **self.fields())

    def stat_by_grpc(self):
        self.compare_calls(type(self.ours).stat, self.path, **self.fields())

    def list_by_grpc(self):
        fields = self.sometimes(0.5, prefix=["dir/"], delimiter=["/"], page_size=[1])
        self.compare_calls(type(self.ours).call, "ListObjects", parent=f"projects/_/buckets/{self.bucket}", **fields)

    def upload_by_grpc(self):
        if self.bucket == "zonal":
            self.append()
        else:
            method = self.random.choice(["WriteObject", "BidiWriteObject"])
            self.compare_calls(type(self.ours).write, self.path, self.data(), method)

    def append(self):
        generation = self.random.choice(
            [None, *(version.generation for version in self.versions() if not version.finalized)]
        )
        with self.ours.append(self.path, generation) as ours, self.theirs.append(self.path, generation) as theirs:
            for _ in range(self.random.randint(0, 2)):
                data = self.data()
                assert ours.write(data) == theirs.write(data)
                self.random.choice([self.read, self.stat, self.read_by_grpc, self.stat_by_grpc])()
            if self.random.random() < 0.5:
                assert ours.finish() == theirs.finish()

    def write_by_grpc(self):
        bucket, name, other = f"projects/_/buckets/{self.bucket}", self.name, self.random.choice(NAMES)
        this = {"bucket": bucket, "name": name}
        calls = {
            "DeleteObject": {"bucket": bucket, "object_": name},
            "UpdateObject": {"object_": this | {"content_type": other}, "update_mask": {"paths": ["content_type"]}},
            "MoveObject": {"bucket": bucket, "source_object": other, "destination_object": name},
            "ComposeObject": {"destination": this, "source_objects": [{"name": other}], "delete_source_objects": True},
            "RewriteObject": {"source_bucket": bucket, "source_object": other}
            | {"destination_bucket": bucket, "destination_name": name},
        }
        method = self.random.choice([*calls, "RenameFolder"])
        if method == "RenameFolder":
            self.compare_calls(rename_folder, bucket, *self.random.sample(["dir/", "renamed/"], 2))
        else:
            self.compare_calls(type(self.ours).call, method, **calls[method])


def rename_folder(client, bucket, source, destination):
    name = client.call("RenameFolder", name=f"{bucket}/folders/{source}", destination_folder_id=destination).name
    wait_until(lambda: client.call("GetOperation", name=name).done, "the folder is renamed")
    return client.call("GetOperation", name=name).error.code


def make_twins(make_origin, make_cache, seed, buckets):
    """A daemon, and an origin that has what the daemon's has."""
    gcs, twin = make_origin(deterministic=True), make_origin(deterministic=True)
    for origin in (gcs, twin):
        for bucket, options in buckets.items():
            origin.create_bucket(bucket, **options)
            for name in NAMES[:-1]:
                origin.put_synthetic(f"{bucket}/{name}", 3 * MIB if name == "a" else 100)
    return make_cache(origin=gcs, memory="32M", cache_size="32M", **SETTINGS[seed % len(SETTINGS)]), twin


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 24))])
def test_daemon_answers_as_a_second_origin_does(make_origin, make_cache, seed):
    walk = TwinWalk(seed, *make_twins(make_origin, make_cache, seed, BUCKETS))

    for _ in range(600):
        walk.step()

    assert all(walk.outcomes[status] for status in (200, 206, 404, 412, 416)), walk.outcomes
    assert walk.outcomes[HIT] > 20 or walk.cache.settings.get("metadata_ttl") == "0s"


@pytest.mark.parametrize(
    ("seed", "steps"), [(1, 300), *(pytest.param(seed, 600, marks=pytest.mark.slow) for seed in range(2, 10))]
)
def test_grpc_mixed_with_http(make_origin, make_cache, rpc, seed, steps):
    walk = MixedWalk(seed, *make_twins(make_origin, make_cache, seed, BUCKETS | {"zonal": {"rapid": True}}), rpc)

    for _ in range(steps):
        walk.step()

    assert all(walk.outcomes[code] for code in ("OK", "NOT_FOUND", "FAILED_PRECONDITION", "OUT_OF_RANGE", 200, 206))
