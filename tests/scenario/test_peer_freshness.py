"""The guarantees of docs/consistency.md in a group."""

import pytest

from tests.support import HIT, MIB, wait_until
from tests.support.group import frozen


@pytest.fixture
def group(make_group):
    return make_group(3)


def overwrite_behind(gcs, owner, path, size=3):
    """The owner trusts a version that is gone."""
    owner.verify(gcs.put(path, b"o" * size))
    return gcs.put(path, b"n" * (size + 1))


def test_first_read_may_be_as_old_as_the_owners_check(gcs, group):
    owner, asker, _ = group
    new = overwrite_behind(gcs, owner, group.find_path(owner))

    assert asker.get(new.path).body == b"ooo"
    assert asker.stat(new.path).json()["size"] == "4"  # the owner has no resource yet, and asks


@pytest.mark.parametrize("ttl", ["60s", "forever"])
def test_what_the_asker_has_shown_or_written_is_never_undone(gcs, make_group, ttl):
    group = make_group(0, metadata_ttl=ttl)
    owner, asker = group.add(), group.add()
    group.start()
    shows = {
        "listed": lambda path: asker.list("data", prefix=path.removeprefix("data/")),
        "listed-briefly": lambda path: asker.list("data", prefix=path.removeprefix("data/"), fields="items(name,size)"),
        "signed": lambda path: asker.get(path, **{"X-Goog-Signature": "00"}),
    }

    for name, show in shows.items():
        new = overwrite_behind(gcs, owner, group.find_path(owner, prefix=f"data/{name}/"))
        assert show(new.path).status == 200
        asker.verify(new)

    # The notice of this write cannot arrive, since the asker does not know the owner just then.
    path = overwrite_behind(gcs, owner, group.find_path(owner, prefix="data/written/")).path
    group.introduce(asker, [asker])
    group.wait_until_up(1, [asker])
    assert asker.put(path, b"mine", headers={"Content-Type": "text/plain"}).status == 200
    group.start()
    assert asker.get(path).body == b"mine"


def test_nothing_from_before_a_run_or_a_start_is_stale(gcs, group):
    owner, expired, restarted = group
    new = overwrite_behind(gcs, owner, group.find_path(owner, prefix="data/one-"))
    expired.expire()
    expired.verify(new)

    new = overwrite_behind(gcs, owner, group.find_path(owner, prefix="data/other-"))
    restarted.restart()
    group.wait_until_up()
    restarted.verify(new)

    assert group.total("read_peer_hits_total") == 2


def test_ttls_do_not_add_up(gcs, make_group):
    """The asker's trust, which is the shorter, ends when a check as old as the owner's would."""
    group = make_group(0)
    owner, asker = group.add(), group.add(metadata_ttl="2s")
    group.start()
    clock = gcs.put(group.find_path(asker, prefix="data/clock-"), b"trusted for as long")
    new = overwrite_behind(gcs, owner, group.find_path(owner))
    asker.verify(clock)
    asker.get(new.path)

    wait_until(lambda: asker.verify(clock) != HIT, "the TTL has passed since the owner's check")

    asker.verify(new)


def test_stat_of_a_large_object_is_current_and_so_is_the_read_after_it(gcs, group):
    owner, asker, other = group
    path = group.find_path(owner)
    owner.verify(gcs.put_synthetic(path, 2 * MIB))
    owner.stat(path)
    new = gcs.put_synthetic(path, 3 * MIB)

    assert other.head(path).headers["Content-Length"] == str(new.size)
    newer = gcs.put_synthetic(path, 2 * MIB + 1)
    assert asker.stat(path).json()["size"] == str(newer.size)
    asker.verify(newer)


def test_stat_and_read_of_a_small_object_ask_gcs_nothing(gcs, group):
    owner, first, second = group
    version = gcs.put(group.find_path(owner), b"small")
    second.verify(gcs.put(group.find_path(second, prefix="data/own-"), b"this node may read in the bucket"))
    first.stat(version.path)
    first.verify(version)
    gcs.log.clear()

    assert second.stat(version.path).json()["size"] == "5"
    second.verify(version)

    assert gcs.requests() == []


def test_failed_condition_is_checked_even_if_a_peer_has_just_answered(gcs, group):
    owner, asker, _ = group
    new = overwrite_behind(gcs, owner, group.find_path(owner))

    asker.verify(new, api="json", ifGenerationMatch=new.generation)


def test_name_that_the_owner_has_seen_change_is_trusted_briefly(gcs, group):
    owner, asker, _ = group
    path = overwrite_behind(gcs, owner, group.find_path(owner)).path
    owner.expire()
    owner.get(path)
    assert asker.get(path).body == b"nnnn"

    gcs.put(path, b"newest")

    wait_until(lambda: asker.get(path).body == b"newest", "a second has passed")


@pytest.mark.concurrent
def test_write_is_told_to_the_owner_and_its_stand_in_only(gcs, make_group):
    owner, stand_in, writer, reader = group = make_group(4)
    path = group.find_path(owner, stand_in)
    gcs.put(path, b"old")
    assert stand_in.get(path).body == b"old"

    assert writer.put(path, b"new").status == 200

    wait_until(lambda: writer.metric("peer_notices_total") == 2 and writer.metric("peer_requests_active") == 0)
    assert reader.get(path).body == stand_in.get(path).body == b"new"


def test_write_does_not_wait_long_for_a_frozen_owner(gcs, make_group):
    owner, writer = group = make_group(2, stall_timeout="1h")

    with frozen(owner):
        assert writer.put(group.find_path(owner), b"new").status == 200
        assert writer.metric("peer_requests_active") == 1


def test_many_writes_take_few_connections_and_all_are_told(gcs, make_group, background):
    owner, writer = make_group(2, stall_timeout="1h")

    with frozen(owner):
        for write in [background(writer.put, f"data/{number}", b"new") for number in range(50)]:
            assert write.result().status == 200
        assert writer.metric("peer_requests_active") == 32

    wait_until(lambda: writer.metric("peer_notices_total") == 50 and writer.metric("peer_requests_active") == 0)
