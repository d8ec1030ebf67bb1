"""Datasets in a group: the disks add up, owners prefetch their parts, and one member lists a folder for all."""

import random
from collections import Counter

import pytest

from tests.origin import VM_IDENTITY, Status
from tests.support import KIB, MIB, put_unnumbered, wait_until
from tests.support.group import frozen
from tests.support.warming import warm


def read_dealt(nodes, versions):
    """Deals the objects out to the nodes, as a distributed sampler does."""
    for rank, node in enumerate(nodes):
        with node.session() as client:
            for version in versions[rank :: len(nodes)]:
                client.verify(version)


def shuffled(versions, seed):
    return random.Random(seed).sample(versions, len(versions))


def read_epoch(nodes, versions, seed, batch, rest):
    order = shuffled(versions, seed)
    for first in range(0, len(order), batch):
        read_dealt(nodes, order[first : first + batch])
        for node in nodes:
            rest(node)


def rest_disk(node):
    node.wait_for_writes()


def rest_prefetching(node):
    # Several times over, because the gauge is a sum over threads.
    wait_until(lambda: not any(node.metric("prefetch_work_active") for _ in range(3)), "prefetching rests")


@pytest.mark.concurrent
def test_three_nodes_hold_over_twice_what_one_does(gcs, make_group):
    group = make_group(3, cache_size="32M", memory="16M")
    versions = put_unnumbered(gcs, 140, 512 * KIB)

    read_epoch(group, versions[:30], 0, 6, rest_disk)
    assert all(node.metric("disk_copies_bytes") > 0 for node in group)
    for seed in (1, 2):
        read_epoch(group, versions, seed, 6, rest_disk)

    assert gcs.data_bytes_sent() == 70 * MIB
    assert group.total("disk_evictions_total") > 0


def test_copies_outlive_a_restart_as_copies_and_displace_nothing(gcs, make_group):
    group = make_group(0)
    asker, owner = group.add(cache_size="16M", memory="16M"), group.add()
    group.start()
    versions = put_unnumbered(gcs, 120, 512 * KIB)
    own, foreign = ([each for each in versions if group.owner(each.path) is node] for node in group)

    read_epoch([asker], own[:8], 0, 4, rest_disk)
    read_epoch([asker], foreign, 0, 4, rest_disk)
    asker.wait_for_disk()
    copies = asker.metric("disk_copies_bytes")
    assert (asker.metric("disk_evictions_total"), asker.metric("disk_skipped_bytes_total")) == (0, 0)
    asker.restart()
    group.wait_until_up()
    assert asker.metric("disk_copies_bytes") == copies > 0

    gcs.log.clear()
    read_epoch([asker], own[:20], 0, 4, rest_disk)
    asker.wait_for_disk()
    assert gcs.data_bytes_sent() == 12 * 512 * KIB
    assert asker.metric("disk_copies_bytes") < copies
    assert owner.metric("disk_copies_bytes") == 0


@pytest.mark.concurrent
def test_owners_prefetch_their_parts_of_what_all_nodes_read(gcs, make_group):
    group = make_group(3, dataset_prefetch=None)
    versions = put_unnumbered(gcs, 900, 2 * KIB, "data/set/")

    read_epoch(group, versions, 0, 45, rest_prefetching)

    assert gcs.data_bytes_sent() == 900 * 2 * KIB
    for node in group:
        owned = sum(group.owner(version.path) is node for version in versions)
        counts = node.metrics()
        assert counts["fetched_bytes_total"] == owned * 2 * KIB
        assert counts["prefetch_objects_total"] == counts["prefetch_used_objects_total"] >= 0.7 * owned


def fill(gcs, group, count):
    """Its pages are so short that no member owns enough of one for a listing of its own."""
    gcs.backend.page_size = 80
    versions = put_unnumbered(gcs, count, 10, "data/set/")
    warm(group[0], "gs://data/set/")
    return versions


def expire(gcs, group):
    for node in group:
        node.expire()
    gcs.log.clear()


@pytest.mark.concurrent
def test_one_member_lists_a_folder_for_all_and_no_change_is_missed(gcs, make_group, background):
    group = make_group(4)
    versions = fill(gcs, group, 800)
    for position in (0, 79, 400, 799):
        versions[position] = gcs.put(versions[position].path, b"relabelled")
    patched = versions[5].path
    gcs.patch(patched, contentType="image/png")
    gcs.delete(deleted := versions.pop(300).path)
    expire(gcs, group)

    order = shuffled(versions, 0)
    for reading in [background(read_dealt, [node], order[rank::4]) for rank, node in enumerate(group)]:
        reading.result()

    print(Counter(request.operation for request in gcs.requests()))
    assert len(gcs.requests()) <= 150
    assert group.total("revalidation_vouchers_total") >= 680
    assert 11 <= group.owner("data/set/").metric("revalidation_listings_total") <= 22
    for node in group:
        assert node.get(deleted).status == 404
        assert node.get(patched).headers["content-type"] == "image/png"


def test_voucher_is_no_older_than_its_asker_allows(gcs, make_group):
    group = make_group(2)
    lister, other = group.ranking("data/set/")
    versions = fill(gcs, group, 70)
    expire(gcs, group)
    read_dealt([lister], [version for version in versions if group.owner(version.path) is lister])
    vouched, changed, written = [version for version in versions if group.owner(version.path) is other][:3]
    other.verify(vouched)
    assert other.metric("revalidation_vouchers_total") == 1

    assert other.put(written.path, b"written").status == 200
    assert other.get(written.path).body == b"written"
    changed = gcs.put(changed.path, b"relabelled")
    other.expire()
    other.verify(changed)


def test_voucher_is_trusted_from_the_time_of_its_listing(gcs, make_group):
    group = make_group(2)
    lister, other = group.ranking("data/set/")
    versions = fill(gcs, group, 70)
    expire(gcs, group)
    read_dealt([lister], [version for version in versions if group.owner(version.path) is lister])
    late = next(version for version in versions if group.owner(version.path) is other)

    # From now on this member accepts no check that is as old as the listing.
    lister.expire()
    other.verify(late)
    assert other.metric("revalidation_vouchers_total") == 1
    lister.verify(gcs.put(late.path, b"relabelled"))


def test_right_to_list_does_not_stand_in_for_the_right_to_read(gcs, make_group):
    group = make_group(2)
    versions = fill(gcs, group, 70)
    readable = gcs.put("data/other", b"x")
    gcs.access.permit(VM_IDENTITY, "", "list")
    gcs.access.permit(VM_IDENTITY, readable.path, "read")
    expire(gcs, group)

    for version in versions:
        owner = group.owner(version.path)
        assert owner.get(readable.path, generation=readable.generation).status == 200
        assert owner.get(version.path).status == 403

    assert gcs.requests(operation="list") == []


def test_folder_that_cannot_be_listed_is_checked_name_by_name(gcs, make_group):
    group = make_group(2)
    versions = fill(gcs, group, 70)
    expire(gcs, group)
    gcs.inject(Status(403), operation="list", times=None)

    read_dealt(group, versions)

    assert len(gcs.requests(operation="list")) <= 3
    assert {request.path for request in gcs.requests("HEAD")} == {version.path for version in versions}


def test_gcsfs_opens_what_another_node_has_read_with_no_round_trip_for_each(gcs, make_group, make_gcsfs):
    group = make_group(2)
    versions = put_unnumbered(gcs, 150, 10, "data/set/")

    for first in (0, 1):
        expire(gcs, group)
        for rank, node in enumerate(group):
            filesystem = make_gcsfs(node)
            for version in shuffled(versions, 0)[(first + rank) % 2 :: 2]:
                with filesystem.open(version.path) as file:
                    assert file.read() == version.read()

    assert len(gcs.requests()) <= 20, Counter(request.operation for request in gcs.requests())


def test_voucher_hides_no_folder_that_the_node_must_know_of(gcs, make_group):
    group = make_group(2)
    node = group.ranking("data/set/")[1]
    versions = put_unnumbered(gcs, 40, 10, "data/set/")
    listed, written, later = (version.path for version in versions[20:23])
    gcs.put(f"{listed}/child", b"x")
    node.verify(versions[0])

    def is_folder(path):
        prefix = path.removeprefix("data/") + "/"
        return "items" in node.list("data", prefix=prefix, delimiter="/", maxResults=1).json()

    assert not any(is_folder(version.path) for version in versions[:20])
    assert node.metric("revalidation_vouchers_total") == 9
    assert is_folder(listed)
    assert node.put(f"{written}/child", b"x").status == 200
    assert is_folder(written)
    gcs.put(f"{later}/child", b"x")
    node.expire()
    assert is_folder(later)


def test_members_list_for_themselves_where_folders_are_small(gcs, make_group):
    group = make_group(2)
    versions = [gcs.put(f"data/set/{number:03}x/image", b"x") for number in range(200)]
    warm(group[0], "gs://data/set/")
    for node in group:
        node.wait_for_disk()
    expire(gcs, group)

    read_dealt(group, shuffled(versions, 0))

    assert len(gcs.requests()) <= 30


def test_next_member_lists_for_a_frozen_one(gcs, make_group):
    group = make_group(3, stall_timeout="2s")
    lister, second, third = group.ranking("data/set/")
    versions = [version for version in fill(gcs, group, 75) if group.owner(version.path) is not lister]
    expire(gcs, group)

    with frozen(lister):
        read_dealt([second, third], versions)

    assert second.metric("revalidation_listings_total") == 1
    assert gcs.data_bytes_sent() == 0
