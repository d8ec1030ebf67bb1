"""A client cannot tell the daemon's answer to a read from GCS's, whether it is a miss or a hit."""

import gzip
import itertools
from urllib.parse import quote

import pytest

from tests.origin import VM_IDENTITY, key_headers
from tests.support import APIS, HIT, MIB, Client, target
from tests.support.compare import same
from tests.support.fidelity import (
    CHOSEN_HEADERS,
    DESCRIPTIONS,
    GZIP,
    GZIP_DESCRIPTIONS,
    GZIP_READS,
    ILLEGAL_NAMES,
    LIST_QUERIES,
    MISSING_NAME,
    NAMES,
    PLAIN_READS,
    RANGE_READS,
    STAT_QUERIES,
    TEXT,
    conditions_for,
)


@pytest.fixture
def fresh(gcs):
    """Puts an object under a name that is new and cannot be guessed, so that its first read is a miss."""
    numbers = itertools.count()

    def put(data, **options):
        return gcs.put("data/" + "".join(chr(ord("a") + int(digit)) for digit in str(next(numbers))), data, **options)

    return put


def cold_and_warm(cache, direct, ask, path, *arguments, **options):
    """Compares three answers: with nothing cached, with what that left, and with all cached. Returns the last."""
    for _ in range(2):
        same(cache, direct, ask, path, *arguments, **options)
    cache.get(path, headers=GZIP)
    return same(cache, direct, ask, path, *arguments, **options)


def test_every_spelling_shares_one_entry(gcs, cache):
    cache.verify(gcs.put("data/dir/a-b.c", b"abc"))
    gcs.log.clear()
    json = "b/data/o/dir%2Fa-b.c?alt=media"
    spellings = [f"/download/storage/v1/{json}", f"/storage/v1/{json}&tensorstore=f00", f"/{json}&generation="]
    spellings += ["/data/dir/a-b.c?", "/data/dir%2Fa%2Db%2Ec"]
    habits = [{}, {"Cache-Control": "no-store"}, {"Authorization": "Bearer "}, {"Content-Length": "0"}, GZIP]

    for spelling, slash, headers in itertools.product(spellings, ("", "/"), habits):
        reply = cache.request("GET", slash + spelling, None, headers)
        assert (reply.body, reply.cache_status) == (b"abc", HIT), (slash + spelling, headers)

    assert gcs.requests() == []


def test_headers_of_a_miss_and_of_a_hit_are_those_of_gcs(cache, direct, fresh):
    for properties, (api, ask, span) in itertools.product(DESCRIPTIONS.values(), PLAIN_READS):
        path = fresh(b"0123456789", **properties).path
        assert cold_and_warm(cache, direct, ask, path, span, api=api).cache_status == HIT


def test_headers_survive_a_restart(cache, direct, fresh):
    paths = [fresh(b"abc", **properties).path for properties in DESCRIPTIONS.values()]
    direct.send_json("POST", "/storage/v1/b/data/o/composite/compose", {"sourceObjects": [{"name": "a"}] * 2})
    for path in [*paths, "data/composite"]:
        same(cache, direct, Client.get, path)

    cache.restart()

    for path, api in itertools.product([*paths, "data/composite"], APIS):
        same(cache, direct, Client.get, path, api=api)


def test_xml_reply_headers_can_be_chosen_in_the_query(cache, direct, fresh):
    path = fresh(b"abc").path

    assert cold_and_warm(cache, direct, Client.get, path, **CHOSEN_HEADERS).headers["content-type"] == "text/x"
    same(cache, direct, Client.get, path)


def test_every_legal_name_is_an_object_of_its_own(gcs, cache, direct):
    for number, name in enumerate(NAMES):
        if number % 2:
            assert cache.request("PUT", f"/data/{quote(name, safe='')}", name.encode()).status == 200, name
        else:
            assert cache.put(f"data/{name}", name.encode(), api="json").status == 200, name
    assert gcs.paths("data") == sorted(f"data/{name}" for name in NAMES)

    for name in NAMES:
        for api in APIS:
            assert same(cache, direct, Client.get, f"data/{name}", api=api).body == name.encode()
        resource = same(cache, direct, Client.stat, f"data/{name}").json()
        assert cache.request("GET", resource["mediaLink"]).body == name.encode()
    cache.restart()
    gcs.log.clear()

    for name in NAMES:
        assert cache.request("GET", f"/data/{quote(name, safe='')}").body == name.encode()
    assert gcs.data_bytes_sent() == 0


def test_raw_dot_segments_are_kept_but_no_write_may_climb_out_of_its_bucket(gcs, cache):
    assert cache.request("PUT", "/data/a/../b", b"abc").status == 200

    refused = cache.request("PUT", "/data/../other/b", b"abc")

    assert refused.status == 400 and b"%2F" in refused.body
    assert [seen.path for seen in gcs.requests("PUT")] == gcs.paths("data") == ["data/a/../b"]


def test_plus_is_a_space_only_in_a_query(gcs, cache):
    gcs.put("data/a+b", b"plus")
    cache.verify(gcs.put("data/a b", b"old"))

    cache.request("POST", "/upload/storage/v1/b/data/o?uploadType=media&name=a+b", b"space")

    assert cache.request("GET", "/data/a+b").body == b"plus"
    assert cache.request("GET", "/data/a%20b").body == b"space"


def test_illegal_name_gets_the_answer_of_gcs(gcs, cache, direct):
    cache.verify(gcs.put("data/a", b"abc"))

    for name, stem in itertools.product(ILLEGAL_NAMES, ("/data/", "/storage/v1/b/data/o/")):
        assert same(cache, direct, Client.request, "GET", stem + name).status in (400, 404)
    assert same(cache, direct, Client.request, "GET", "/Data/a").status == 400


@pytest.mark.parametrize("size", [0, 10])
def test_range_edges(cache, direct, fresh, size):
    for span, api, ask in RANGE_READS:
        cold_and_warm(cache, direct, ask, fresh(b"0123456789"[:size]).path, span, api=api)


@pytest.mark.parametrize("api", ["xml", "json", "metadata"])
def test_conditions(cache, direct, fresh, api):
    statuses = set()

    for number in range(len(conditions_for(fresh(b""), api))):
        version = fresh(b"abc")
        headers, query = conditions_for(version, api)[number]
        ask, options = (Client.stat, {}) if api == "metadata" else (Client.get, {"api": api})
        statuses.add(cold_and_warm(cache, direct, ask, version.path, headers=headers, **options, **query).status)

    assert statuses >= {200, 304, 412}


@pytest.mark.parametrize("api", ["json", "metadata"])
def test_condition_is_not_failed_against_an_old_belief(gcs, cache, api):
    for name, condition in [("a", "ifGenerationMatch"), ("b", "ifGenerationNotMatch")]:
        old = gcs.put(f"data/{name}", b"old")
        cache.verify(old)
        cache.stat(old.path)
        new = gcs.put(old.path, b"new")
        generation = new.generation if condition == "ifGenerationMatch" else old.generation

        reply = cache.request("GET", target(old.path, api, **{condition: generation}))

        assert (reply.status, reply.headers["etag"]) == (200, new.json_etag), condition


def test_not_modified_costs_no_request_under_forever(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    version = gcs.put("data/a", b"abc")
    cache.verify(version)
    gcs.log.clear()

    assert cache.get(version.path, api="json", ifGenerationNotMatch=version.generation).status == 304
    assert gcs.requests() == []


def test_fields_and_projection(cache, direct, fresh):
    for query in STAT_QUERIES:
        path = fresh(b"abc", **DESCRIPTIONS["described"]).path
        cold_and_warm(cache, direct, Client.stat, path, **query)
        # Whatever was asked first must not have been kept as the whole resource.
        same(cache, direct, Client.stat, path)
        same(cache, direct, Client.stat, path, projection="full")
        assert same(cache, direct, Client.stat, path, **query).status in (200, 400)


def test_trimmed_listing_does_not_become_the_resource(gcs, make_cache, direct):
    cache = make_cache(metadata_ttl="forever", list_ttl="1h")
    cache.verify(gcs.put("data/a", b"abc", metadata={"k": "v"}))

    for query in LIST_QUERIES:
        same(cache, direct, Client.list, "data", **query)
        same(cache, direct, Client.stat, "data/a")
        same(cache, direct, Client.stat, "data/a", projection="full")


@pytest.mark.parametrize("properties", GZIP_DESCRIPTIONS, ids=str)
def test_gzip_objects(cache, direct, fresh, properties):
    for api, headers, span, ask in GZIP_READS:
        path = fresh(gzip.compress(TEXT), contentEncoding="gzip", **properties).path
        cold_and_warm(cache, direct, ask, path, span, api=api, headers=headers)
        same(cache, direct, Client.get, path, api=api)


def test_stored_gzip_bytes_are_cached_until_an_edit_changes_how_they_are_served(gcs, cache, direct):
    version = gcs.put("data/a", gzip.compress(TEXT), contentEncoding="gzip")
    reply = cold_and_warm(cache, direct, Client.get, version.path, headers=GZIP)
    assert (reply.body, reply.cache_status) == (version.read(), HIT)

    for edit, body in [({"contentType": "application/gzip"}, TEXT), ({"contentEncoding": None}, version.read())]:
        cache.send_json("PATCH", "/storage/v1/b/data/o/a", edit)
        assert cold_and_warm(cache, direct, Client.get, version.path, headers=GZIP).body == body


@pytest.mark.parametrize("negative_ttl", ["0s", "1h"])
def test_not_found_has_the_format_of_its_api(make_cache, direct, negative_ttl):
    cache = make_cache(negative_ttl=negative_ttl)

    # HEAD comes last because its 404 has no body to say that the bucket is what is missing.
    for method, path, api in itertools.product(
        ("GET", "GET", "HEAD"), (f"data/{MISSING_NAME}", "no-bucket/a"), (*APIS, "metadata")
    ):
        assert same(cache, direct, Client.request, method, target(path, api)).status == 404


def test_refusal_has_the_format_of_its_api(gcs, cache):
    direct = Client(gcs.url, {"Authorization": f"Bearer {gcs.access.issue_token(VM_IDENTITY)}"})
    gcs.put("data/private", b"abc")
    gcs.access.permit(VM_IDENTITY, "data/")

    for api in (*APIS, "metadata"):
        assert same(cache, direct, Client.request, "GET", target("data/private", api)).status == 403
    assert same(cache, direct, Client.list, "data").status == 403


def test_object_under_a_customer_key_is_never_served_without_it(gcs, cache, direct):
    key = key_headers(bytes(32))
    path = gcs.put("data/secret", b"abc", encryption_key=bytes(32)).path

    for _, api in itertools.product(range(2), APIS):
        assert same(cache, direct, Client.get, path, api=api, headers=key).body == b"abc"
        assert same(cache, direct, Client.get, path, api=api).status == 400
        assert "crc32c" in same(cache, direct, Client.stat, path, headers=key).json()
        assert "crc32c" not in same(cache, direct, Client.stat, path).json()


def test_requester_pays_bills_the_project_that_the_client_named(gcs, cache, direct):
    gcs.create_bucket("data", requester_pays=True)
    gcs.access.forbidden_projects.add("theirs")
    version = gcs.put_synthetic("data/a", 20 * MIB)

    for api in APIS:
        assert same(cache, direct, Client.get, version.path, api=api).status == 400
        assert cache.get(version.path, api=api, userProject="theirs").status == 403
    gcs.log.clear()
    assert cache.stat(version.path, userProject="ours").status == 200
    assert cache.list("data", userProject="ours").status == 200
    cache.verify(version, (0, 10), api="json", userProject="ours")
    assert cache.get(version.path, headers={"x-goog-user-project": "ours"}).body == version.read()

    billed = {seen.query.get("userProject") or seen.headers.get("x-goog-user-project") for seen in gcs.requests()}
    assert billed == {"ours"}
    assert cache.verify(version, api="json", userProject="ours") == HIT
    assert same(cache, direct, Client.get, version.path).status == 400
    assert cache.get(version.path, userProject="theirs").status == 403


@pytest.mark.parametrize("ttl", ["60s", "forever"])
def test_unfinalized_rapid_object_is_never_served_short(gcs, make_cache, direct, ttl):
    cache = make_cache(metadata_ttl=ttl)
    gcs.create_bucket("data", rapid=True)
    version = gcs.put("data/log", b"", finalized=False)

    for addition, is_last in [(b"", False), (b"abc", False), (bytes(MIB), False), (b"def", False), (b"end", True)]:
        old_size = version.size
        version = gcs.append(version.path, addition, finalize=is_last)
        cache.list("data")
        for api in ("xml", "json"):
            same(cache, direct, Client.get, version.path, f"bytes={old_size}-", api=api)
            assert same(cache, direct, Client.get, version.path, api=api).body == version.read()
            same(cache, direct, Client.get, version.path, "bytes=-2", api=api, generation=version.generation)
            same(cache, direct, Client.head, version.path, api=api)
        same(cache, direct, Client.stat, version.path)


def test_finalized_rapid_object_is_cached(gcs, cache, direct):
    gcs.create_bucket("data", rapid=True)

    assert cold_and_warm(cache, direct, Client.get, gcs.put("data/shard", b"abc").path).cache_status == HIT
