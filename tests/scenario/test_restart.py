"""The cache outlives the process; trust in names does not."""

import signal

import pytest

from tests.support import HIT, KIB, MIB, MISS, STALE, put_unnumbered, read_onto_disk, wait_until


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_bytes_survive_and_each_name_is_checked_once(gcs, cache, ending):
    kept = [put_unnumbered(gcs, 1, size, f"data/{size}/")[0] for size in (1, 16 * KIB, 100 * KIB, 4 * MIB + 1)]
    read_onto_disk(cache, [*kept, gcs.put("data/changed", b"old"), gcs.put("data/deleted", b"old")])
    getattr(cache, ending)()
    changed = gcs.put("data/changed", b"new")
    gcs.delete("data/deleted")
    gcs.log.clear()
    cache.start()

    assert [cache.verify(version) for version in kept * 2] == [STALE] * 4 + [HIT] * 4
    assert (len(gcs.requests()), gcs.data_bytes_sent()) == (4, 0)
    assert cache.verify(changed) == MISS
    assert cache.get("data/deleted").status == 404


def test_stop_saves_what_is_not_written_yet(gcs, cache):
    versions = put_unnumbered(gcs, 20, 10 * KIB)
    for version in versions:
        cache.verify(version)

    cache.restart()

    assert {cache.verify(version) for version in versions} == {STALE}


def test_partly_cached_object_keeps_its_blocks(gcs, cache):
    version = gcs.put_synthetic("data/shard", 6 * MIB)
    cache.verify(version, (3 * MIB, 4 * MIB))
    cache.wait_for_disk()
    cache.restart()

    cache.verify(version)

    assert gcs.data_bytes_sent() == version.size


def test_forever_skips_the_check_only_after_a_clean_stop(gcs, make_cache):
    cache = make_cache(metadata_ttl="forever")
    version = gcs.put("data/x", b"abc")
    read_onto_disk(cache, [version])

    cache.restart()
    assert cache.verify(version) == HIT
    cache.kill()
    cache.start()
    assert cache.verify(version) == STALE


def test_forever_does_not_carry_over_to_another_upstream(gcs, make_origin, make_cache):
    cache = make_cache(metadata_ttl="forever")
    read_onto_disk(cache, [gcs.put("data/x", b"one", generation=7)])
    other = make_origin(require_token=False)
    version = other.put("data/x", b"two", generation=7)

    cache.restart(upstream=other.url)

    cache.verify(version)


def test_smaller_cache_size_is_kept_from_the_next_start(gcs, cache):
    versions = put_unnumbered(gcs, 24, 2 * MIB)
    read_onto_disk(cache, versions)

    cache.restart(cache_size="16M")

    assert cache.disk_usage() <= 16 * MIB
    read_onto_disk(cache, versions)
    assert cache.disk_usage() <= 16 * MIB


def test_directory_can_be_added_and_taken_away(gcs, make_cache, tmp_path):
    cache = make_cache(cache_dir=[tmp_path / "a"], cache_size="64M")
    early, late = put_unnumbered(gcs, 8, MIB, "data/early/"), put_unnumbered(gcs, 8, MIB, "data/late/")
    read_onto_disk(cache, early)

    cache.restart(cache_dir=[tmp_path / "a", tmp_path / "b"], cache_size="128M")
    assert {cache.verify(version) for version in early} == {STALE}
    read_onto_disk(cache, late)

    cache.restart(cache_dir=[tmp_path / "a"], cache_size="64M")
    assert {cache.verify(version) for version in early} == {STALE}
    for version in late:
        cache.verify(version)


def refuses_connections(cache):
    try:
        cache.request("GET", "/_gcscache/healthz")
    except ConnectionError:
        return True
    return False


@pytest.mark.concurrent
def test_sigterm_lets_requests_under_way_finish(gcs, cache, background):
    version = gcs.put_synthetic("data/shard", 24 * MIB)

    with gcs.hold_next_response("GET", after_bytes=100 * KIB) as read_gate, gcs.hold_next_request("PUT") as write_gate:
        read, write = background(cache.verify, version), background(cache.put, "data/ckpt", b"weights")
        read_gate.wait_until_reached()
        write_gate.wait_until_reached()
        cache.send_signal(signal.SIGTERM)
        wait_until(lambda: refuses_connections(cache))

    assert (read.result(), write.result().status, cache.wait()) == (MISS, 200, 0)


def test_idle_connection_does_not_delay_the_exit(gcs, make_cache):
    cache = make_cache(drain_timeout="1h")

    with cache.session() as client:
        client.verify(gcs.put("data/x", b"abc"))
        cache.stop()


@pytest.mark.concurrent
def test_drain_timeout_ends_requests_that_are_stuck(gcs, make_cache, background):
    cache = make_cache(drain_timeout="200ms")
    unread, unanswered = gcs.put_synthetic("data/unread", 100 * MIB), gcs.put("data/unanswered", b"x")

    with (
        gcs.hold_next_response(path=unanswered.path) as read_gate,
        gcs.hold_next_response("PUT") as write_gate,
        cache.download(unread.path),
    ):
        stuck = [background(cache.get, unanswered.path), background(cache.put, "data/ckpt", b"weights")]
        read_gate.wait_until_reached()
        write_gate.wait_until_reached()
        cache.stop()

    for request in stuck:
        assert isinstance(request.exception(), ConnectionError) or request.result().status >= 500
