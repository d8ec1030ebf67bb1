"""Running `warm`, and checking what it left."""

import subprocess
from collections.abc import Iterable
from typing import Any

from tests.origin import Origin
from tests.origin.store import Version
from tests.support.daemon import Daemon
from tests.support.waiting import wait_until


def warm(cache: Daemon, *arguments: object, status: int = 0, stdin: str = "") -> subprocess.CompletedProcess[str]:
    result = cache.command("warm", *arguments, stdin=stdin)
    assert result.returncode == status, result.stderr
    return result


def start_warm(cache: Daemon, *arguments: object, stdin: str = "") -> int:
    """Detaches, and returns the id."""
    return int(warm(cache, "--detach", *arguments, stdin=stdin).stdout)


def describe_warm(cache: Daemon, job: object) -> Any:
    return cache.request("GET", f"/_gcscache/warm/{job}").json()


def wait_for_warms(cache: Daemon) -> Any:
    """Until there are some and all have ended. Returns their descriptions."""

    def ended() -> Any:
        jobs = cache.request("GET", "/_gcscache/warm").json()["jobs"]
        return all(job["state"] != "running" for job in jobs) and jobs

    return wait_until(ended, "the warms have ended")


def data_paths(gcs: Origin) -> list[str]:
    """The objects whose bytes were asked for, in the order of their first requests."""
    return list(dict.fromkeys(request.path for request in gcs.requests("GET", operation="read")))


def assert_on_disk(gcs: Origin, cache: Daemon, versions: Iterable[Version]) -> None:
    """Restarts the daemon to empty its RAM, and clears the origin's log."""
    cache.stop()
    gcs.log.clear()
    cache.start()
    for version in versions:
        cache.verify(version)
    assert gcs.data_bytes_sent() == 0
