"""A daemon that is killed, or let down by its disk, at any moment. Run with -s to see the figures."""

import contextlib
import errno
import http.client
import itertools
import random
import shutil
import signal
import statistics
import threading
import time

import pytest

from tests.support import HIT, KIB, MIB, STALE, put_unnumbered, read_onto_disk, wait_until
from tests.support.faulty_disk import KILL, FaultyDisk

CUT_OFF = (ConnectionError, http.client.HTTPException)

# More kills reach no other code, so the sanitizers see only the short forms.
LONG = [pytest.mark.slow, pytest.mark.unsanitized]


class Checkpoint:
    """A name that is overwritten through the daemon, with bodies of one size that tell their step."""

    def __init__(self, gcs, path, size):
        self.gcs, self.path, self.size = gcs, path, size
        self.sent = self.confirmed = 1
        gcs.put(path, self.body(1))

    def body(self, step):
        return step.to_bytes(8, "big") + random.Random(step).randbytes(self.size)

    def write(self, client):
        """The condition keeps the last write of a killed daemon from landing on top of a later one."""
        self.sent += 1
        status = 412
        while status == 412:
            condition = {"x-goog-if-generation-match": str(self.gcs.object(self.path).generation)}
            status = client.put(self.path, self.body(self.sent), headers=condition).status
        assert status == 200
        self.confirmed = self.sent

    def check(self, client):
        """A write that was cut off may land at any time, so it carries no promise either way."""
        reply = client.get(self.path)
        step = int.from_bytes(reply.body[:8], "big")
        assert reply.status == 200, reply
        assert self.confirmed <= step <= self.sent
        assert reply.body == self.body(step)


class Load:
    """Readers of a dataset, and writers of checkpoints, which run until the daemon dies."""

    def __init__(self, gcs, cache, background, large_count):
        self.cache, self.background = cache, background
        self.versions = put_unnumbered(gcs, large_count, 2 * MIB + 5, "data/large/")
        self.versions += put_unnumbered(gcs, 3 * large_count, 9 * KIB, "data/small/")
        self.checkpoints = [Checkpoint(gcs, "data/ckpt/latest", 10), Checkpoint(gcs, "data/ckpt/weights", 100 * KIB)]
        self.choices = random.Random(1)

    def read(self, client):
        version = self.choices.choice(self.versions)
        start = self.choices.randrange(version.size)
        client.verify(version, self.choices.choice([None, (start, start + 4 * KIB)]))

    def run_and_kill(self, after_steps):
        steps, is_killed = threading.Semaphore(0), False

        def repeat(*actions):
            try:
                with self.cache.session() as client:
                    for action in itertools.cycle(actions):
                        action(client)
                        steps.release()
            except CUT_OFF:
                if not is_killed:
                    raise
            finally:
                steps.release(after_steps)

        clients = [self.background(repeat, self.read) for _ in range(3)]
        clients += [self.background(repeat, each.write, each.check) for each in self.checkpoints]
        for _ in range(after_steps):
            steps.acquire()
        is_killed = True
        self.cache.kill()
        for client in clients:
            client.result()


@pytest.mark.concurrent
@pytest.mark.parametrize(("kills", "ttl"), [(4, "60s"), (4, "forever"), pytest.param(200, "forever", marks=LONG)])
@pytest.mark.timeout(900)
def test_kills_during_fills_evictions_and_writes_show_no_wrong_or_old_byte(gcs, make_cache, background, kills, ttl):
    cache = make_cache(cache_size="12M", memory="16M", metadata_ttl=ttl)
    load = Load(gcs, cache, background, large_count=12)
    read_onto_disk(cache, load.versions[:12] + [gcs.object(each.path) for each in load.checkpoints])
    assert cache.metric("disk_evictions_total") > 0
    cache.restart()  # from a clean stop, `forever` names are trusted
    delays = []

    for _ in range(kills):
        load.run_and_kill(after_steps=load.choices.randrange(5, 120))
        started = time.monotonic()
        cache.start()
        load.checkpoints[0].check(cache)
        delays.append(time.monotonic() - started)

        load.checkpoints[1].check(cache)
        for version in load.choices.sample(load.versions, 12):
            cache.verify(version)
        gcs.log.clear()

    print(f"\nserving after {kills} kills: median {statistics.median(delays):.3f} s, longest {max(delays):.3f} s")
    assert max(delays) < 20
    assert "discarding the index" not in cache.log
    assert "afresh" not in cache.log


@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=LONG)])
def test_what_was_committed_before_a_kill_under_load_is_still_cached(gcs, make_cache, background, kills):
    cache = make_cache(cache_size="250M")
    load = Load(gcs, cache, background, large_count=8)
    committed = []

    for number in range(kills):
        fresh = [put_unnumbered(gcs, 1, size, f"data/{number}/{size}/")[0] for size in (KIB, MIB + 1)]
        read_onto_disk(cache, fresh)
        committed += fresh
        load.run_and_kill(after_steps=load.choices.randrange(5, 60))
        cache.start()
        gcs.log.clear()

        assert {cache.verify(version) for version in committed} <= {STALE, HIT}
        assert gcs.data_bytes_sent() == 0


@pytest.mark.parametrize("effect", [errno.EIO, KILL], ids=["fails", "kills"])
@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_each_disk_operation_in_turn(gcs, make_cache, tmp_path, effect, stride):
    """Of a run that starts from a cache, reads it, fills it, sees a name overwritten and stops."""
    cache = make_cache(cache_size="8M", memory="16M", workers=1, metadata_ttl="forever", start=False)
    disk = FaultyDisk(cache)
    old, new = ([put_unnumbered(gcs, 1, size, f"data/{age}/{size}/")[0] for size in (KIB, MIB + 1)] for age in "ab")
    checkpoint = Checkpoint(gcs, "data/latest", 10)
    cache.start()
    first = gcs.object(checkpoint.path)
    read_onto_disk(cache, [*old, first])
    cache.stop()
    shutil.copytree(cache.cache_dirs[0], tmp_path / "saved")

    def use():
        for version in old + new:
            cache.verify(version)
        checkpoint.check(cache)

    for number in itertools.count(1, stride):
        shutil.rmtree(cache.cache_dirs[0])
        shutil.copytree(tmp_path / "saved", cache.cache_dirs[0])
        gcs.put(first.path, checkpoint.body(1), generation=first.generation)
        checkpoint.confirmed = 1

        with disk.suffering(effect, first=number, period=0):
            earlier = len(cache.log)
            cache.launch()
            wait_until(lambda earlier=earlier: "listening on" in cache.log[earlier:] or not cache.running)
            with contextlib.suppress(*CUT_OFF if effect == KILL else ()):
                use()
                checkpoint.write(cache)
                checkpoint.check(cache)
            cache.send_signal(signal.SIGTERM)
            assert cache.wait() == (-signal.SIGKILL if effect == KILL and disk.struck else 0), f"operation {number}"

        cache.start()
        use()
        cache.stop()
        if not disk.struck:
            break

    print(f"\nthe run has about {number - 1} disk operations")
    assert number > 20
