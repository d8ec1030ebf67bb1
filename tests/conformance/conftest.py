import contextlib
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.origin import Origin
from tests.support import Program
from tests.support.program import BINARY, ROOT, Environment

Process = subprocess.Popen[str]


@pytest.fixture
def start(gcs: Origin, gcscache: Program, tmp_path: Path) -> Iterator[Callable[..., Process]]:
    """`start(*arguments)` launches scripts/conformance, always with an endpoint and a metadata server of the test's."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def launch(
        *arguments: object,
        location: str = "gs://data/tmp",
        origin: Origin = gcs,
        environment: Environment = None,
        stdin: int = subprocess.DEVNULL,
    ) -> Process:
        command = [
            "env",
            "--default-signal",
            ROOT / "scripts/conformance",
            "--binary",
            BINARY,
            "--endpoint",
            origin.url,
        ]
        command += ["--ca-file", origin.ca_file] if origin.ca_file else []
        process = subprocess.Popen(
            [*map(str, command), *map(str, arguments), location],
            env=gcscache.environment({**origin.tokens.environment, "TMPDIR": str(scratch), **(environment or {})}),
            text=True,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        processes.enter_context(process)
        processes.callback(process.kill)
        return process

    with contextlib.ExitStack() as processes:
        yield launch
    assert not list(scratch.iterdir()), "a cache directory was left behind"


@pytest.fixture
def conform(start: Callable[..., Process]) -> Callable[..., subprocess.CompletedProcess[str]]:
    """Like `start`, and waits for the end."""

    def run(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        process = start(*arguments, **options)
        report, progress = process.communicate()
        print(progress, report)
        return subprocess.CompletedProcess(process.args, process.returncode, report, progress)

    return run
