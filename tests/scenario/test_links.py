"""Every URL in a reply names the daemon, or clients would walk around it."""

import pytest

from tests.support import HIT, KIB


def assert_links_name(resource, url):
    assert resource["selfLink"].startswith(f"{url}/storage/v1/b/data/o/")
    assert resource["mediaLink"].startswith(f"{url}/download/storage/v1/b/data/o/")


def test_links_in_every_kind_of_reply_name_the_daemon(gcs, cache):
    gcs.put("data/a", b"abc")
    gcs.put("data/spare", b"abc")
    objects = "/storage/v1/b/data/o"

    resources = [
        cache.stat("data/a").json(),
        cache.list("data").json()["items"][0],
        cache.put("data/b", b"abc", api="json").json(),
        cache.send_json("PATCH", f"{objects}/b", {"contentType": "text/plain"}).json(),
        cache.send_json("POST", f"{objects}/c/compose", {"sourceObjects": [{"name": "a"}]}).json(),
        cache.send_json("POST", f"{objects}/a/copyTo/b/data/o/d", {}).json(),
        cache.send_json("POST", f"{objects}/a/rewriteTo/b/data/o/e", {}).json()["resource"],
        cache.send_json("POST", f"{objects}/spare/moveTo/o/f", {}).json(),
    ]

    for resource in resources:
        assert_links_name(resource, cache.url)
        assert cache.request("GET", resource["mediaLink"]).body == b"abc"


def test_media_link_leads_to_the_cached_bytes(gcs, cache):
    version = gcs.put("data/dir/a b+c", b"abc")
    cache.verify(version)

    reply = cache.request("GET", cache.list("data").json()["items"][0]["mediaLink"])

    assert (reply.body, reply.cache_status) == (b"abc", HIT)


def test_cached_stat_names_the_host_that_each_client_called(gcs, cache):
    cache.verify(gcs.put("data/a", b"abc"))

    for host in (f"127.0.0.1:{cache.address[1]}", f"localhost:{cache.address[1]}", "localhost"):
        assert_links_name(cache.stat("data/a", headers={"Host": host}).json(), f"http://{host}")


def test_every_link_of_a_long_listing_is_rewritten(gcs, cache):
    gcs.put_dataset("data/train/{:04}", 1000, 1)

    items = cache.list("data", headers={"Accept-Encoding": "gzip"}).json()["items"]

    assert len(items) == 1000
    for resource in items:
        assert_links_name(resource, cache.url)


def test_user_text_that_looks_like_a_link_is_left_alone(gcs, cache):
    metadata = {"mediaLink": f"{gcs.url}/download/storage/v1/b/data/o/a?alt=media"}
    version = gcs.put("data/a", f'{{"selfLink": "{gcs.url}/storage/v1/b/data/o/a"}}'.encode(), metadata=metadata)

    assert cache.stat("data/a").json()["metadata"] == metadata
    assert cache.list("data").json()["items"][0]["metadata"] == metadata
    cache.verify(version, api="json")


@pytest.mark.parametrize("api", ["json", "xml"])
def test_resumable_upload_stays_on_the_daemon_even_across_a_restart(gcs, cache, api):
    cache.verify(gcs.put("data/ckpt", b"old"))
    first = bytes(256 * KIB)
    if api == "json":
        opened = cache.send_json("POST", "/upload/storage/v1/b/data/o?uploadType=resumable", {"name": "ckpt"})
    else:
        opened = cache.request("POST", "/data/ckpt", b"", {"x-goog-resumable": "start"})
    location = opened.headers["location"]
    assert location.startswith(f"{cache.url}/")

    unfinished = cache.request("PUT", location, first, {"Content-Range": "bytes 0-262143/*"})
    assert (unfinished.status, unfinished.headers["range"]) == (308, "bytes=0-262143")
    cache.restart()
    assert cache.get("data/ckpt").body == b"old"
    finished = cache.request("PUT", location, b"!", {"Content-Range": "bytes 262144-262144/262145"})

    assert finished.status == 200
    assert cache.get("data/ckpt").body == first + b"!"
