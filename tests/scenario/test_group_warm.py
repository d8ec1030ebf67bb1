"""`warm`, pins and `evict` in a group: every member takes its own stripes, and one command reports for all."""

import json
import signal

import pytest

from tests.origin import VM_IDENTITY
from tests.support import KIB, MIB, put_unnumbered, wait_until
from tests.support.group import frozen, node_name, peer_address
from tests.support.placement import STRIPE
from tests.support.seeing import ME
from tests.support.warming import data_paths, describe_warm, start_warm, wait_for_warms, warm


def owned_bytes(group, node, versions):
    return sum(
        min(version.size - start, STRIPE)
        for version in versions
        for start in range(0, version.size, STRIPE)
        if group.owner(version.path, start // STRIPE) is node
    )


def as_list(paths):
    return "".join(f"gs://{path}\n" for path in paths)


def in_group(node, url):
    return json.loads(node.command("status", "--json", url).stdout)["in_group"]


@pytest.mark.concurrent
@pytest.mark.parametrize("is_listed", [True, False])
def test_each_member_fetches_its_own_stripes_onto_its_disk(gcs, make_group, is_listed):
    group = make_group(3)
    large = gcs.put_synthetic(group.find_path(group[1], then=[group[2], group[1]]), 2 * STRIPE + MIB)
    versions = [large, gcs.put("data/empty", b""), *put_unnumbered(gcs, 32, 32 * KIB, "data/small/")]

    arguments = ["gs://data/"] if is_listed else ["--from-file", "-"]
    result = warm(group[0], *arguments, stdin=as_list(version.path for version in versions))

    assert result.stdout.startswith("34 objects cached, 34.0 MiB on 3 members: fetched 34.0 MiB in ")
    for node in group:
        assert node.metric("fetched_bytes_total") == owned_bytes(group, node, versions)
    assert group.total("peer_sent_bytes_total") == 0
    assert warm(group[2], "gs://data/").stdout == "34 objects cached, 34.0 MiB on 3 members: nothing fetched\n"

    for node in group:
        node.stop()
    group.start()
    gcs.log.clear()
    for version in versions:
        group[0].verify(version)
    assert gcs.data_bytes_sent() == 0


def test_every_node_of_a_job_may_give_the_same_order_and_any_can_cancel_it(gcs, make_group):
    group = make_group(2)
    for node in group:
        gcs.put(group.find_path(node), b"x")

    with gcs.hold_next_response(operation="read", times=None):
        [job] = {start_warm(node, "gs://data/") for node in group}
        assert len(gcs.requests(operation="list")) == 2
        assert describe_warm(group[1], job)["members"] == {"answered": 2, "missing": {}}
        warm(group[1], "--cancel", job)

    for node in group:
        assert [(each["id"], each["state"]) for each in wait_for_warms(node)] == [(job, "cancelled")]


def test_each_failure_is_named_once(gcs, make_group):
    group = make_group(3)
    missing = [group.find_path(node, prefix="data/gone-") for node in group]
    present = gcs.put("data/here", b"x")

    result = warm(group[0], "gs://data/nothing/", "--from-file", "-", stdin=as_list([*missing, present.path]), status=1)

    assert sorted(line.split("gs://")[1].split(": ")[0] for line in result.stderr.splitlines()) == sorted(
        [*missing, "data/nothing/"]
    )
    assert result.stdout.startswith("1 object cached, 1 B on 3 members")


def test_member_that_does_not_answer_is_named_and_the_others_do_their_part(gcs, make_group):
    group = make_group(3, stall_timeout="2s")
    versions = [gcs.put(group.find_path(node), b"x") for node in group]

    with frozen(group[2]):
        warmed = warm(group[0], "gs://data/", status=1)
        assert sorted(data_paths(gcs)) == sorted(version.path for version in versions[:2])
        evicted = group[0].command("evict", "gs://data/")

    assert warmed.stdout.startswith("2 objects cached, 2 B on 2 members")
    assert (evicted.returncode, evicted.stdout) == (1, "gs://data/: evicted 2 objects, 2 B on 2 members\n")
    for result in (warmed, evicted):
        [line] = result.stderr.splitlines()
        assert "member node-2 has not done its part" in line


def test_member_that_was_never_up_leaves_its_part_to_the_others(gcs, make_group):
    group = make_group(0)
    first, second, _ = group.add(), group.add(), group.add()
    put_unnumbered(gcs, 20, KIB)
    for node in (second, first):
        group.introduce(node, group)
        node.start()
    group.wait_until_up()

    result = warm(first, "gs://data/")

    assert result.stdout.startswith("20 objects cached, 20.0 KiB on 2 members")
    assert "is left out, and the others take its part" in result.stderr


def test_order_at_the_start_waits_until_the_members_are_known(gcs, make_group, background):
    late, other = group = make_group(2)
    versions = put_unnumbered(gcs, 20, KIB)
    late.stop()

    with frozen(other):
        late.start()
        warming = background(warm, late, "gs://data/")
        wait_until(lambda: late.metric("requests_active") > 1, "the order has arrived")

    assert "on 2 members" in warming.result().stdout
    assert late.metric("fetched_bytes_total") == owned_bytes(group, late, versions)


def test_member_refuses_by_its_own_settings(gcs, make_group):
    group = make_group(0)
    group.add(), group.add(allow_bucket="other")
    group.start()
    own = gcs.put(group.find_path(group[0]), b"x")
    gcs.put(group.find_path(group[1]), b"x")

    [line] = warm(group[0], "gs://data/", status=1).stderr.splitlines()

    assert "node-1" in line and "allow-bucket" in line
    assert data_paths(gcs) == [own.path]


def test_long_list_reaches_all_members_unless_it_is_followed(gcs, make_group):
    group = make_group(2)
    gcs.access.permit(VM_IDENTITY, "", "read")
    versions = put_unnumbered(gcs, 400, 10, "data/" + "n" * 900)
    names = as_list(version.path for version in versions)

    assert warm(group[0], "--from-file", "-", stdin=names).stdout.startswith(
        "400 objects cached, 3.91 KiB on 2 members"
    )
    assert gcs.data_bytes_sent() == 4000

    route = "/_gcscache/list"
    line = f"object {versions[0].path}\n".encode()
    shared, local = (group[0].request("POST", route + query, line).json()["id"] for query in ("", "?local=yes"))
    assert [group[1].request("POST", f"{route}/{draft}", line).status for draft in (shared, local)] == [200, 404]


def test_warm_that_follows_a_job_has_the_owners_fetch(gcs, make_group):
    reader, other = group = make_group(2)
    versions = put_unnumbered(gcs, 20, 64 * KIB)

    warm(reader, "--follow", "--from-file", "-", stdin=as_list(version.path for version in versions))

    assert other.request("GET", "/_gcscache/warm").json()["jobs"] == []
    assert other.metric("fetched_bytes_total") == owned_bytes(group, other, versions)
    for version in versions:
        reader.verify(version)
    assert gcs.data_bytes_sent() == 20 * 64 * KIB


@pytest.mark.concurrent
def test_pins_hold_only_at_the_owners_and_evict_clears_every_member(gcs, make_group):
    group = make_group(2)
    versions = put_unnumbered(gcs, 16, 64 * KIB, "data/eval/")
    for version in versions:
        group[0].verify(version)
    group[0].wait_for_disk()
    copies = group[0].metric("disk_copies_bytes")

    warm(group[1], "--pin", "gs://data/eval/")

    assert group[0].metric("disk_copies_bytes") == copies > 0
    assert in_group(group[0], "gs://data/eval/") == {"bytes": MIB, "pinned_bytes": MIB, "members": 2, "answered": 2}
    assert "In group    1.00 MiB (100%), 1.00 MiB pinned; 2 of 2" in group[1].command("status", "gs://data").stdout

    evicted = group[1].command("evict", "gs://data/eval/").stdout
    assert evicted.endswith(f" on 2 members, and released 1 pin, made by {ME}\n")
    assert in_group(group[0], "gs://data/")["bytes"] == group.total("disk_pinned_bytes") == 0
    gcs.log.clear()
    for version in versions:
        group[0].verify(version)
    assert gcs.data_bytes_sent() == MIB


def test_pinned_share_of_a_member_that_is_taken_off_the_list_is_refilled(gcs, make_group):
    *staying, leaving = group = make_group(3)
    versions = put_unnumbered(gcs, 30, KIB)
    warm(staying[0], "--pin", "gs://data/")
    lost = [version.path for version in versions if group.owner(version.path) is leaving]
    assert lost, f"{node_name(leaving)} owns nothing"
    leaving.stop()
    gcs.log.clear()

    for node in staying:
        group.introduce(node, staying)

    wait_until(lambda: in_group(staying[0], "gs://data/")["pinned_bytes"] == 30 * KIB, "all is pinned again")
    assert sorted(data_paths(gcs)) == lost


def test_copies_that_a_member_comes_to_own_are_pinned_too(gcs, make_group):
    staying, leaving = group = make_group(2)
    versions = [
        gcs.put_synthetic(group.find_path(leaving, prefix=f"data/{size}-"), size) for size in (KIB, 3 * MIB + 1)
    ]
    warm(staying, "--pin", "gs://data/")
    for version in versions:
        staying.verify(version)
    staying.wait_for_disk()
    assert staying.metric("disk_copies_bytes") > 0
    leaving.stop()
    gcs.log.clear()

    group.introduce(staying, [staying])

    size = sum(version.size for version in versions)
    wait_until(lambda: in_group(staying, "gs://data/")["pinned_bytes"] == size, "all is pinned again")
    assert gcs.data_bytes_sent() == 0
    staying.restart()
    for version in versions:
        staying.verify(version)
    assert gcs.data_bytes_sent() == 0


def test_member_that_leaves_dns_keeps_its_stripes_until_it_is_back(gcs, make_group):
    """As in a rollout, where a new pod has another address."""

    def in_dns(*nodes):
        return "peers = " + ", ".join(f"dns:{peer_address(node)}" for node in nodes)

    def publish(*nodes):
        staying.settings["config"].write_text(in_dns(*nodes))
        staying.send_signal(signal.SIGHUP)
        wait_until(lambda: staying.metric("peer_members") == staying.metric("peer_members_up") == len(nodes))
        assert staying.metric("peer_list_hash") == owners

    group = make_group(0)
    staying, old, new = group.add(peers=None, config=""), group.add(), group.add(node_name="node-1")
    staying.settings["config"].write_text(in_dns(staying, old))
    for node in (old, new):
        group.introduce(node, [staying, node])
        node.start()
    staying.start()
    group.wait_until_up(2, [staying])
    owners = staying.metric("peer_list_hash")
    gcs.put(group.find_path(staying), b"x")

    publish(staying)
    assert "member node-1 has not done its part" in warm(staying, "gs://data/", status=1).stderr
    publish(staying, old)
    publish(staying)
    publish(staying, new)

    assert {member["address"] for member in staying.status()["peers"]["members"]} == {
        peer_address(node) for node in (staying, new)
    }
