"""When the reply to its compose is lost, a parallel upload tells the client only what is true."""

import random

import pytest

from tests.origin import LoseReply, Status
from tests.support import wait_until
from tests.support.parallel import CONFIG, Session, wait_until_nothing_is_staged

PATH = "data/ckpt/model"
DATA = random.Random(3).randbytes(1000)
STEP = {"step": "2"}


@pytest.fixture
def cache(make_cache):
    return make_cache(config=CONFIG, memory="256M", drain_timeout="100ms")


@pytest.fixture
def twin(gcs, cache):
    """An old version that nothing but its generation tells from the upload."""
    assert Session(cache, PATH, metadata=STEP).in_parts(DATA).chunk(DATA, 0).status == 200
    wait_until_nothing_is_staged(gcs, cache)
    return gcs.object(PATH)


@pytest.fixture
def session(cache, twin):
    return Session(cache, PATH, metadata=STEP).in_parts(DATA)


def stop_in_doubt(gcs, cache, session, background):
    """Stops the daemon at a compose that has taken effect, and starts it again."""
    with gcs.hold_next_response(operation="compose") as gate:
        background(session.chunk, DATA, 0)
        gate.wait_until_reached()
        cache.stop()
    cache.start()


def check_that_it_is_committed(gcs, cache, reply, twin):
    assert reply.status == 200
    assert int(reply.json()["generation"]) == gcs.object(PATH).generation != twin.generation
    wait_until_nothing_is_staged(gcs, cache)


def test_commit_is_told_from_an_old_version_with_the_same_bytes(gcs, cache, twin, session):
    gcs.inject(LoseReply(), operation="compose")

    check_that_it_is_committed(gcs, cache, session.chunk(DATA, 0), twin)


RIVALS = {
    "none": lambda gcs, cache: None,
    "plain upload": lambda gcs, cache: gcs.put(PATH, DATA, metadata=STEP),
    "other metadata": lambda gcs, cache: Session(cache, PATH, metadata={"step": "3"}).in_parts(DATA).chunk(DATA, 0),
    "no metadata": lambda gcs, cache: Session(cache, PATH).in_parts(DATA).chunk(DATA, 0),
}


@pytest.mark.parametrize("rival", RIVALS)
def test_same_bytes_from_another_upload_are_not_taken_for_the_commit(gcs, cache, session, background, rival):
    with gcs.hold_next_request(operation="compose") as gate:
        background(session.chunk, DATA, 0)
        gate.wait_until_reached()
        cache.stop()
        (staged,) = gcs.paths("data/.gcscache")
        gcs.delete(staged)
    cache.start()
    RIVALS[rival](gcs, cache)

    reply = session.send("*/*")

    assert reply.status == 410
    assert "Start the upload again" in reply.json()["error"]["message"]
    wait_until_nothing_is_staged(gcs, cache)


def test_old_version_that_could_not_be_looked_up_is_not_taken_for_the_commit(gcs, cache, session, background):
    with gcs.inject(Status(403), "GET", PATH, times=None), gcs.hold_next_request(operation="compose") as gate:
        background(session.chunk, DATA, 0)
        gate.wait_until_reached()
        cache.stop()
        gcs.delete(*gcs.paths("data/.gcscache"))
    cache.start()

    assert session.send("*/*").status == 410


def test_identity_that_may_not_read_the_name_can_upload(gcs, cache, twin, session):
    gcs.inject(Status(403), "GET", PATH, times=None)

    check_that_it_is_committed(gcs, cache, session.chunk(DATA, 0), twin)


@pytest.mark.parametrize("versioning", [False, True], ids=["plain", "versioned"])
def test_cancel_after_a_commit_reports_the_object(gcs, cache, twin, session, background, versioning):
    gcs.store.buckets["data"].properties["versioning"] = {"enabled": versioning}
    stop_in_doubt(gcs, cache, session, background)

    check_that_it_is_committed(gcs, cache, session.cancel(), twin)


def test_cancel_that_overtakes_the_lost_reply_reports_the_object(gcs, cache, twin, session, background):
    gcs.inject(LoseReply(), operation="compose")

    with gcs.hold_next_response("HEAD") as first_check:
        last_chunk = background(session.chunk, DATA, 0)
        first_check.wait_until_reached()
        gcs.inject(Status(503), "HEAD", times=None)
    assert last_chunk.result().status == 503

    check_that_it_is_committed(gcs, cache, session.cancel(), twin)


def test_cancel_that_cannot_learn_the_outcome_says_so_and_may_be_repeated(gcs, cache, twin, session, background):
    stop_in_doubt(gcs, cache, session, background)

    with gcs.inject(Status(503), "DELETE", times=None):
        assert session.cancel().status == 503

    check_that_it_is_committed(gcs, cache, session.cancel(), twin)


def test_cancel_after_a_commit_that_has_been_replaced_does_not_deny_it(gcs, cache, session, background):
    stop_in_doubt(gcs, cache, session, background)
    gcs.put(PATH, b"rival")

    assert session.cancel().status == 410


def test_late_compose_does_not_commit_a_second_time_under_versioning(gcs, cache, twin, session, background):
    gcs.store.buckets["data"].properties["versioning"] = {"enabled": True}

    # The clean-up is held, so that the staged object stays as a noncurrent version.
    with gcs.hold_next_request("DELETE"):
        with gcs.hold_next_request(operation="compose") as gate:
            background(session.chunk, DATA, 0)
            late = gate.wait_until_reached()
            cache.stop()
            cache.start()
            reply = session.send("*/*")
        wait_until(lambda: late.status, "the late compose is answered")

    check_that_it_is_committed(gcs, cache, reply, twin)


def test_cancel_is_confirmed_only_once_a_late_compose_cannot_commit(gcs, cache, twin, session, background):
    with gcs.hold_next_request(operation="compose") as gate:
        background(session.chunk, DATA, 0)
        gate.wait_until_reached()
        cache.stop()
        cache.start()

        assert session.cancel().status == 499
        assert gcs.paths("data") == [PATH]

    wait_until_nothing_is_staged(gcs, cache)
    assert gcs.object(PATH).generation == twin.generation
