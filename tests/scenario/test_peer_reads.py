"""Reads in a group: through the owner, and once from GCS for all."""

from pathlib import Path

import pytest

from tests.support import HIT, KIB, MIB, put_unnumbered, read_onto_disk, wait_until
from tests.support.files import look_at
from tests.support.group import peer_address
from tests.support.peer_wire import tell
from tests.support.placement import STRIPE


def test_small_object_comes_through_its_owner(gcs, make_group):
    group = make_group(3)
    owner, first, second = group
    version = gcs.put_synthetic(group.find_path(owner), 100 * KIB)

    first.verify(version)
    second.verify(version)

    assert gcs.data_bytes_sent() == version.size
    assert owner.verify(version) == HIT
    assert first.verify(version) == HIT
    assert owner.metric("peer_sent_bytes_total") == 2 * version.size
    counts = second.metrics()
    assert counts["served_peer_bytes_total"] == counts["peer_received_bytes_total"] == version.size
    assert (counts["read_peer_hits_total"], counts["read_misses_total"], counts["fetched_bytes_total"]) == (1, 0, 0)
    assert sum(row["served_bytes"]["peer"] for row in second.status()["usage"]) == version.size


@pytest.mark.concurrent
def test_all_load_one_model_and_each_stripe_is_fetched_by_its_owner(gcs, make_group, background):
    group = make_group(3, memory="256M")
    model = gcs.put_synthetic(group.find_path(group[0], then=group[1:]), 2 * STRIPE + 3 * MIB + 5)

    for read in [background(node.verify, model) for node in group]:
        read.result()

    assert [node.metric("fetched_bytes_total") for node in group] == [STRIPE, STRIPE, 3 * MIB + 5]


def test_ranges_of_every_shape(gcs, make_group):
    group = make_group(3, read_ahead=False)
    asker = group[2]
    size = STRIPE + 2 * MIB + 77
    spans = [(STRIPE + 5, STRIPE + 9), (STRIPE - 10, STRIPE + 10), (7, 40 * KIB), (MIB - 1, 3 * MIB), (size - 1, size)]

    for number, span in enumerate(spans):
        version = gcs.put_synthetic(group.find_path(group[0], then=[group[1]], prefix=f"data/{number}-"), size)
        asker.verify(version, span, **{"generation": version.generation} if number % 2 else {})
        asker.verify(version, (5 * MIB + 3, 5 * MIB + 20 * KIB))
        assert asker.get(version.path, "bytes=-100").body == version.read(size - 100, size)
    empty = gcs.put(group.find_path(group[0], prefix="data/empty-"), b"")
    assert asker.get(empty.path).body == b""
    assert asker.get(version.path, f"bytes={size}-").status == 416

    assert asker.metric("fetched_bytes_total") == 0
    assert asker.metric("peer_fallbacks_declined_total") == 0


def test_owner_fetches_only_the_range_that_was_asked_for(gcs, make_group):
    group = make_group(0)
    owner, asker = group.add(), group.add(read_ahead=False)
    group.start()
    version = gcs.put_synthetic(group.find_path(owner), 12 * MIB)

    for start in range(0, 6 * MIB, MIB):
        asker.verify(version, (start, start + MIB))

    owner.wait_for_upstream()
    assert gcs.data_bytes_sent() == 6 * MIB


def test_finished_objects_leave_read_ahead_its_memory(gcs, make_group):
    _, asker = make_group(2)
    versions = put_unnumbered(gcs, 24, 2 * MIB)
    for version in versions:
        asker.head(version.path)

    for version in versions:
        asker.verify(version)

    assert asker.metric("read_ahead_bytes_total") == len(versions) * MIB


def test_owner_serves_from_its_disk_after_a_restart(gcs, make_group):
    owner, asker = group = make_group(2)
    versions = [gcs.put_synthetic(group.find_path(owner, prefix=f"data/{size}-"), size) for size in (900, 3 * MIB + 1)]
    read_onto_disk(owner, versions)
    owner.restart()
    group.wait_until_up()
    gcs.log.clear()

    asker.verify(versions[1], (2 * MIB + 9, 2 * MIB + 99))
    for version in versions:
        asker.verify(version)

    assert gcs.data_bytes_sent() == 0
    assert owner.metric("disk_read_bytes_total") >= 3 * MIB


def test_missing_object_is_missing_by_gcs_own_word(gcs, make_group):
    owner, asker = group = make_group(2)
    asker.verify(gcs.put(group.find_path(asker), b"this node may read in the bucket"))

    assert asker.get(group.find_path(owner)).status == 404

    assert asker.metric("peer_fallbacks_declined_total") == 1
    assert asker.metric("fetched_gets_total") == 2


@pytest.mark.concurrent
def test_lists_that_differ_cost_no_hang(gcs, make_group, background):
    """Each node knows only the next, and all ask for both stripes of every object at once."""
    group = make_group(3)
    for node, neighbour in zip(group, [*group[1:], group[0]], strict=True):
        group.introduce(node, [node, neighbour])
    group.wait_until_up(2)
    versions = put_unnumbered(gcs, 8, STRIPE + MIB)
    gcs.latency = 0.01

    reads = [
        background(node.verify, version, (start, start + 1000), **query)
        for version in versions
        for query in ({}, {"generation": version.generation})
        for start in (0, STRIPE)
        for node in group
    ]

    for read in reads:
        read.result()
    assert group.total("peer_answers_total") > 0
    assert group.total("peer_fallbacks_slow_total") == 0
    assert len({node.metric("peer_list_hash") for node in group}) == 3


def test_two_owners_look_up_each_others_stripes_at_once(gcs, make_group, background):
    first, second = group = make_group(2)
    version = gcs.put_synthetic(group.find_path(first, then=[second]), STRIPE + MIB)

    with gcs.hold_next_response("HEAD", version.path) as one, gcs.hold_next_response("HEAD", version.path) as other:
        reads = [
            background(node.verify, version, (start, start + 10), generation=version.generation)
            for node, start in ((first, STRIPE), (second, 0))
        ]
        one.wait_until_reached()  # each has a look-up under way, and is proving that it may read
        other.wait_until_reached()

    for read in reads:
        read.result()
    assert [node.metric("read_peer_hits_total") for node in group] == [1, 1]


def test_hot_stripe_goes_through_a_relay(gcs, make_group):
    group = make_group(4)
    _, *relays, asker = group
    version = gcs.put_synthetic(group.find_path(*group), 200 * KIB)

    def is_relayed():
        tell(asker, "drop", version.path)
        asker.verify(version)
        return asker.metric("peer_relayed_total")

    wait_until(is_relayed, "the stripe is hot")

    assert asker.metric("peer_received_bytes_total") >= 9 * version.size
    assert sum(relay.metric("peer_sent_bytes_total") for relay in relays) == version.size
    assert gcs.data_bytes_sent() == version.size


def test_new_owner_takes_its_bytes_from_the_second_in_rank(gcs, make_group):
    group = make_group(1)
    old, new = group[0], group.add()
    moved = [gcs.put_synthetic(group.find_path(new, prefix=f"data/{size}-"), size) for size in (5000, 6 * MIB)]
    unread = gcs.put(group.find_path(new), b"cached nowhere")
    read_onto_disk(old, moved)
    group.start()
    gcs.log.clear()

    for version in [unread, *moved]:
        new.verify(version)

    assert gcs.data_bytes_sent() == new.metric("fetched_bytes_total") == unread.size


def test_owner_without_memory_for_peers_says_that_it_is_busy(gcs, make_group, background):
    group = make_group(0)
    owner, asker = group.add(memory="32M"), group.add(memory="256M")
    group.start()
    versions = [gcs.put_synthetic(group.find_path(owner, prefix=f"data/{n}-x"), 2 * MIB) for n in "abcdefgh"]
    for version in versions:
        asker.verify(version, (0, MIB))

    with gcs.hold_next_response("GET", covering=MIB, times=None) as gate:
        reads = [background(asker.verify, version, (MIB, 2 * MIB)) for version in versions]
        gate.wait_until_reached()
        asker.wait_for_metric("peer_fallbacks_busy_total")

    for read in reads:
        read.result()
    assert owner.metric("memory_waits_total") == 0
    assert asker.metric("peer_members_down") == 0


def test_without_peers_nothing_else_listens(cache, make_group):
    def listening_ports(daemon):
        proc = Path(f"/proc/{daemon.pid}")
        sockets = {link.name for link in look_at((proc / "fd").iterdir(), Path.readlink).values()}
        rows = [line.split() for table in ("tcp", "tcp6") for line in (proc / "net" / table).read_text().splitlines()]
        return {int(row[1][-4:], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}

    (member,) = make_group(1)

    assert listening_ports(cache) == {cache.address[1]}
    assert listening_ports(member) == {member.address[1], int(peer_address(member).rpartition(":")[2])}
