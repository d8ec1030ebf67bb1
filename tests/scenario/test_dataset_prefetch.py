"""The first epoch: the daemon fetches the rest of a dataset that a job is reading through. See docs/first-epoch.md."""

import random
import signal

import pytest

from tests.origin import Status
from tests.support import GIB, HIT, KIB, MIB, MISS, put_unnumbered, read_onto_disk, wait_until
from tests.support.warming import start_warm

SIZE = 2 * KIB
CREDIT = 6  # Fetches for each read of a shuffled job.


@pytest.fixture
def start(make_cache):
    """Starts a daemon that has the setting at its default."""
    return lambda **settings: make_cache(**{"dataset_prefetch": None, "metadata_ttl": "forever"} | settings)


def shuffled(versions, seed=0):
    return random.Random(seed).sample(versions, len(versions))


def put_shuffled(gcs, count, size=SIZE, prefix="data/set/"):
    return shuffled(put_unnumbered(gcs, count, size, prefix))


def settle(cache):
    # Several times over, because the gauge is a sum over threads.
    wait_until(lambda: not any(cache.metric("prefetch_work_active") for _ in range(3)), "prefetching rests")


def read(cache, versions, batch=32):
    """Lets the daemon do all that it will after each batch, as a job slower than GCS would. Returns the hits."""
    hits = 0
    with cache.session() as client:
        for first in range(0, len(versions), batch):
            hits += sum(client.verify(version) == HIT for version in versions[first : first + batch])
            settle(cache)
    return hits


def fetched(gcs):
    return [request.path for request in gcs.requests("GET", operation="read")]


def listings(gcs):
    return gcs.requests(operation="list")


def is_among(versions):
    paths = {version.path for version in versions}
    return lambda request: request.path in paths


def test_shuffled_epoch_mostly_hits_and_fetches_each_object_once(gcs, start):
    cache = start()
    versions = put_shuffled(gcs, 1500)
    gcs.put("data/other/a", bytes(SIZE))

    hits = read(cache, versions)

    assert hits >= 0.85 * len(versions)
    assert sorted(fetched(gcs)) == sorted(version.path for version in versions)
    assert {request.query["prefix"] for request in listings(gcs)} == {"set/"}
    metrics = cache.metrics()
    assert metrics["prefetch_listings_total"] == len(listings(gcs)) <= 8
    assert metrics["prefetch_objects_total"] == metrics["prefetch_used_objects_total"] >= hits
    assert metrics["prefetch_bytes_total"] == metrics["prefetch_used_bytes_total"] >= hits * SIZE
    assert metrics["disk_prefetched_bytes"] == metrics["warm_fetched_bytes_total"] == 0


def test_job_in_order_hits_from_its_33rd_read_and_wastes_about_what_it_read(gcs, start):
    cache = start()
    versions = put_unnumbered(gcs, 1000, SIZE, "data/set/")

    assert read(cache, versions[100:260]) == 160 - 32

    assert sorted(fetched(gcs)) == [version.path for version in versions[100 : 100 + 32 + 2 * 160]]


def test_job_that_reads_a_hundredth_costs_only_a_listing(gcs, start):
    cache = start()

    read(cache, put_shuffled(gcs, 4000)[:40])

    assert (len(fetched(gcs)), len(listings(gcs))) == (40, 1)


def test_job_that_stops_early_gets_six_fetches_for_each_read(gcs, start):
    cache = start()

    read(cache, put_shuffled(gcs, 600)[:64])

    assert cache.metric("prefetch_objects_total") == CREDIT * 64
    assert len(fetched(gcs)) <= (1 + CREDIT) * 64


def test_only_objects_like_those_read_and_without_a_retrieval_fee_are_fetched(gcs, start):
    cache = start(config="[rule secret]\nprefix = gs://data/set/050-secret\ncache = no\n")
    images = [gcs.put(f"data/set/{number:03}.jpg", bytes(SIZE)) for number in range(100)]
    gcs.put("data/set/050.json", bytes(SIZE))
    gcs.put("data/set/050-large.jpg", bytes(100 * SIZE))
    gcs.put("data/set/050-secret.jpg", bytes(SIZE))
    for storage_class in ["NEARLINE", "COLDLINE", "ARCHIVE"]:
        gcs.put(f"data/set/050-{storage_class}.jpg", bytes(SIZE), storageClass=storage_class)

    read(cache, shuffled(images)[:32])

    assert sorted(fetched(gcs)) == [version.path for version in images]


def test_small_ranges_of_many_objects_are_no_dataset(gcs, start):
    cache = start()

    for version in put_shuffled(gcs, 100)[:40]:
        cache.verify(version, (0, 100))
    settle(cache)

    assert not listings(gcs)


@pytest.mark.parametrize("line", ["dataset-prefetch = no", "read-ahead = no", "cache = no"])
def test_rule_turns_it_off_for_its_prefix(gcs, start, line):
    cache = start(config=f"[rule off]\nprefix = gs://data/off/\n{line}\n")

    read(cache, put_shuffled(gcs, 100, prefix="data/off/")[:40])
    assert (len(fetched(gcs)), len(listings(gcs))) == (40, 0)

    assert read(cache, put_shuffled(gcs, 100, prefix="data/on/")) == 100 - 32


def test_rule_turns_it_on_for_its_prefix(gcs, start):
    cache = start(dataset_prefetch="no", config="[rule on]\nprefix = gs://data/on/\ndataset-prefetch = yes\n")

    assert read(cache, put_shuffled(gcs, 100, prefix="data/off/")) == 0
    assert read(cache, put_shuffled(gcs, 100, prefix="data/on/")) == 100 - 32


def test_other_word_for_the_setting_is_refused(start):
    cache = start(dataset_prefetch="always", start=False)

    cache.launch()

    assert cache.wait() != 0
    assert "dataset-prefetch" in cache.log and "write auto, yes or no" in cache.log


def test_reads_that_a_project_pays_for_start_nothing(gcs, start):
    cache = start()
    gcs.create_bucket("paid", requester_pays=True)

    for version in put_shuffled(gcs, 100, prefix="paid/set/")[:40]:
        assert cache.get(version.path, api="json", userProject="mine").cache_status == MISS
    settle(cache)

    assert not listings(gcs)


@pytest.mark.parametrize(
    ("setting", "location", "kind", "is_capped"),
    [
        ("auto", "US-CENTRAL1", "region", False),
        ("auto", "EUROPE-WEST4", "region", True),
        ("auto", "US", "multi-region", True),
        ("yes", "US", "multi-region", False),
    ],
)
def test_auto_is_capped_unless_the_bucket_is_in_the_region_of_the_vm(gcs, start, setting, location, kind, is_capped):
    gcs.create_bucket("placed").properties.update(location=location, locationType=kind)
    cache = start(dataset_prefetch=setting)

    read(cache, put_shuffled(gcs, 100, prefix="placed/set/")[:32])

    assert cache.status()["prefetching"] == [
        {"url": "gs://placed/set/", "unread_bytes": 68 * SIZE, "capped": is_capped}
    ]


def test_auto_is_capped_if_the_location_is_refused(gcs, start):
    cache = start()
    gcs.inject(Status(403), where=lambda request: "storageLayout" in request.target, times=None)

    read(cache, put_shuffled(gcs, 100)[:32])

    assert cache.status()["prefetching"][0]["capped"]


@pytest.mark.slow
@pytest.mark.unsanitized
@pytest.mark.parametrize(("location", "unread"), [("EUROPE-WEST4", GIB), ("US-CENTRAL1", 272 * 4 * MIB)])
def test_cap_is_a_gib_ahead_of_what_is_read(gcs, start, location, unread):
    gcs.create_bucket("placed").properties.update(location=location)
    cache = start(cache_size="2G", memory="256M")

    read(cache, put_shuffled(gcs, 368, 4 * MIB, "placed/set/")[:96])

    assert cache.status()["prefetching"][0]["unread_bytes"] == unread


def test_dataset_larger_than_the_cache_is_fetched_up_to_the_room_and_nothing_twice(gcs, start):
    cache = start(cache_size="32M", memory="16M")
    versions = put_shuffled(gcs, 512, 128 * KIB)

    hits = read(cache, versions[:128])
    assert 20 * MIB < cache.metric("disk_prefetched_bytes") < 30 * MIB
    hits += read(cache, versions[128:])

    assert hits >= 0.25 * len(versions)
    assert len(fetched(gcs)) == len(versions)


def test_objects_that_nobody_reads_give_way_to_those_that_are_read(gcs, start):
    cache = start(cache_size="32M", memory="16M")
    wanted = put_shuffled(gcs, 400, 128 * KIB)[:200]

    read(cache, wanted)
    assert cache.metric("prefetch_bytes_total") - cache.metric("prefetch_used_bytes_total") > 8 * MIB
    hits = [read(cache, shuffled(wanted, epoch)) for epoch in range(1, 5)]

    assert hits[-1] >= 0.95 * len(wanted), hits


def test_data_that_another_job_keeps_reading_is_not_evicted_for_it(gcs, start):
    cache = start(cache_size="32M", memory="16M", config="[rule hot]\nprefix = gs://hot/\ndataset-prefetch = no\n")
    hot, sampled = put_shuffled(gcs, 80, 256 * KIB, "hot/"), put_shuffled(gcs, 600, 64 * KIB)[:96]
    read_onto_disk(cache, hot * 2)

    for first in range(0, len(sampled), 4):
        read(cache, [*sampled[first : first + 4], *hot[first % 80 : first % 80 + 4]])

    assert cache.metric("prefetch_objects_total") > 0
    assert read(cache, hot) >= 0.9 * len(hot)


def test_it_leaves_a_job_to_the_warm_that_follows_it(gcs, start):
    cache = start()
    versions = put_shuffled(gcs, 100)

    with gcs.hold_next_response(path=versions[-1].path, operation="read"):
        start_warm(cache, "--follow", "--from-file", "-", stdin=f"gs://{versions[-1].path}\n")
        read(cache, versions[:40])

        assert not listings(gcs)


def test_refused_listing_is_not_tried_again(gcs, start):
    cache = start()
    gcs.inject(Status(403), operation="list", times=None)

    read(cache, put_shuffled(gcs, 400))

    assert (len(fetched(gcs)), len(listings(gcs))) == (400, 1)
    assert "cannot list gs://data/set/, so datasets there are not prefetched" in cache.log


def test_refused_objects_end_the_fetching(gcs, start):
    cache = start()
    versions = put_shuffled(gcs, 500)
    gcs.inject(Status(403), operation="read", where=is_among(versions[96:]), times=None)

    read(cache, versions[:96])

    assert 32 <= cache.metric("prefetch_objects_total") <= CREDIT * 32


@pytest.mark.slow
def test_pause_of_30_seconds_ends_it(gcs, start):
    cache = start()
    versions = put_shuffled(gcs, 600)
    read(cache, versions[:32])
    assert cache.status()["prefetching"]

    wait_until(lambda: not cache.status()["prefetching"], timeout=60)
    read(cache, versions[32:48])

    assert cache.metric("prefetch_objects_total") == CREDIT * 32


@pytest.mark.concurrent
def test_evict_waits_for_fetches_under_way_and_ends_the_rest(gcs, start, background):
    cache = start()
    versions = put_shuffled(gcs, 600)

    with gcs.hold_next_response(operation="read", where=is_among(versions[32:])) as gate:
        for version in versions[:32]:
            cache.verify(version)
        gate.wait_until_reached()
        eviction = background(cache.command, "evict", "gs://data/set/")
        wait_until(lambda: not cache.status()["prefetching"])
        assert not eviction.done()
    assert eviction.result().returncode == 0
    prefetched = cache.metric("prefetch_objects_total")

    cache.wait_for_disk()
    assert cache.request("GET", "/_gcscache/status?prefix=data/set/").json()["prefix"]["objects"] == 0
    assert read(cache, versions[32:48]) == 0
    assert cache.metric("prefetch_objects_total") == prefetched


def test_evict_of_another_prefix_leaves_it_running(gcs, start):
    cache = start()
    read(cache, put_shuffled(gcs, 100)[:32])

    assert cache.command("evict", "gs://data/checkpoints/").returncode == 0

    assert cache.status()["prefetching"]


@pytest.mark.concurrent
@pytest.mark.parametrize("operation", ["list", "bucket", "read"])
def test_daemon_stops_without_waiting_for_it(gcs, start, operation):
    cache = start()
    versions = put_shuffled(gcs, 300)
    is_asked_for = is_among(versions[:32])

    with gcs.hold_next_response(operation=operation, where=lambda request: not is_asked_for(request)) as gate:
        for version in versions[:32]:
            cache.verify(version)
        gate.wait_until_reached()
        cache.send_signal(signal.SIGTERM)
        assert cache.wait() == 0


@pytest.mark.concurrent
def test_object_replaced_after_it_was_listed_is_served_as_it_is_now(gcs, start):
    cache = start()
    versions = put_shuffled(gcs, 100)

    with gcs.hold_next_response(operation="list") as gate:
        for version in versions[:32]:
            cache.verify(version)
        gate.wait_until_reached()
        replaced = gcs.put_synthetic(versions[50].path, 5 * MIB)
        gcs.delete(versions[51].path)
    settle(cache)

    cache.verify(replaced)
    assert cache.get(versions[51].path).status == 404


@pytest.mark.concurrent
def test_parallel_jobs_in_two_buckets_get_the_right_bytes_beside_evictions(gcs, start, background):
    cache = start(workers=4)
    versions = shuffled(put_shuffled(gcs, 300) + put_shuffled(gcs, 300, prefix="more/set/"))

    def load(share):
        with cache.session() as client:
            for version in share:
                client.verify(version)
                assert client.request("GET", "/_gcscache/status").status == 200

    loaders = [background(load, versions[first::4]) for first in range(4)]
    cache.wait_for_metric("prefetch_objects_total")
    assert cache.command("evict", "gs://more/").returncode == 0
    for loader in loaders:
        loader.result()
    settle(cache)

    assert cache.metric("prefetch_used_objects_total") > 0
    assert len([path for path in fetched(gcs) if path.startswith("data/")]) == 300


def test_status_and_top_show_the_dataset_and_what_it_cost(gcs, start):
    gcs.create_bucket("far").properties.update(location="US", locationType="multi-region")
    cache = start(price_gib=1024)
    read(cache, put_shuffled(gcs, 96, 16 * KIB, "far/set/")[:32])

    status = cache.command("status").stdout.splitlines()
    top = cache.command("top", "--count=1", "--interval=10ms").stdout.splitlines()

    assert "Prefetched  1.00 MiB; 1.00 MiB not read yet" in status
    assert "Saved       nothing yet: 1.00 MiB more fetched than clients have read; spent $1.00" in status
    assert "Prefetched  0 B/s; 1.00 MiB not read yet" in top
    assert "Dataset     gs://far/set/, at most 1 GiB ahead" in set(top) & set(status)
