"""The binary under test, and the environment that keeps it away from the user's own files and from Google."""

import os
import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("GCSCACHE_BINARY") or ROOT / "build/gcscache").absolute()

_SANITIZER_REPORT = re.compile(r"\b(Address|Leak|Thread|UndefinedBehavior)Sanitizer\b|: runtime error: ")
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=1:detect_stack_use_after_return=1:handle_abort=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": "halt_on_error=1:second_deadlock_stack=1",
}

Environment = Mapping[str, str | None] | None  # None takes a variable away


@cache
def is_sanitized() -> bool:
    return BINARY.exists() and re.search(rb"__[at]san_init", BINARY.read_bytes()) is not None


def has_sanitizer_report(output: str) -> bool:
    return _SANITIZER_REPORT.search(output) is not None


@cache
def _launcher() -> list[str]:
    """Sanitizer runtimes older than the kernel cannot cope with its address randomisation."""
    if is_sanitized() and subprocess.run(["setarch", "-R", "true"], stderr=subprocess.DEVNULL).returncode == 0:
        return ["setarch", "-R"]
    return []


class Program:
    def __init__(self, home: Path, variables: Mapping[str, str]) -> None:
        """The program gets these variables and PATH, and nothing else from the tests' own environment."""
        self._variables = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}
        self._variables |= {name: os.environ.get(name, options) for name, options in _SANITIZER_OPTIONS.items()}

    def command(self, *arguments: object) -> list[str]:
        assert BINARY.exists(), f"{BINARY} is missing: build it, or name another in GCSCACHE_BINARY"
        return [*_launcher(), str(BINARY), *map(str, arguments)]

    def environment(self, changes: Environment = None) -> dict[str, str]:
        return {name: value for name, value in {**self._variables, **(changes or {})}.items() if value is not None}

    def run(
        self, *arguments: object, environment: Environment = None, stdin: str = "", timeout: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """Runs a command to its end, whatever its exit status."""
        result = subprocess.run(
            self.command(*arguments),
            env=self.environment(environment),
            input=stdin,
            capture_output=True,
            errors="surrogateescape",
            timeout=timeout,
        )
        assert not has_sanitizer_report(result.stderr), result.stderr
        return result
