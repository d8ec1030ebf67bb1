"""Jobs under `gcscache run`, and what the daemon knows of them."""

import contextlib
import os
import pwd
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from tests.support.client import Client
from tests.support.daemon import Daemon, DaemonClient
from tests.support.program import Environment, Program
from tests.support.waiting import wait_until

ME = pwd.getpwuid(os.geteuid()).pw_name
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]


class IdleJob(Client):
    """A job that only waits for the end of its input. The test reads in its place, at the address that it was given."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        super().__init__(process.stdout.readline().strip())
        self.process = process


@contextlib.contextmanager
def idle_job(
    program: Program, daemon: Daemon, *flags: str, environment: Environment = None, wrapper: Sequence[str] = ()
) -> Iterator[IdleJob]:
    """`wrapper` is a command that execs the rest."""
    job = ["sh", "-c", 'echo "$STORAGE_EMULATOR_HOST"; exec cat']
    command = [*wrapper, *program.command("run", "--require", "--daemon", daemon.url, *flags, "--", *job)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=program.environment(environment), stdin=pipe, stdout=pipe, text=True) as process:
        yield IdleJob(process)
    assert process.returncode == 0


def jobs_of(daemon: DaemonClient) -> dict[tuple[str, str], Any]:
    """By name and user."""
    return {(job["name"], job["user"]): job for job in daemon.status()["jobs"]}


def bytes_by_job(daemon: DaemonClient) -> dict[tuple[str, str], int]:
    """Of the jobs that have read something."""
    served = {key: sum(job["served_bytes"].values()) for key, job in jobs_of(daemon).items()}
    return {key: size for key, size in served.items() if size}


def waits_of(daemon: DaemonClient, name: str) -> dict[tuple[str, str], float]:
    """The seconds that this user's job has waited, by cause and prefix."""
    waits = jobs_of(daemon).get((name, ME), {}).get("waits", [])
    return {(wait["cause"], wait["prefix"]): wait["seconds"] for wait in waits}


def is_held_up(daemon: DaemonClient, name: str, cause: str) -> bool:
    """For long enough to get advice, and by that cause above all."""
    job = jobs_of(daemon)[name, ME]
    waited = sum(wait["seconds"] for wait in job["waits"] if wait["cause"] == cause)
    return bool(waited >= max(1.05, job["seconds"] / 4, 0.6 * sum(wait["seconds"] for wait in job["waits"])))


def wait_for_waiting(daemon: DaemonClient, name: str, cause: str, prefix: str, seconds: float = 0.05) -> None:
    wait_until(lambda: waits_of(daemon, name).get((cause, prefix), 0) >= seconds, f"{name} has waited for {cause}")
