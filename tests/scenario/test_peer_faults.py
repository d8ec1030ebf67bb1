"""A peer's fault costs a miss."""

import contextlib
import signal

import pytest

from tests.origin import FlipByte
from tests.support import KIB, MIB, first_byte, read_onto_disk, wait_until
from tests.support.group import frozen, peer_address
from tests.support.peer_wire import Cable, Link, serving
from tests.support.placement import STRIPE

IMPATIENT = {"stall_timeout": "3s"}  # A peer may then be silent for 0.8 s.


@pytest.fixture
def make_cabled_pair(make_group):
    """`make_cabled_pair(**asker's settings)` is a group of an owner and an asker, and the cable between them."""
    with contextlib.ExitStack() as cables:

        def make(**settings):
            group = make_group(0)
            owner, asker = group.add(), group.add(**settings)
            cable = Cable(peer_address(owner))
            cables.callback(cable.mended.set)
            group.introduce(owner, [owner])
            group.introduce(asker, [asker, cables.enter_context(serving(cable.handle))])
            owner.start()
            asker.start()
            group.wait_until_up(nodes=[asker])
            return group, cable

        yield make


@pytest.mark.concurrent
def test_next_in_rank_stands_in_for_an_owner_that_dies_in_mid_reply(gcs, make_group, background):
    owner, stand_in, *askers = group = make_group(4)
    version = gcs.put_synthetic(group.find_path(owner, stand_in), 4 * MIB)

    with gcs.hold_next_response("GET", version.path, after_bytes=2 * MIB + 100):
        reads = [background(asker.verify, version) for asker in askers]
        for asker in askers:
            asker.wait_for_metric("peer_received_bytes_total", 2 * MIB)
        owner.kill()
        for read in reads:
            read.result()

    assert [node.metric("fetched_bytes_total") for node in group[1:]] == [2 * MIB, 0, 0]
    assert gcs.requests("GET")[-1].query["generation"] == str(version.generation)
    assert [asker.metric("peer_members_down") for asker in askers] == [1, 1]


def test_frozen_owner_is_left_and_later_greeted_again(gcs, make_group):
    group = make_group(0)
    owner, asker = group.add(), group.add(**IMPATIENT)
    group.start()
    first, second, third = (gcs.put(group.find_path(owner, prefix=f"data/{n}-"), b"bytes") for n in "abc")

    with frozen(owner):
        asker.verify(first)
        asker.verify(second)
        assert asker.metric("peer_requests_total") == asker.metric("peer_fallbacks_down_total") == 1
        assert asker.metric("peer_members_down") == 1
    group.wait_until_up()

    asker.verify(third)
    assert asker.metric("read_peer_hits_total") == 1
    assert "node-0 at " + peer_address(owner) + " is down: it does not answer" in asker.log


def test_owner_that_waits_for_gcs_is_not_taken_for_dead(gcs, make_cabled_pair, background):
    group, cable = make_cabled_pair(**IMPATIENT)
    owner, asker = group
    version = gcs.put(group.find_path(owner), b"slow to come")

    with gcs.hold_next_response("GET", version.path):
        read = background(asker.verify, version)
        wait_until(
            lambda: cable.carried.count(b"gp\7\0") > 6, "the owner has been waiting for longer than it may be silent"
        )

    read.result()
    assert asker.metric("read_peer_hits_total") == 1


@pytest.mark.parametrize(
    ("fault", "after_bytes", "reason"),
    [
        ("flip", MIB + 70 * KIB, "damaged"),
        ("flip", 180, "damaged"),
        ("cut", MIB + 70 * KIB, "down"),
        ("hold", MIB + 70 * KIB, "down"),
        pytest.param("trickle", MIB + 70 * KIB, "slow", marks=pytest.mark.slow),
    ],
)
def test_read_goes_on_at_gcs_from_the_last_good_chunk(gcs, make_cabled_pair, fault, after_bytes, reason):
    group, cable = make_cabled_pair(**IMPATIENT if fault in ("hold", "trickle") else {})
    owner, asker = group
    asker.verify(gcs.put(group.find_path(owner, prefix="data/first-"), b"opens the connection"))
    version = gcs.put_synthetic(group.find_path(owner), 3 * MIB)

    cable.arm(fault, after_bytes)
    asker.verify(version)

    assert asker.metric(f"peer_fallbacks_{reason}_total") == 1
    assert first_byte(gcs.requests("GET")[-1]) == (MIB + 64 * KIB if after_bytes > MIB else 0)
    assert asker.metric("upstream_checksum_errors_total") == 0


def test_slow_owner_is_hedged_within_the_budget(gcs, make_cabled_pair):
    group, cable = make_cabled_pair(hedge=True, workers=1)  # each worker has its own budget
    owner, asker = group
    *earners, late = (gcs.put_synthetic(group.find_path(owner, prefix=f"data/{n}-x"), 64 * KIB) for n in range(21))
    for version in earners:
        asker.verify(version)

    cable.arm("trickle", 20 * KIB)
    asker.verify(late)

    assert asker.metric("peer_fallbacks_slow_total") == 1
    assert asker.metric("peer_members_down") == 0


def test_stopping_owner_refuses_peers_while_it_drains_its_clients(gcs, make_group, background):
    owner, asker = group = make_group(2)
    own, asked = (gcs.put(group.find_path(owner, prefix=f"data/{n}-"), b"bytes") for n in "ab")
    owner.verify(asked)

    with gcs.hold_next_response("GET", own.path) as gate:
        read = background(owner.verify, own)
        gate.wait_until_reached()
        owner.send_signal(signal.SIGTERM)
        owner.wait_for_log("stopping")
        asker.verify(asked)

    read.result()
    assert owner.wait() == 0
    assert (asker.metric("peer_fallbacks_down_total"), asker.metric("read_misses_total")) == (1, 1)


@pytest.mark.concurrent
def test_both_ends_stop_cleanly_in_mid_read(gcs, make_group, background):
    owner, asker = group = make_group(2, drain_timeout="1ms")
    version = gcs.put_synthetic(group.find_path(owner), 8 * MIB)

    with gcs.hold_next_response("GET", version.path, after_bytes=MIB + 1, times=None):
        background(asker.get, version.path)
        asker.wait_for_metric("peer_received_bytes_total", MIB)
        asker.stop()
        owner.stop()


def test_owner_that_comes_back_at_another_address_keeps_its_stripes(gcs, make_group):
    owner, asker = group = make_group(2)
    version = gcs.put_synthetic(group.find_path(owner), 2 * MIB)
    read_onto_disk(owner, [version])
    owner.kill()
    group.remove(owner)
    group.introduce(asker, [asker])
    group.wait_until_up()

    group.add(node_name="node-0", cache_dir=owner.settings["cache_dir"])
    group.start()
    gcs.log.clear()
    asker.verify(version)

    assert gcs.data_bytes_sent() == 0


def test_member_of_another_version_is_left_out(gcs, make_group):
    def greet_from_the_future(connection):
        link = Link(connection, is_serving=True)
        _, upstream, account, _ = link.take_greeting()
        link.put_greeting("future", upstream, account, versions=(2, 3))

    (node,) = group = make_group(1)
    with serving(greet_from_the_future) as address:
        group.introduce(node, [node, address])
        node.wait_for_metric("peer_members_refused")

        for name in "abcdef":
            node.verify(gcs.put(f"data/{name}", b"bytes"))

    assert node.metric("peer_requests_total") == 0
    assert node.log.count("another version of the peer protocol") == 1


def test_object_that_fails_its_checksum_is_dropped_by_its_owners_and_fetched_from_gcs(gcs, make_group):
    """No owner sees the whole object, so none can tell that GCS's bytes were damaged on their way to it."""
    first, second, asker = group = make_group(3, memory="128M")
    version = gcs.put_synthetic(group.find_path(first, then=[second]), STRIPE + MIB)
    gcs.inject(FlipByte(), "GET", version.path, covering=STRIPE)

    with pytest.raises(Exception, match=r"IncompleteRead|cut|reset"):
        asker.get(version.path)
    wait_until(lambda: asker.metric("peer_notices_total") == 2 and asker.metric("peer_requests_active") == 0)

    asker.verify(version)
    assert asker.metric("fetched_bytes_total") == version.size
    assert second.get(version.path, (STRIPE, STRIPE + MIB)).body == version.read(STRIPE, STRIPE + MIB)


@pytest.mark.parametrize("span", [(0, MIB), (MIB + 5, MIB + 50)], ids=["small", "sparse"])
def test_stand_in_does_not_wait_for_the_owner_again(gcs, make_group, span):
    """Only the asker knows that the owner is gone. The stand-in knows the name, but lacks the bytes."""
    owner, stand_in, asker = group = make_group(3, stall_timeout="1h")
    version = gcs.put_synthetic(group.find_path(owner, stand_in), MIB if span[0] == 0 else 4 * MIB)
    stand_in.head(version.path)
    group.introduce(asker, [asker, stand_in])
    group.wait_until_up(2, [asker])
    asker.head(version.path)

    with frozen(owner):
        asker.verify(version, span)

    assert stand_in.metric("fetched_bytes_total") == span[1] - span[0]


@pytest.mark.slow
def test_owner_that_is_cut_off_from_gcs_is_hedged_too(gcs, make_group):
    group = make_group(0)
    owner, asker = group.add(), group.add(hedge=True, workers=1, **IMPATIENT)
    group.start()
    *earners, late = (gcs.put(group.find_path(owner, prefix=f"data/{n}-x"), b"bytes") for n in range(21))
    for version in earners:
        asker.verify(version)

    with gcs.hold_next_response("GET", late.path):
        asker.verify(late)

    assert asker.metric("peer_fallbacks_slow_total") == 1
    assert asker.metric("peer_members_down") == 0
