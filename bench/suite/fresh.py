"""Runs on a new origin and a new daemon with the default settings, so that no run gains from an earlier one."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from bench.suite.misses import GCS_PACE
from bench.suite.processes import Daemon, Failure
from bench.suite.results import FETCHED, REQUESTS, SECONDS, Figures, Series
from bench.suite.rig import Cores, Reading, Rig

# One run of a row: through this daemon, or with None directly.
Work = Callable[[Daemon | None], Figures]

_QUIET_SECONDS = 0.3
_WAIT_SECONDS_MAX = 30


@contextlib.contextmanager
def fresh_origin(rig: Rig, **limits: object) -> Iterator[None]:
    rig.cores = Cores((), (), ())
    rig.start_origin(False, **GCS_PACE, **limits)
    yield
    rig.origin.stop()


@contextlib.contextmanager
def fresh_daemon(rig: Rig, name: str = "fresh", /, **settings: object) -> Iterator[Daemon]:
    daemon = rig.start_daemon(name, workers=None, **settings)
    yield daemon
    daemon.stop()
    shutil.rmtree(rig.directory / name)


def through_daemon(rig: Rig, work: Work, limits: Mapping[str, object], **settings: object) -> Figures:
    with fresh_origin(rig, **limits), fresh_daemon(rig, **settings) as daemon:
        return work(daemon)


def directly(rig: Rig, work: Work, limits: Mapping[str, object]) -> Figures:
    with fresh_origin(rig, **limits):
        return work(None)


def against_direct(rig: Rig, work: Work, limits: Mapping[str, object] | None = None, **settings: object) -> Series:
    """`limits` are options of the origin, and `settings` those of the daemon."""
    contenders = {
        "gcscache": partial(through_daemon, rig, work, limits or {}, **settings),
        "direct": partial(directly, rig, work, limits or {}),
    }
    return rig.interleave(contenders, rounds=1)


def folder(name: str, count: int, size: int) -> dict[str, object]:
    """The load's options for a folder that can be listed."""
    return {"names": f"{size}/{name}-of-{count}/######", "objects": count, "object_size": size}


def read(rig: Rig, daemon: Daemon | None, **options: object) -> Reading:
    return rig.load(daemon, None, check_every_byte=True, **options)


def read_all(rig: Rig, daemon: Daemon | None, **options: object) -> Reading:
    reading = read(rig, daemon, **options)
    if not reading.finished:
        raise Failure(f"the reads were not done after {reading.seconds:.0f} s")
    return reading


def wait_until_quiet(totals: Callable[[], object]) -> None:
    """Waits until an origin's totals stand still, so that what is fetched after a job's end counts too."""
    deadline = time.monotonic() + _WAIT_SECONDS_MAX
    earlier = None
    while (latest := totals()) != earlier:
        if time.monotonic() > deadline:
            raise Failure(f"the daemon was still fetching {_WAIT_SECONDS_MAX} s after the last read")
        earlier = latest
        time.sleep(_QUIET_SECONDS)


def cost(rig: Rig) -> Figures:
    """All that the origin has served since its start."""
    wait_until_quiet(rig.origin.served)
    served = rig.origin.served()
    return {FETCHED: served["bytes"] / 1e6, REQUESTS: served["requests"], "listings": served["listings"]}


def cost_of_reads(rig: Rig, daemon: Daemon | None, /, **options: object) -> Figures:
    """What direct readers fetch does not depend on their number or pace, so they hurry and are not timed."""
    if not daemon:
        read_all(rig, None, **options | {"readers": 128, "pace": None})
        return cost(rig)
    return {SECONDS: read_all(rig, daemon, **options).seconds} | cost(rig)
