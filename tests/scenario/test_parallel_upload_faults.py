"""A parallel upload publishes the whole object or nothing, and cleans up after itself and nobody else."""

import json
import os
import random
import shutil
import socket
import struct
import threading

import pytest

from tests.origin import LoseReply, Reset, Stall, Status
from tests.origin.http.faults import Fault
from tests.support import MIB, wait_until
from tests.support.faulty_disk import HANG, FaultyDisk
from tests.support.files import files_under
from tests.support.parallel import CONFIG, PART, Session, multipart_body, wait_until_nothing_is_staged

PATH = "data/ckpt/model"
DATA = random.Random(2).randbytes(3 * PART + MIB + 7)
TRIES = 9  # of each request to GCS


@pytest.fixture
def cache(make_cache):
    return make_cache(config=CONFIG, memory="256M", drain_timeout="100ms")


@pytest.fixture
def old(gcs, cache):
    version = gcs.put(PATH, b"old")
    cache.verify(version)
    return version


def check_that_only_the_old_version_is_left(gcs, cache, old):
    wait_until_nothing_is_staged(gcs, cache)
    assert gcs.paths("data") == [PATH]
    assert gcs.object(PATH).generation == old.generation
    cache.verify(old)
    deletions = [request for request in gcs.requests("DELETE") if request.operation != "upload-cancel"]
    assert all(request.name.startswith(".gcscache-upload-") for request in deletions)


def check_that_it_was_committed_once(gcs, cache, reply):
    assert reply.status == 200
    assert cache.get(PATH).body == DATA
    version = gcs.object(PATH)
    assert reply.json()["generation"] == str(version.generation)
    wait_until_nothing_is_staged(gcs, cache)
    assert gcs.paths("data") == [PATH]


class DamageBody(Fault):
    """Inverts the first byte of a request's body, as a bad link might."""

    def intercept(self, request, connection):
        body = b"".join(request.stream_body())
        request.attach_body(iter([bytes([body[0] ^ 0xFF]) + body[1:]]))


class DamageBodyQuietly(DamageBody):
    def alter(self, request, response, connection):
        response.headers = [header for header in response.headers if header[0] != "x-goog-hash"]
        return response


@pytest.mark.concurrent
@pytest.mark.parametrize(
    "fault", [Status(503), Reset(), LoseReply(), Stall(), DamageBody()], ids=lambda f: type(f).__name__
)
def test_failed_parts_are_sent_again(gcs, make_cache, fault):
    cache = make_cache(config=CONFIG, stall_timeout="1s" if isinstance(fault, Stall) else "60s")
    rule = gcs.inject(fault, operation="multipart-part", times=2)

    check_that_it_was_committed_once(gcs, cache, cache.put(PATH, DATA, api="json"))

    assert rule.strikes == 2


@pytest.mark.parametrize("fault", [Status(503), LoseReply()], ids=repr)
@pytest.mark.parametrize("operation", ["multipart-complete", "compose"])
def test_failed_last_steps_commit_exactly_once(gcs, cache, old, operation, fault):
    rule = gcs.inject(fault, operation=operation)

    check_that_it_was_committed_once(gcs, cache, cache.put(PATH, DATA, api="json", ifGenerationMatch=old.generation))

    assert rule.strikes == 1


def test_completion_is_awaited_beyond_the_stall_timeout(gcs, make_cache):
    cache = make_cache(config=CONFIG, stall_timeout="500ms")
    gcs.inject(Stall(1.5), operation="multipart-complete")

    check_that_it_was_committed_once(gcs, cache, cache.put(PATH, DATA, api="json"))

    assert len(gcs.requests(operation="multipart-complete")) == 1


class SlowCall(Fault):
    """GCS loses the connection of the first call but works on, and meanwhile refuses what concerns the same upload."""

    def __init__(self, status):
        self.refusal, self.refused, self.finished = Status(status), 0, threading.Event()
        self.first = None

    def intercept(self, request, connection):
        if self.first is None:
            request.attach_body(iter([request.read_body()]))
            self.first = request  # Only now, since a test may kill the sender at once.
            connection.shut_down()
            self.finished.wait(60)
        elif self.first.status is None:
            self.refused += 1
            self.refusal.intercept(request, connection)

    def finish_after_refusals(self, count):
        try:
            wait_until(lambda: self.refused >= count, "the call is repeated")
        finally:
            self.finished.set()
        wait_until(lambda: self.first.status, "the first call has taken effect")


@pytest.mark.concurrent
@pytest.mark.parametrize("status", [404, 409])
@pytest.mark.parametrize("operation", ["multipart-complete", "compose"])
def test_slow_last_step_whose_repeats_are_refused_succeeds(gcs, cache, old, background, operation, status):
    gcs.inject(slow := SlowCall(status), operation=operation, times=None)

    upload = background(cache.put, PATH, DATA, api="json", ifGenerationMatch=old.generation)
    slow.finish_after_refusals(3)

    check_that_it_was_committed_once(gcs, cache, upload.result())


@pytest.mark.parametrize("status", [404, 409])
@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_slow_completion_that_outlasts_its_upload_is_cleaned_up(gcs, cache, old, background, ending, status):
    slow = SlowCall(status)
    gcs.inject(slow, where=lambda request: request.operation in ("multipart-complete", "multipart-abort"), times=None)
    session = Session(cache, PATH)
    background(session.chunk, DATA, 0)
    wait_until(lambda: slow.first)
    deletions = len(gcs.requests("DELETE"))

    if ending == "cancel":
        assert session.cancel().status == 499
    else:
        cache.kill()
        cache.start()
    wait_until(lambda: len(gcs.requests("DELETE")) >= deletions + 3, "the first clean-up has found nothing")
    slow.finish_after_refusals(1)

    check_that_only_the_old_version_is_left(gcs, cache, old)


def test_parts_that_somebody_has_deleted_are_not_waited_for(gcs, cache, old, background):
    with gcs.hold_next_request(operation="multipart-complete") as gate:
        upload = background(cache.put, PATH, DATA)
        gate.wait_until_reached()
        gcs.backend.multipart_uploads.clear()

    assert upload.result().status == 410
    check_that_only_the_old_version_is_left(gcs, cache, old)


@pytest.mark.parametrize("applied", [True, False])
def test_compose_whose_success_describes_no_object_is_not_repeated(gcs, cache, applied):
    gcs.inject(Status(200, b"{}", applied=applied), operation="compose", times=None)

    assert cache.put(PATH, DATA, api="json").status == (200 if applied else 410)

    assert len(gcs.requests(operation="compose")) == 1
    wait_until_nothing_is_staged(gcs, cache)


@pytest.mark.concurrent
@pytest.mark.parametrize("access", ["writing", "reading"])
def test_workers_go_on_while_state_dir_hangs(gcs, make_cache, background, access):
    cache = make_cache(config=CONFIG, workers=1, start=False)
    disk = FaultyDisk(cache)
    cache.start()
    version = gcs.put("data/labels", b"cat")
    session = Session(cache, PATH)
    if access == "reading":
        session.chunk(DATA, 0, MIB)
        cache.restart()

    with disk.suffering(HANG, under=cache.settings["state_dir"]):
        first = background(session.chunk, DATA, 0)
        wait_until(lambda: disk.struck, "state-dir is in use")
        second = background(session.chunk, DATA, 0)
        assert first.result(20).status == 503  # The second has taken its place.
        cache.verify(version)

    assert second.result().status == 200
    assert gcs.object(PATH).read() == DATA


def test_session_outlasts_an_outage_that_its_retries_do_not(gcs, cache, old):
    session = Session(cache, PATH)

    with gcs.inject(Status(503), operation="multipart-part", times=None):
        assert session.chunk(DATA, 0).status == 503
    cache.verify(old)

    check_that_it_was_committed_once(gcs, cache, session.send("*/*"))


@pytest.mark.parametrize("operation", ["multipart-part", "multipart-complete"])
def test_client_that_asks_again_is_not_failed_by_earlier_tries(gcs, cache, background, operation):
    session = Session(cache, PATH).in_parts(DATA)
    data = DATA[:MIB]

    with gcs.hold_next_request(operation=operation) as gate:
        outage = gcs.inject(Status(503), operation=operation, times=TRIES)
        first = background(session.chunk, data, 0)
        gate.wait_until_reached()
        second = background(session.send, "*/*")
        assert first.result().status == 503  # The second has taken its place.

    assert second.result().status == 200
    assert outage.strikes == TRIES
    assert gcs.object(PATH).read() == data


def test_tokens_that_expire_on_the_way_do_not_lose_the_upload(gcs, cache, old):
    first, second = (gcs.access.issue_token("trainer@example.com") for _ in range(2))
    session = Session(cache, PATH, {"Authorization": f"Bearer {first}"}).in_parts(DATA)
    gcs.access.revoke(first)

    assert session.chunk(DATA, 0).status == 401
    cache.verify(old)

    check_that_it_was_committed_once(gcs, cache, session.send("*/*", headers={"Authorization": f"Bearer {second}"}))
    assert gcs.requests(operation="compose")[-1].identity == "trainer@example.com"


@pytest.mark.parametrize("api", ["json", "xml"])
def test_precondition_is_judged_at_the_commit(gcs, cache, old, background, api):
    condition = {"ifGenerationMatch": old.generation}
    if api == "xml":
        condition = {"headers": {"x-goog-if-generation-match": str(old.generation)}}

    with gcs.hold_next_request(operation="multipart-complete") as gate:
        upload = background(cache.put, PATH, DATA, api=api, **condition)
        gate.wait_until_reached()
        rival = gcs.put(PATH, b"rival")

    assert upload.result().status == 412
    assert (b"conditionNotMet" if api == "json" else b"<Code>PreconditionFailed<") in upload.result().body
    check_that_only_the_old_version_is_left(gcs, cache, rival)


@pytest.mark.parametrize(
    ("operation", "fault", "status"),
    [
        ("multipart-part", Status(403), 403),
        ("multipart-part", DamageBodyQuietly(), 410),
        ("multipart-complete", Status(400), 400),
        ("compose", Status(403), 403),
    ],
    ids=["part refused", "part damaged", "completion refused", "compose refused"],
)
def test_refusal_or_damage_leaves_the_old_version(gcs, cache, old, operation, fault, status):
    gcs.inject(fault, operation=operation)
    session = Session(cache, PATH)

    assert session.chunk(DATA, 0).status == status

    assert session.send("*/*").status == status
    check_that_only_the_old_version_is_left(gcs, cache, old)


@pytest.mark.parametrize("claim", ["crc32c=AAAAAA==", "md5=1B2M2Y8AsgTpgAmY7PhCfg=="])
def test_checksum_that_is_wrong_or_cannot_be_checked_leaves_the_old_version(gcs, cache, old, claim):
    reply = Session(cache, PATH).chunk(DATA, 0, headers={"X-Goog-Hash": claim})

    assert reply.status == 400
    assert claim.partition("=")[0].upper() in reply.json()["error"]["message"]
    check_that_only_the_old_version_is_left(gcs, cache, old)


@pytest.mark.parametrize("wrong", ["first", "last"])
def test_checksums_at_the_start_and_at_the_end_must_both_hold(gcs, cache, old, wrong):
    right = cache.stat(gcs.put("data/copy", DATA).path).json()["crc32c"]
    gcs.delete("data/copy")
    first, last = ("AAAAAA==", right) if wrong == "first" else (right, "AAAAAA==")

    reply = Session(cache, PATH, crc32c=first).chunk(DATA, 0, headers={"X-Goog-Hash": f"crc32c={last}"})

    assert reply.status == 400
    assert "CRC32C does not match" in reply.json()["error"]["message"]
    check_that_only_the_old_version_is_left(gcs, cache, old)
    assert Session(cache, PATH, crc32c=right).chunk(DATA, 0, headers={"X-Goog-Hash": f"crc32c={right}"}).status == 200


def die_after_the_last_byte(cache, session, header):
    """The object is two parts long, so their arrival shows that the daemon has all of it."""
    head = (
        f"PUT {session.location.removeprefix(cache.url)} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n"
        f"Content-Range: bytes 0-{2 * PART - 1}/{2 * PART}\r\nTransfer-Encoding: chunked\r\n\r\n{2 * PART:x}\r\n"
    )
    with socket.create_connection(cache.address) as client:
        client.sendall(head.encode() + DATA[: 2 * PART] + b"\r\n")
        cache.wait_for_metric("upload_parts_total", 2)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_checksum_of_a_last_chunk_that_dies_still_holds(gcs, cache, old, restarts):
    session = Session(cache, PATH).in_parts(DATA)
    die_after_the_last_byte(cache, session, "X-Goog-Hash: crc32c=AAAAAA==")
    if restarts:
        cache.restart()

    reply = session.send(f"*/{2 * PART}")

    assert reply.status == 400
    assert "CRC32C does not match" in reply.json()["error"]["message"]
    check_that_only_the_old_version_is_left(gcs, cache, old)


def test_metadata_of_a_last_chunk_that_dies_is_kept(cache):
    session = Session(cache, PATH).in_parts(DATA)
    die_after_the_last_byte(cache, session, "X-Goog-Meta-Step: 5")

    assert session.send(f"*/{2 * PART}").json()["metadata"] == {"step": "5"}


def test_multipart_body_without_its_end_leaves_the_old_version(gcs, cache, old):
    body, headers = multipart_body({"name": "ckpt/model"}, DATA)

    assert cache.request("POST", "/upload/storage/v1/b/data/o?uploadType=multipart", body[:-20], headers).status == 400

    check_that_only_the_old_version_is_left(gcs, cache, old)


def test_cancelled_session_leaves_the_old_version(gcs, cache, old):
    session = Session(cache, PATH)
    session.chunk(DATA, 0, 12 * MIB)

    assert session.cancel().status == 499

    assert session.chunk(DATA, 12 * MIB).status == 499
    check_that_only_the_old_version_is_left(gcs, cache, old)


def send_most_of(cache, target, framing):
    """Returns the connection, once two parts are in GCS."""
    client = socket.create_connection(cache.address)
    client.sendall(f"PUT {target} HTTP/1.1\r\nHost: localhost\r\n{framing}".encode() + DATA[: 12 * MIB])
    cache.wait_for_metric("upload_parts_total", 2)
    return client


WITH_LENGTH = f"Content-Length: {len(DATA)}\r\n\r\n"


@pytest.mark.concurrent
@pytest.mark.parametrize(
    "framing", [WITH_LENGTH, f"Transfer-Encoding: chunked\r\n\r\n{len(DATA):x}\r\n"], ids=["length", "chunked"]
)
def test_client_that_leaves_a_single_request_leaves_the_old_version(gcs, cache, old, framing):
    send_most_of(cache, f"/{PATH}", framing).close()

    check_that_only_the_old_version_is_left(gcs, cache, old)


@pytest.mark.concurrent
@pytest.mark.parametrize("hangs_up", [True, False], ids=["broken", "silent"])
def test_session_resumes_after_half_a_chunk(gcs, cache, old, hangs_up):
    session = Session(cache, PATH)

    with send_most_of(cache, session.location.removeprefix(cache.url), WITH_LENGTH) as client:
        if hangs_up:
            client.close()
        cache.verify(old)
        received = session.received()

        assert 2 * PART <= received <= 12 * MIB
        check_that_it_was_committed_once(gcs, cache, session.chunk(DATA, received))


@pytest.mark.concurrent
@pytest.mark.parametrize("memory", ["256M", "32M"])
def test_session_survives_orderly_restarts_with_parts_unsent(gcs, cache, old, memory):
    session = Session(
        cache, PATH, {"Authorization": f"Bearer {gcs.access.issue_token('a@example.com')}"}, metadata={"a": "b"}
    )
    with gcs.hold_next_response(operation="multipart-part", times=None) as gate:
        assert session.chunk(DATA, 0, 12 * MIB).status == 308
        gate.wait_until_reached(2)
        cache.stop()
    assert not [
        file for file in cache.settings["state_dir"].rglob("*") if file.is_file() and b"ya29" in file.read_bytes()
    ]
    shutil.rmtree(cache.cache_dirs[0])
    cache.start(memory=memory)
    cache.restart()

    cache.verify(old)
    assert session.received() == 12 * MIB
    check_that_it_was_committed_once(gcs, cache, session.chunk(DATA, 12 * MIB))
    assert gcs.object(PATH).properties["metadata"] == {"a": "b"}


@pytest.mark.parametrize("operation", ["multipart-part", "multipart-complete", "compose"])
def test_session_that_is_stopped_in_its_last_request_is_finished_by_the_next(gcs, cache, old, background, operation):
    session = Session(cache, PATH, query={"ifGenerationMatch": old.generation})
    assert session.chunk(DATA, 0, 12 * MIB).status == 308
    cache.wait_for_metric("upload_parts_total", 2)

    with gcs.hold_next_response(operation=operation, times=None) as gate:
        background(session.chunk, DATA, 12 * MIB)
        gate.wait_until_reached(2 if operation == "multipart-part" else 1)
        cache.stop()
    cache.start()

    check_that_it_was_committed_once(gcs, cache, session.send(f"*/{len(DATA)}"))


@pytest.mark.parametrize("moment", ["multipart-part", "multipart-complete"])
def test_kill_leaves_the_old_version_and_the_next_start_cleans_up(gcs, cache, old, direct, background, moment):
    direct.request("POST", "/data/ckpt/theirs?uploads", b"")
    (theirs,) = gcs.backend.multipart_uploads
    session = Session(cache, PATH)

    with gcs.hold_next_response(operation=moment) as gate:
        background(session.chunk, DATA, 0)
        gate.wait_until_reached()
        cache.kill()
    shutil.rmtree(cache.cache_dirs[0])
    cache.start()

    reply = session.send("*/*")
    assert reply.status == 410
    assert "Start the upload again" in reply.json()["error"]["message"]
    wait_until(lambda: not list(cache.settings["state_dir"].glob("uploads/*")), "the upload is cleaned up")
    assert gcs.backend.multipart_uploads.pop(theirs)
    check_that_only_the_old_version_is_left(gcs, cache, old)


def test_session_that_the_daemon_has_forgotten_fails_in_gcs(gcs, cache, old):
    session = Session(cache, PATH)
    session.chunk(DATA, 0, 7 * MIB)
    cache.kill()
    shutil.rmtree(cache.settings["state_dir"])
    cache.start()

    assert session.send(f"*/{7 * MIB}").status == 499

    cache.verify(old)


def test_session_that_a_restart_finds_without_bytes_goes_on_in_one_stream(gcs, cache):
    session = Session(cache, PATH)
    cache.kill()
    cache.start()

    check_that_it_was_committed_once(gcs, cache, session.chunk(DATA, 0))


@pytest.mark.parametrize("fault", [LoseReply(), Status(503), Status(405)], ids=repr)
def test_failure_to_cancel_the_session_in_gcs_does_not_lose_the_upload(gcs, cache, fault):
    gcs.inject(fault, operation="upload-cancel")

    check_that_it_was_committed_once(gcs, cache, Session(cache, PATH).chunk(DATA, 0))

    assert cache.metric("uploads_parallel_total") == (fault != Status(405))


@pytest.mark.parametrize("data", [b"", b"abc"])
def test_session_saved_in_format_1_goes_on(gcs, cache, direct, data):
    """The records are as version 0.1 wrote them. Its clients hold an id that GCS does not know."""
    gcs.backend.omits_zero_size = True
    upload_id = "gcscache-" + "0123456789abcdef" * 2
    direct.request("POST", "/data/.gcscache-upload-0123456789abcdef?uploads", b"")
    (multipart_id,) = gcs.backend.multipart_uploads
    crc, count = gcs.put("other/copy", data).content.crc32c, len(data[:1])
    staged = {"format": 1, "upstream": gcs.url, "key": PATH, "project": None, "multipart_id": multipart_id}
    plan = {"resource": {"name": "ckpt/model"}, "conditions": "", "fields": None, "pretty_print": True, "length": -1}
    parked = {"plan": plan, "etags": [None] * count, "part_size": PART, "size": len(data), "crc32c": crc}
    parked |= {"parts": count, "is_sealed": False, "is_complete": False, "is_in_doubt": False}
    parked |= {"old_generation": -1, "staged_generation": 0}
    cache.stop()
    record = cache.settings["state_dir"] / "uploads" / upload_id
    record.mkdir(parents=True)
    (record / "staged").write_text(json.dumps(staged) + "\n")
    part = struct.pack("=IIQ", 1, crc, len(data)) + data
    (record / "parked").write_bytes(json.dumps(parked).encode() + b"\n" + part * count)
    cache.start()

    location = f"/upload/storage/v1/b/data/o?uploadType=resumable&upload_id={upload_id}"
    assert cache.request("PUT", location, b"", {"Content-Range": f"bytes */{len(data)}"}).status == 200

    assert cache.get(PATH).body == data
    assert len(gcs.requests(operation="compose")) == 1
    wait_until_nothing_is_staged(gcs, cache)


def flip_last_byte(file):
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def misstate_crc(file):
    line, _, parts = file.read_bytes().partition(b"\n")
    file.write_bytes(json.dumps(json.loads(line) | {"crc32c": 1}).encode() + b"\n" + parts)


MISHAPS = {
    "flipped": flip_last_byte,
    "truncated": lambda file: os.truncate(file, MIB),
    "emptied": lambda file: os.truncate(file, 0),
    "misstated": misstate_crc,
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_damaged_saved_session_has_to_start_again(gcs, cache, old, mishap):
    session = Session(cache, PATH)
    session.chunk(DATA, 0, 7 * MIB)
    cache.stop()
    (file,) = cache.settings["state_dir"].glob("uploads/*/parked")
    MISHAPS[mishap](file)
    cache.start()

    assert session.chunk(DATA, 7 * MIB).status == 410

    check_that_only_the_old_version_is_left(gcs, cache, old)


def test_session_is_cleaned_up_after_a_week(gcs, cache, old):
    Session(cache, PATH).chunk(DATA, 0, 7 * MIB)
    cache.stop()
    (file,) = cache.settings["state_dir"].glob("uploads/*/parked")
    os.utime(file, (0, file.stat().st_mtime - 8 * 24 * 3600))

    cache.start()

    check_that_only_the_old_version_is_left(gcs, cache, old)


def test_second_daemon_with_the_same_state_dir_leaves_an_upload_alone(gcs, cache, make_cache):
    session = Session(cache, PATH)
    session.chunk(DATA, 0, 7 * MIB)

    make_cache(config=CONFIG, state_dir=cache.settings["state_dir"]).stop()

    assert gcs.requests(operation="multipart-abort") == []
    check_that_it_was_committed_once(gcs, cache, session.chunk(DATA, 7 * MIB))


@pytest.mark.slow
def test_idle_session_gives_up_its_memory_and_can_go_on_even_after_a_kill(gcs, cache):
    sessions = [Session(cache, path) for path in (PATH, "data/ckpt/other")]
    for session in sessions:
        session.chunk(DATA, 0, 7 * MIB)
    wait_until(
        lambda: [file.name for file in files_under(cache.settings["state_dir"])].count("parked") == 2, timeout=90
    )

    assert sessions[1].chunk(DATA, 7 * MIB).status == 200
    assert cache.delete("data/ckpt/other").status == 204
    cache.kill()
    cache.start()

    check_that_it_was_committed_once(gcs, cache, sessions[0].chunk(DATA, 7 * MIB))
