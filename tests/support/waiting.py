"""Watching for a state that no gate can signal."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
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


@contextlib.contextmanager
def sampling(measure: Callable[[], int]) -> Iterator[list[int]]:
    """Measures again and again while the block runs, and once after it."""
    samples: list[int] = []
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(0.01):
            samples.append(measure())
        samples.append(measure())

    with ThreadPoolExecutor(1) as thread:
        sampler = thread.submit(sample)
        try:
            yield samples
        finally:
            finished.set()
    sampler.result()
