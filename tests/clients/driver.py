"""Runs a real client as a job would, and makes it work on the bucket `data`.

Every client can do these, so that one story serves for all:

    download(prefix, directory)    lists the prefix, and saves each object under the rest of its name
    read(name, start, end, file)   saves one range
    upload(file, name)
    copy(source, name)
    delete(name)

A library is wrapped in a small program that lives as long as the test, and so keeps its connections and its own caches.
The program reads a call per line, as a JSON list of strings, and answers {"result": ...} or {"error": "..."}.
"""

import contextlib
import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tests.support import Daemon, Program
from tests.support.program import ROOT

SOURCES = Path(__file__).parent
INSTALLED = ROOT / "build/clients"


class ClientError(Exception):
    """What the client told its user."""


def installed(path: str) -> Path:
    assert (INSTALLED / path).exists(), f"build/clients/{path} is missing: run tests/clients/install"
    return INSTALLED / path


class Job:
    """Starts programs with the variables of `gcscache env`, and with the origin's metadata server for credentials."""

    def __init__(self, gcscache: Program, daemon: Daemon, scratch: Path, *flags: str) -> None:
        self._flags = ["--require", "--daemon", daemon.url, *flags]
        printed = gcscache.run("env", *self._flags)
        assert printed.returncode == 0, printed.stderr
        self.daemon = daemon
        self.scratch = scratch
        self.environment = gcscache.environment({"LANG": "C.UTF-8", "TMPDIR": str(scratch)})
        self._gcscache = gcscache
        self._exports = printed.stdout
        self._running = contextlib.ExitStack()

    def close(self) -> None:
        self._running.close()

    def run(self, *command: object, variables: Mapping[str, str] | None = None) -> bytes:
        """Runs a command to its end, and returns its output."""
        result = subprocess.run(
            self._after_eval(command),
            env=self.environment | dict(variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        if result.returncode != 0:
            raise ClientError(result.stderr.decode(errors="replace"))
        return result.stdout

    def start(
        self, *command: object, variables: Mapping[str, str] | None = None, by_run: bool = False
    ) -> subprocess.Popen[str]:
        """Starts a command that lasts until the test ends. `by_run` starts it with `gcscache run` instead."""
        by_gcscache = self._gcscache.command("run", *self._flags, "--", *command)
        arguments = by_gcscache if by_run else self._after_eval(command)
        return self._running.enter_context(running(arguments, self.environment | dict(variables or {})))

    def python(self, program: str, interpreter: object = sys.executable, **options: Any) -> "Library":
        """One of the programs in python/, with the options of `start`."""
        return Library(self.start(interpreter, SOURCES / "python/serve.py", f"use_{program}", **options))

    def python_with_extras(self, program: str, **options: Any) -> "Library":
        """The same, with the packages that tests/clients/install brings in place of the default suite's."""
        return self.python(program, installed("python/bin/python"), **options)

    def library(self, name: str, *arguments: str) -> "Library":
        """The SDK for "go", "java" or "node", with its arguments, or else one of the programs in python/."""
        if name == "go":
            return Library(self.start(installed("bin/go-client"), *arguments))
        if name == "java":
            classes = installed("java/Client.class").parent
            java = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{classes}:{classes}/*", "Client"]
            return Library(self.start(*java, *arguments))
        if name == "node":
            modules = {"NODE_PATH": str(installed("node/node_modules"))}
            return Library(self.start(installed("node/bin/node"), SOURCES / "node/client.cjs", variables=modules))
        return self.python(name)

    def _after_eval(self, command: Sequence[object]) -> list[str]:
        return ["sh", "-ec", f"{self._exports}\nexec {shlex.join(map(str, command))}"]


@contextlib.contextmanager
def running(command: Sequence[object], environment: Mapping[str, str]) -> Iterator[subprocess.Popen[str]]:
    """Its errors go to pytest, which shows them if the test fails."""
    pipe = subprocess.PIPE
    with subprocess.Popen(list(map(str, command)), env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Library:
    """`library.name(arguments)` makes that call in the program."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def __getattr__(self, call: str) -> Callable[..., Any]:
        return partial(self._call, call)

    def _call(self, *call: object) -> Any:
        print(json.dumps(list(map(str, call))), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"the client exited with {self._process.wait()}"
        reply = json.loads(line)
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply.get("result")
