"""No node gains what its identity cannot read, and the peer port serves only peers."""

import json
import signal
import struct

import pytest

from tests.origin import VM_IDENTITY
from tests.support import MIB, wait_until
from tests.support.group import SECRET, peer_address
from tests.support.peer_wire import (
    ANSWER,
    MESSAGE,
    READ,
    REFUSAL,
    Cable,
    Link,
    connect,
    question,
    serving,
    text,
    visiting,
)

OTHER_SECRET = "the-secret-of-another-group-in-tests"


def test_node_without_the_secret_shares_nothing(gcs, make_group):
    group = make_group(0)
    owner, stranger = group.add(), group.add(secrets=[OTHER_SECRET])
    group.start(wait=False)
    version = gcs.put(group.find_path(owner), b"bytes")
    owner.verify(version)
    owner.wait_for_log("it signs with a secret that is not in peer-secret-file")

    stranger.verify(version)

    assert stranger.metric("peer_members_up") == 1
    assert owner.metric("peer_served_requests_total") == 0
    assert "secret-of" not in owner.log + stranger.log


def test_secret_is_rotated_without_a_restart(gcs, make_group):
    owner, asker = group = make_group(2)

    for step, secrets in enumerate([[SECRET, OTHER_SECRET], [OTHER_SECRET, SECRET], [OTHER_SECRET]]):
        for number, node in enumerate(group):
            node.settings["peer_secret_file"].write_text("\n".join(secrets))
            node.send_signal(signal.SIGHUP)
            wait_until(lambda: signs_with(node, secrets[-1], secrets[0]), "the secrets are read")  # noqa: B023
            asker.verify(gcs.put(group.find_path(owner, prefix=f"data/{step}-{number}-"), b"bytes"))

    assert asker.metric("read_peer_hits_total") == 6
    wait_until(lambda: not signs_with(owner, SECRET, OTHER_SECRET), "the old secret is refused")


def signs_with(node, accepted, signing):
    """Whether the node takes a greeting under one secret, and answers it under the other."""
    with connect(peer_address(node)) as connection:
        link = Link(connection, secret=accepted)
        link.put_greeting("visitor", "", "")
        link.secret = signing
        try:
            return link.take_greeting() is not None
        except AssertionError:
            return False


@pytest.mark.parametrize("difference", ["identity", "upstream", "name"])
def test_members_that_differ_refuse_each_other(gcs, make_origin, make_group, tmp_path, difference):
    key_file = tmp_path / "key.json"
    key_file.write_text(json.dumps(gcs.tokens.service_account_key()))
    changes = {
        "identity": {"credentials": key_file},
        "upstream": {"origin": make_origin()},
        "name": {"node_name": "node-0"},
    }
    group = make_group(0)
    owner, other = group.add(), group.add(**changes[difference])
    group.start(wait=False)
    for node in group:
        node.wait_for_metric("peer_members_refused")

    for name in "abcdef":
        version = gcs.put(f"data/{name}", b"bytes")
        owner.verify(version)
        other.get(version.path)

    assert group.total("peer_requests_total") == 0
    assert [node.log.count("not sharing with") for node in group] == [1, 1]
    assert difference in other.log.partition("not sharing with")[2]


def test_visitor_of_another_identity_gets_only_a_greeting(gcs, make_group):
    (node,) = make_group(1)
    node.verify(gcs.put("data/labels", b"bytes"))

    with connect(peer_address(node)) as connection:
        link = Link(connection)
        link.put_greeting("visitor", gcs.url, "someone@example.com")
        assert link.take_greeting()[0] == "node-0"
        link.put(READ, question("data/labels"))
        assert link.take() is None


def test_node_whose_own_token_may_not_read_gets_nothing_from_its_peer(gcs, make_group):
    """As with a VM of the same account that has narrower scopes."""
    owner, asker = group = make_group(2)
    version = gcs.put(group.find_path(owner), b"private")
    owner.verify(version)
    gcs.access.permit(VM_IDENTITY, "data/")

    assert asker.get(version.path).status == 403

    assert asker.metric("peer_requests_total") == 0


def test_right_to_read_is_proved_again_after_the_ttl(gcs, make_group):
    group = make_group(0)
    owner, asker = group.add(), group.add(metadata_ttl="1s")
    group.start()
    version = gcs.put(group.find_path(owner), b"bytes")

    wait_until(lambda: asker.verify(version) and asker.metric("fetched_gets_total") >= 2, "it asks GCS again")

    assert asker.metric("fetched_bytes_total") == 0


def test_owner_applies_its_own_rules(gcs, make_group):
    gcs.create_bucket("other")
    group = make_group(0)
    owner, asker = (
        group.add(allow_bucket="data", config="[rule live]\nprefix = gs://data/live/\ncache = no\n"),
        group.add(),
    )
    group.start()

    for prefix in ("other/", "data/live/"):
        asker.verify(gcs.put(group.find_path(owner, prefix=prefix), b"bytes"))

    assert asker.metric("peer_fallbacks_declined_total") == 2
    assert owner.metric("upstream_requests_total") == 0


def test_no_token_secret_or_request_of_a_clients_own_crosses_the_port(gcs, make_group):
    group = make_group(0)
    owner, asker = group.add(), group.add()
    cable = Cable(peer_address(owner))
    shared, private = (gcs.put(group.find_path(owner, prefix=f"data/{n}-"), n.encode() * 9) for n in ("ours", "mine"))
    with serving(cable.handle) as address:
        group.introduce(asker, [asker, address])
        owner.start()
        asker.start()
        group.wait_until_up(nodes=[asker])
        token = {"Authorization": f"Bearer {gcs.access.issue_token('client@example.com')}"}

        assert asker.get(shared.path, headers=token).body == b"ours" * 9
        assert asker.get(private.path, **{"X-Goog-Signature": "00"}).body == b"mine" * 9
        assert asker.get(private.path, api="json", userProject="payer").body == b"mine" * 9

    assert b"oursours" in cable.carried
    for secret in ("mine", "payer", SECRET, *gcs.access.issued):
        assert secret.encode() not in cable.carried


def test_port_has_no_client_routes_and_survives_bad_input(gcs, make_group):
    (node,) = make_group(1)
    node.verify(gcs.put("data/labels", b"bytes"))
    requests = [b"GET /data/labels HTTP/1.1\r\n\r\n", b"gp\1\0" + struct.pack("<I", MIB), b"gp\1\0" + bytes(36)]

    for request in requests:
        with connect(peer_address(node)) as connection:
            connection.sendall(request)
            assert Link(connection).receive(1) == b""
    assert node.metric("peer_connections_refused_total") == len(requests)

    with visiting(node) as link:
        bad_questions = [b"", question("no-name"), question("data/labels", 16 * MIB - 1, 2), question("data/a\nb")]
        for kind, head in [*((READ, head) for head in bad_questions), (99, b""), (MESSAGE, text("news") + text(""))]:
            link.put(kind, head)
            assert link.take()[0] == REFUSAL

        frame = link.put(READ, question("data/labels") + b"a field of a later release")
        assert link.take()[0] == ANSWER
        link.take()
        assert link.receive(5) == b"bytes"
        link.socket.sendall(frame)
        assert link.take() is None  # a signature is good only once
