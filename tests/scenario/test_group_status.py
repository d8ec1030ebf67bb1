"""What `status`, `top` and `doctor` show of a group."""

import json

from tests.support import MIB, wait_until
from tests.support.group import frozen, peer_address


def words_after(title, output):
    [line] = [line for line in output.splitlines() if line.startswith(f"{title} ")]
    return " ".join(line.removeprefix(title).split())


def findings(node):
    """With no clients on the PATH, only what the harness puts in front of a sanitized build."""
    tools = node.directory / "tools"
    if not tools.exists():
        tools.mkdir()
        (tools / "setarch").symlink_to("/usr/bin/setarch")
    return " ".join(node.command("doctor", environment={"PATH": str(tools)}).stdout.split())


def test_status_and_top_show_the_members_and_the_bytes_from_them(gcs, make_group):
    asker, owner, lost = group = make_group(3)
    version = gcs.put_synthetic(group.find_path(owner), MIB)
    for _ in range(2):
        asker.verify(version)
    lost.kill()
    asker.verify(gcs.put(group.find_path(lost, asker), b""))

    output = asker.command("status").stdout

    assert words_after("Group", output).startswith("2 up, 1 DOWN; this is node-0, with ")
    assert f"DOWN node-2 at {peer_address(lost)}: " in output
    assert words_after("Peers", output).startswith("received 1.00 MiB, sent 0 B; ")
    assert words_after("Served", output) == "2.00 MiB: RAM 1.00 MiB, disk 0 B, peers 1.00 MiB, GCS 0 B"
    assert words_after("Peers", owner.command("status").stdout) == "received 0 B, sent 1.00 MiB"
    screen = asker.command("top", "--count=1", "--interval=10ms").stdout
    assert words_after("Group", screen).startswith("2 up, 1 DOWN")
    assert words_after("Peers", screen) == "received 0 B/s, sent 0 B/s"
    members = json.loads(asker.command("status", "--json").stdout)["peers"]["members"]
    assert {each["name"]: each["state"] for each in members} == {"node-0": "self", "node-1": "up", "node-2": "down"}
    assert asker.status()["saved"]["bytes"] + owner.status()["saved"]["bytes"] == MIB


def test_nothing_shows_without_peers(cache):
    assert "peers" not in cache.status()
    assert "eers" not in cache.command("status").stdout
    assert "member" not in findings(cache)
    assert cache.request("GET", "/_gcscache/group").status == 404


def test_doctor_calls_every_member(make_group):
    group = make_group(3, stall_timeout="2s")
    healthy = findings(group[0])
    assert "ok 3 members of the group answer" in healthy
    assert "warning member" not in healthy

    with frozen(group[2]):
        assert "warning member node-2 is not used: " in findings(group[0])


def test_doctor_names_members_that_differ(make_group):
    group = make_group(0)
    node, small, partial = group.add(), group.add(cache_size="16M"), group.add()
    group.start()

    group.introduce(partial, [node])
    wait_until(lambda: partial.metric("peer_members") == 1)

    text = findings(node)
    assert "warning members that see another group than this node does: node-2 ->" in text
    assert "warning members with less than half the usual cache: node-1 ->" in text
    assert "warning this node does not find itself among its peers" in findings(partial)
    assert "itself" not in findings(small)
