"""Waiting for a state that no gate can signal."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 30.0  # seconds; only a failing test ever waits this long


def wait_until(condition: Callable[[], T | None], what: str = "the condition holds", timeout: float = PATIENCE) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s in vain until {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
