"""One epoch of a training job: loader processes read samples, and a trainer takes them in batches."""

import contextlib
import multiprocessing
import queue
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import google.cloud.storage as storage
import google_crc32c
from google.auth.credentials import AnonymousCredentials

from bench.suite.processes import Failure


@dataclass(frozen=True)
class Sample:
    name: str
    bounds: tuple[int, int] | None = None  # The first and last byte, if it is only a part of the object.


class Source(Protocol):
    def open(self) -> Callable[[Sample], bytes]:
        """Called in each loader process."""


@dataclass(frozen=True)
class Bucket:
    """Read with Google's client."""

    name: str
    endpoint: str | None = None  # Instead of GCS.
    signed_in: bool = False
    is_tuned: bool = False  # By default the client takes 8 KiB at a time.

    def connect(self) -> Any:
        options = {"api_endpoint": self.endpoint} if self.endpoint else None
        credentials = None if self.signed_in else AnonymousCredentials()
        return storage.Client(project=None, credentials=credentials, client_options=options).bucket(self.name)

    def open(self) -> Callable[[Sample], bytes]:
        bucket = self.connect()
        options = {"raw_download": True, "single_shot_download": True} if self.is_tuned else {}

        def read(sample: Sample) -> bytes:
            start, end = sample.bounds or (None, None)
            data: bytes = bucket.blob(sample.name).download_as_bytes(start=start, end=end, **options)
            return data

        return read


@dataclass(frozen=True)
class Directory:
    path: Path

    def open(self) -> Callable[[Sample], bytes]:
        return lambda sample: (self.path / sample.name).read_bytes()


@dataclass(frozen=True)
class Trainer:
    loaders: int
    batch_size: int = 1
    step_seconds: float = 0


@dataclass(frozen=True)
class Epoch:
    seconds: float
    waiting_seconds: float
    bytes: int
    checksums: dict[Sample, int]


def _load(source: Source, batches: Sequence[Sequence[Sample]], start: Any, loaded: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        read = source.open()
        loaded.put(None)
        start.wait()
        for batch in batches:
            contents = ((sample, read(sample)) for sample in batch)
            loaded.put([(sample, len(data), google_crc32c.value(data)) for sample, data in contents])
    except Exception as error:
        loaded.put(Failure(f"a loader failed: {error}"))


def run_epoch(source: Source, samples: Sequence[Sample], trainer: Trainer) -> Epoch:
    """The clock starts once every loader has its client. As in PyTorch, each makes whole batches, up to two ahead."""
    context = multiprocessing.get_context("fork")
    start, loaded = context.Event(), context.Queue(2 * trainer.loaders)
    batches = [samples[first : first + trainer.batch_size] for first in range(0, len(samples), trainer.batch_size)]
    shares = [batches[number :: trainer.loaders] for number in range(trainer.loaders)]
    loaders = [context.Process(target=_load, args=(source, share, start, loaded)) for share in shares]

    def take() -> Any:
        while not any(loader.exitcode for loader in loaders):
            with contextlib.suppress(queue.Empty):
                message = loaded.get(timeout=1)
                if isinstance(message, Failure):
                    raise message
                return message
        raise Failure("a loader was killed")

    with contextlib.ExitStack() as closing:
        for loader in loaders:
            loader.start()
            closing.callback(loader.join)
            closing.callback(loader.kill)
        for _ in loaders:
            take()

        start.set()
        started = time.monotonic()
        waiting, taken = 0.0, list[tuple[Sample, int, int]]()
        while len(taken) < len(samples):
            asked = time.monotonic()
            taken += take()
            waiting += time.monotonic() - asked
            time.sleep(trainer.step_seconds)
        seconds = time.monotonic() - started
    return Epoch(seconds, waiting, sum(size for _, size, _ in taken), {sample: crc for sample, _, crc in taken})
