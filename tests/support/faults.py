"""An origin that misbehaves, and what a daemon should look like once it is over."""

import os
from pathlib import Path

from tests.origin import IgnoreRange, Origin, Reset, ShortBody, Stall, Status, WrongRange
from tests.origin.http.faults import Fault
from tests.origin.http.service import Rule
from tests.support.daemon import Daemon
from tests.support.files import look_at
from tests.support.waiting import wait_until


def fail_one_reply_in_five(gcs: Origin, *, in_long_bodies: bool = True) -> list[Rule]:
    """Every kind of passing fault, on GET and HEAD. Stalls last until the daemon hangs up, so keep its limit short."""
    faults: list[Fault] = [Status(429), Status(500), Status(503), Reset(), Stall(), IgnoreRange(), WrongRange()]
    faults += [ShortBody(), Reset(after_bytes=100), Stall(after_bytes=100)] if in_long_bodies else [ShortBody(0)]
    # A rule sees only the requests that the ones before it have spared.
    each = 1 - 0.8 ** (1 / len(faults))
    return [gcs.inject_randomly(fault, each, where=lambda r: r.method in ("GET", "HEAD")) for fault in faults]


def sockets_besides_the_pool(cache: Daemon, gcs: Origin) -> int:
    """Counts the daemon's sockets, less those to the origin, which it keeps for the next request."""
    process = Path(f"/proc/{cache.pid}")
    rows = [line.split() for line in (process / "net/tcp").read_text().splitlines()[1:]]
    pooled = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{gcs.port:04X}")}
    return sum(name.startswith("socket:") and name not in pooled for name in descriptors(cache))


def descriptors(cache: Daemon) -> list[str]:
    """What each of the daemon's descriptors refers to."""
    return list(look_at(Path(f"/proc/{cache.pid}/fd").iterdir(), os.readlink).values())


def wait_until_idle(cache: Daemon) -> None:
    """Until nothing is under way but the request that asks."""

    def is_idle() -> bool:
        metrics = cache.metrics()
        return metrics["connections_open"] <= 1 and metrics["requests_active"] <= 1

    wait_until(is_idle, "all clients' connections are closed")
    cache.wait_for_disk()
