"""Runs the code blocks of docs/recipes.md as they stand.

A Python block is saved under the name in its first line. Each line of a shell block is a command."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.clients.driver import SOURCES, installed
from tests.support import Daemon, Program
from tests.support.program import ROOT

SECTIONS = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/recipes.md").read_text(), re.MULTILINE))

# The libraries would otherwise look for this machine's address, report their use, or check for updates.
STAY_ON_LOOPBACK = {
    "HEAD": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PET_LOCAL_ADDR": "127.0.0.1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DVC_NO_ANALYTICS": "1",
    "CI": "1",
}


def blocks(heading: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", SECTIONS[heading], re.MULTILINE | re.DOTALL)


def commands(heading: str) -> list[str]:
    return "".join(blocks(heading, "sh")).splitlines()


class Node:
    """A user's empty directory with the scripts of one section, on a machine that has this daemon."""

    def __init__(self, gcscache: Program, daemon: Daemon, scratch: Path, heading: str, python: str) -> None:
        self.directory = Path(tempfile.mkdtemp(dir=scratch))
        self.errors = ""  # of the last command
        for script in blocks(heading, "python"):
            (self.directory / script.split()[1]).write_text(script)

        # The daemon is not on its usual port. A variable could say so, but would also redirect a client by itself.
        tools = Path(tempfile.mkdtemp(dir=scratch))
        run = shlex.join(gcscache.command("run", "--require", "--daemon", daemon.url))
        (tools / "gcscache").write_text(f'#!/bin/sh\n[ "$1" = run ] && shift && exec {run} "$@"\n')
        (tools / "gcscache").chmod(0o755)

        # Without this file, Ray asks each cloud's metadata server where it is, even if it reports nothing.
        Path(gcscache.environment()["HOME"], "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

        path = [tools, installed(f"{python}/bin"), installed("python/bin"), os.environ["PATH"]]
        self.environment = gcscache.environment(
            {"PATH": ":".join(map(str, path)), "PYTHONPATH": str(SOURCES / "recipes"), "LANG": "C.UTF-8"}
            | STAY_ON_LOOPBACK
        )

    def run(self, *lines: str, **variables: str) -> str:
        """Returns the output."""
        with self.running("\n".join(lines), output=subprocess.PIPE, **variables) as shell:
            output, self.errors = shell.communicate()
        assert shell.returncode == 0, output + self.errors
        return output

    @contextlib.contextmanager
    def running(self, line: str, output: int | None = None, **variables: str) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            ["sh", "-ec", line],
            cwd=self.directory,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            text=True,
            start_new_session=True,
        ) as shell:
            try:
                yield shell
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
