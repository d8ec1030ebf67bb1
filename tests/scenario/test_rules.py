"""Rules by prefix, and what negative-ttl, list-ttl and forever let the daemon remember."""

import time

import pytest

from tests.origin import Status
from tests.support import APIS, BYPASS, HIT, MIB, MISS, STALE


def rule(prefix, *lines):
    return "\n".join([f"[rule {prefix.replace('/', '-')}]", f"prefix = gs://{prefix}", *lines, ""])


def names(listing):
    assert listing.status == 200, listing
    return [item["name"] for item in listing.json().get("items", [])] + listing.json().get("prefixes", [])


def test_longest_prefix_wins(gcs, make_cache):
    cache = make_cache(
        config=rule("data/run/", "metadata-ttl = 0s") + rule("data/run/frozen/", "metadata-ttl = forever")
    )
    versions = [gcs.put(path, b"x") for path in ("data/running", "data/run/latest", "data/run/frozen/a")]
    for version in versions:
        cache.verify(version)

    assert [cache.verify(version) for version in versions] == [HIT, STALE, HIT]
    cache.expire()
    assert [cache.verify(version) for version in versions] == [STALE, STALE, HIT]


@pytest.mark.parametrize("api", APIS)
def test_cache_no_forwards_every_read_and_keeps_nothing(gcs, make_cache, api):
    cache = make_cache(config=rule("data/logs/", "cache = no"))
    version = gcs.put_synthetic("data/logs/train", 2 * MIB)

    assert [cache.verify(version, api=api), cache.verify(version, (5, 10), api=api)] == [BYPASS, BYPASS]
    assert cache.stat(version.path).cache_status == BYPASS

    cache.wait_for_disk()
    assert (len(gcs.requests()), gcs.data_bytes_sent()) == (3, version.size + 5)
    assert cache.metric("disk_written_bytes_total") == 0
    assert cache.verify(gcs.put("data/logs-kept", b"x"), api=api) == MISS


def test_negative_ttl_remembers_absence_in_each_apis_own_words(gcs, make_cache, direct):
    cache = make_cache(config=rule("data/optional/", "negative-ttl = 1h"))
    expected = [direct.get("data/optional/a", api=api).headers["content-type"] for api in APIS]
    assert cache.get("data/optional/a").status == 404
    gcs.log.clear()

    replies = [cache.get("data/optional/a", api=api) for api in APIS]

    assert [(reply.status, reply.headers["content-type"]) for reply in replies] == [(404, kind) for kind in expected]
    assert cache.stat("data/optional/a").json()["error"]["code"] == 404
    assert not gcs.requests()

    assert cache.get("data/required").status == 404
    cache.verify(gcs.put("data/required", b"x"))


@pytest.mark.parametrize("ending", ["write", "expire", "clock", "restart"])
def test_remembered_absence_ends(gcs, make_cache, ending):
    cache = make_cache(negative_ttl="200ms" if ending == "clock" else "1h")
    assert cache.get("data/done").status == 404

    gcs.put("data/done", b"yes")
    {
        "write": lambda: cache.put("data/done", b"yes"),
        "expire": cache.expire,
        "clock": lambda: time.sleep(0.2),
        "restart": cache.restart,
    }[ending]()

    assert cache.get("data/done").body == b"yes"


def test_absent_generation_says_nothing_about_the_name(gcs, make_cache):
    cache = make_cache(negative_ttl="1h")
    version = gcs.put("data/a", b"x")

    assert cache.get(version.path, generation=version.generation + 1).status == 404
    cache.verify(version)


def test_refusal_is_not_remembered(gcs, make_cache):
    cache = make_cache(negative_ttl="1h", list_ttl="1h")
    version = gcs.put("data/a", b"x")

    with gcs.inject(Status(403), times=None):
        assert [cache.get(version.path).status, cache.list("data").status] == [403, 403]

    cache.verify(version)
    assert names(cache.list("data")) == ["a"]


def test_listings_are_current_by_default(gcs, cache):
    assert names(cache.list("data", prefix="run/")) == []
    gcs.put("data/run/a", b"x")
    assert names(cache.list("data", prefix="run/")) == ["run/a"]


def test_list_ttl_remembers_each_query_apart(gcs, make_cache):
    cache = make_cache(config=rule("data/train/", "list-ttl = 1h"))
    for name in ("a", "b", "c/d"):
        gcs.put(f"data/train/{name}", b"x")
    token = cache.list("data", prefix="train/", maxResults=1).json()["nextPageToken"]
    queries = [{}, {"delimiter": "/"}, {"maxResults": 1}, {"maxResults": 1, "pageToken": token}]
    first = [cache.list("data", prefix="train/", **query) for query in queries]
    gcs.log.clear()

    second = [cache.list("data", prefix="train/", **query) for query in queries]

    assert [names(listing) for listing in second] == [
        ["train/a", "train/b", "train/c/d"],
        ["train/a", "train/b", "train/c/"],
        ["train/a"],
        ["train/b"],
    ]
    assert [listing.body for listing in second] == [listing.body for listing in first]
    assert second[0].json()["items"][0]["mediaLink"].startswith(cache.url)
    assert not gcs.requests()


@pytest.mark.parametrize("ending", ["expire", "clock", "restart"])
def test_remembered_listing_ends(gcs, make_cache, ending):
    cache = make_cache(list_ttl="200ms" if ending == "clock" else "1h")
    assert names(cache.list("data")) == []

    gcs.put("data/a", b"x")
    {"expire": cache.expire, "clock": lambda: time.sleep(0.2), "restart": cache.restart}[ending]()

    assert names(cache.list("data")) == ["a"]


def test_write_shows_at_once_in_every_listing_above_it(gcs, make_cache):
    cache = make_cache(list_ttl="forever")

    def listings():
        return [
            names(cache.list("data", prefix=prefix, delimiter="/")) for prefix in ("", "run/", "run/st", "run/step/")
        ]

    assert listings() == [[], [], [], []]
    assert cache.put("data/run/step/model", b"x").status == 200
    assert listings() == [["run/"], ["run/step/"], ["run/step/"], ["run/step/model"]]
    assert cache.delete("data/run/step/model").status == 204
    assert listings() == [[], [], [], []]


@pytest.mark.concurrent
@pytest.mark.parametrize("operation", ["list", "stat"])
def test_absence_overtaken_by_a_write_is_not_remembered(gcs, make_cache, background, operation):
    cache = make_cache(list_ttl="1h", negative_ttl="1h")
    exists = {"list": lambda: names(cache.list("data")) == ["a"], "stat": lambda: cache.stat("data/a").status == 200}

    with gcs.hold_next_response(operation=operation) as gate:
        early = background(exists[operation])
        gate.wait_until_reached()
        assert cache.put("data/a", b"x").status == 200
    early.result()

    assert exists[operation]()


def test_under_forever_a_listing_answers_later_stats(gcs, make_cache):
    cache = make_cache(config=rule("data/train/", "metadata-ttl = forever"))
    paths = [gcs.put_synthetic(f"data/train/{name}", 50 * MIB, metadata={"split": name}).path for name in "abc"]
    items = cache.list("data", prefix="train/").json()["items"]
    gcs.log.clear()

    assert [cache.stat(path).json() for path in paths] == items
    assert not gcs.requests()


def test_listing_of_some_fields_does_not_answer_a_stat(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    gcs.put("data/a", b"x", metadata={"split": "train"})

    assert names(cache.list("data", fields="items(name,size,generation,metageneration)")) == ["a"]

    assert cache.stat("data/a").json()["metadata"] == {"split": "train"}


def test_listing_of_old_versions_does_not_answer_a_stat(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    gcs.create_bucket("data", versioning=True)
    gcs.delete(gcs.put("data/a", b"x").path)

    assert names(cache.list("data", versions="true")) == ["a"]

    assert cache.stat("data/a").status == 404


@pytest.mark.concurrent
def test_listing_overtaken_by_a_write_does_not_answer_a_stat(gcs, make_cache, background):
    cache = make_cache(metadata_ttl="forever")
    gcs.put("data/a", b"old")

    with gcs.hold_next_response(operation="list") as gate:
        listing = background(cache.list, "data")
        gate.wait_until_reached()
        assert cache.put("data/a", b"longer").status == 200
    assert names(listing.result()) == ["a"]

    assert cache.stat("data/a").json()["size"] == "6"


def test_forever_does_not_carry_over_to_another_identity(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    version = gcs.put("data/private", b"x")
    cache.verify(version)

    cache.restart(credentials="none")

    assert cache.get(version.path).status == 403


def test_write_made_while_the_rule_was_off_is_not_forgotten(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    cache.verify(gcs.put("data/a", b"old"))

    cache.restart(cache=False)
    assert cache.put("data/a", b"new").status == 200
    cache.restart(cache=True)

    assert cache.get("data/a").body == b"new"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_overwritten_forever_name_is_not_revived_by_a_restart(gcs, make_cache, ending):
    cache = make_cache(metadata_ttl="forever")
    cache.verify(gcs.put("data/a", b"old"))
    cache.wait_for_disk()
    assert cache.put("data/a", b"new").status == 200

    getattr(cache, ending)()
    cache.start()
    cache.restart()  # a clean stop must not launder what the run before it left unchecked

    assert cache.get("data/a").body == b"new"
