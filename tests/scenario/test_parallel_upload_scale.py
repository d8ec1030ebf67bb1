"""A parallel upload is limited neither to one core nor to the 10,000 parts of one staged object."""

import json
import random
from pathlib import Path

import pytest

from tests.origin import Status
from tests.origin.api.multipart import MAX_PARTS
from tests.origin.checksum import crc32c_combine
from tests.origin.content import Joined, Literal
from tests.support import GIB, MIB
from tests.support.parallel import CONFIG, PART, Session, wait_until_nothing_is_staged

PATH = "data/ckpt/model"
DATA = random.Random(3).randbytes(18 * MIB)
LARGER_PART = 17 * MIB


@pytest.fixture
def cache(make_cache):
    return make_cache(config=CONFIG, memory="128M", drain_timeout="100ms")


@pytest.mark.concurrent
def test_parts_of_one_upload_go_out_from_a_thread_for_each_worker(gcs, make_cache, background):
    cache = make_cache(config=CONFIG, memory="256M", workers=3)

    with gcs.hold_next_response(operation="multipart-part", times=None) as parts:
        upload = background(cache.put, PATH, DATA)
        parts.wait_until_reached(4)
        threads = [(task / "comm").read_text() for task in Path(f"/proc/{cache.pid}/task").iterdir()]

    assert threads.count("sender\n") == 3
    assert upload.result().status == 200
    assert cache.get(PATH).body == DATA


class LongUpload:
    """A session of unknown length that can skip ahead, by giving GCS and the daemon's saved record the same parts."""

    def __init__(self, gcs, cache):
        self.gcs, self.cache = gcs, cache
        self.session = Session(cache, PATH)
        self.pieces = []

    @property
    def size(self):
        return sum(piece.size for piece in self.pieces)

    def send(self, data, is_last=False):
        start, end = self.size, self.size + len(data)
        self.pieces.append(Literal(data))
        return self.session.send(f"{start}-{end - 1}/{end if is_last else '*'}", data)

    def finish(self):
        return self.session.send(f"*/{self.size}")

    def skip_to_last_part(self, part_size):
        """Begins a staged object with one real part, and leaves room in it for one more."""
        parts_since_start = 2 if self.pieces else 1
        assert self.send(DATA[:part_size]).status == 308
        self.cache.wait_for_metric("upload_parts_total", parts_since_start)
        self.cache.stop()

        (multipart,) = self.gcs.backend.multipart_uploads.values()
        (parked,) = self.cache.settings["state_dir"].glob("uploads/*/parked")
        record = json.loads(parked.read_text())
        assert (record["part_size"], len(record["etags"])) == (part_size, 1)
        multipart.parts |= dict.fromkeys(range(2, MAX_PARTS), multipart.parts[1])
        skipped = Joined([multipart.parts[1]] * (MAX_PARTS - 2))
        self.pieces.append(skipped)
        record["etags"] *= MAX_PARTS - 1
        record["size"] += skipped.size
        record["crc32c"] = crc32c_combine(record["crc32c"], skipped.crc32c, skipped.size)
        parked.write_text(json.dumps(record) + "\n")
        self.cache.start()

    def check_committed(self, reply):
        version, whole = self.gcs.object(PATH), Joined(self.pieces)
        assert (reply.status, reply.json()["size"]) == (200, str(whole.size))
        assert (version.size, version.content.crc32c) == (whole.size, whole.crc32c)
        assert version.read(whole.size - PART, whole.size) == whole.read(whole.size - PART)
        wait_until_nothing_is_staged(self.gcs, self.cache)


@pytest.fixture
def upload(gcs, cache):
    upload = LongUpload(gcs, cache)
    upload.skip_to_last_part(PART)
    return upload


@pytest.mark.concurrent
@pytest.mark.parametrize("beyond", [0, MIB])
def test_upload_goes_on_in_a_second_staged_object(gcs, upload, beyond):
    assert upload.send(DATA[: PART + beyond]).status == 308

    upload.check_committed(upload.finish())
    assert upload.size == MAX_PARTS * PART + beyond


@pytest.mark.parametrize("operation", ["multipart-complete", "multipart-start"])
def test_restart_between_two_staged_objects_loses_nothing(gcs, cache, upload, background, operation):
    with gcs.hold_next_response(operation=operation, times=None) as gate:
        background(upload.send, DATA[:PART])
        gate.wait_until_reached()
        cache.stop()
    gcs.backend.multipart_uploads.clear()  # No daemon can know the id in a reply that it never got.
    cache.start()

    assert upload.session.received() == upload.size
    upload.check_committed(upload.send(DATA[:MIB], is_last=True))


@pytest.mark.parametrize("ending", ["cancel", "kill", "refusal"])
def test_every_staged_object_is_cleaned_up(gcs, cache, upload, ending):
    assert upload.send(DATA[: PART + MIB]).status == 308
    assert len(gcs.paths("data/.gcscache")) == 1

    if ending == "cancel":
        assert upload.session.cancel().status == 499
    elif ending == "kill":
        cache.kill()
        cache.start()
    else:
        gcs.inject(Status(403), operation="compose")
        assert upload.finish().status == 403

    wait_until_nothing_is_staged(gcs, cache)
    assert gcs.paths("data") == []


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_upload_of_unknown_length_fills_all_that_one_compose_can_join(upload):
    assert upload.send(DATA[:PART]).status == 308
    for _ in range(30):
        upload.skip_to_last_part(LARGER_PART)
        assert upload.send(DATA[:LARGER_PART]).status == 308

    assert upload.size + MAX_PARTS * LARGER_PART > 5120 * GIB
    upload.check_committed(upload.send(DATA, is_last=True))
