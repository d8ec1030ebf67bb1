"""How long a training job waits for its data."""

import base64
import contextlib
import random
from pathlib import Path

from bench.suite import fresh, mounts
from bench.suite.loaders import Bucket, Directory, Epoch, Sample, Source, Trainer, run_epoch
from bench.suite.misses import GCS_PACE
from bench.suite.processes import Daemon, Failure
from bench.suite.results import WAITING, Figures, Series
from bench.suite.rig import Cores, Origin, Rig

_LOADERS = 8


def _samples(count: int, size: int) -> list[Sample]:
    return [Sample(f"{size}/train-of-{count}/{number:06}") for number in range(count)]


def _figures(epoch: Epoch, trainer: Trainer) -> Figures:
    return {
        WAITING: 100 * epoch.waiting_seconds / epoch.seconds,
        "step ms": trainer.step_seconds * 1e3,
        "epoch s": epoch.seconds,
        "MB/s": epoch.bytes / epoch.seconds / 1e6,
    }


def _demanding_trainer(rig: Rig, trial: list[Sample], batch_size: int) -> Trainer:
    """Chooses the step time at which direct reads leave the trainer waiting for 55% of its time."""
    seconds_per_sample = run_epoch(Bucket("bench", rig.origin.url), trial, Trainer(_LOADERS)).seconds / len(trial)
    return Trainer(_LOADERS, batch_size, 0.45 * batch_size * seconds_per_sample)


def _stage(rig: Rig, samples: list[Sample]) -> Directory:
    """Copies the samples to local disk, from an origin without delays."""
    staged = Directory(rig.directory / "staged")
    (staged.path / samples[0].name).parent.mkdir(parents=True)
    origin = rig.adopt(Origin(rig.build / "bench/origin", staged.path, (), tls=False))
    read = Bucket("bench", origin.url, is_tuned=True).open()
    for sample in samples:
        (staged.path / sample.name).write_bytes(read(sample))
    origin.stop()
    rig.flush_disk()
    return staged


def training_job(rig: Rig, count: int, size: int, batch_size: int) -> Series:
    rig.cores = Cores((), (), ())
    rig.start_origin(False, **GCS_PACE)
    count = rig.scaled(count)
    samples = _samples(count, size)
    staged = _stage(rig, samples)
    expected = run_epoch(staged, samples, Trainer(_LOADERS)).checksums
    trainer = _demanding_trainer(rig, samples[: count // 8], batch_size)
    shuffler = random.Random(0)

    def measure(source: Source, share: float = 1) -> Figures:
        epoch = run_epoch(source, shuffler.sample(samples, int(share * count)), trainer)
        if not epoch.checksums.items() <= expected.items():
            raise Failure(f"wrong bytes from {source}")
        return _figures(epoch, trainer)

    def second_epoch(source: Source, files: mounts.Files) -> Figures:
        first = measure(source)
        files.settle()
        return measure(source) | {"first epoch, % waiting": first[WAITING]}

    def by_client(is_tuned: bool) -> Figures:
        with fresh.fresh_daemon(rig) as daemon:
            return second_epoch(Bucket("bench", daemon.url, is_tuned=is_tuned), mounts.Files(rig, Path(), (daemon,)))

    def by_files(start: contextlib.AbstractContextManager[mounts.Files]) -> Figures:
        with start as files:
            return second_epoch(Directory(files.root), files)

    folder = str(Path(samples[0].name).parent)
    contenders = {
        "gcscache": lambda: by_client(is_tuned=False),
        "tuned client": lambda: by_client(is_tuned=True),
        "mount": lambda: by_files(mounts.ours(rig, folder)),
        "gcsfuse": lambda: by_files(mounts.gcsfuse(rig, folder, is_parallel=False)),
        # Direct readers wait steadily.
        "direct": lambda: measure(Bucket("bench", rig.origin.url), share=0.25),
        "local copy": lambda: measure(staged, share=0.5),
    }
    return rig.interleave(contenders, rounds=1)


def cold_epoch(rig: Rig, count: int, size: int) -> Series:
    """Only the first epoch of `training_job`. Direct readers wait steadily, so they read an eighth of it."""
    count = rig.scaled(count)
    samples = random.Random(0).sample(_samples(count, size), count)
    with fresh.fresh_origin(rig):
        blobs = Bucket("bench", rig.origin.url).connect().list_blobs(prefix=f"{size}/train-of-{count}/")
        expected = {Sample(blob.name): int.from_bytes(base64.b64decode(blob.crc32c), "big") for blob in blobs}
    # The step is fixed, since a trial on a busy machine would choose a longer one, and flatter the daemon.
    trainer = Trainer(_LOADERS, batch_size=8, step_seconds=0.015)

    def work(daemon: Daemon | None) -> Figures:
        source = Bucket("bench", daemon.url if daemon else rig.origin.url)
        epoch = run_epoch(source, samples if daemon else samples[: count // 8], trainer)
        if not epoch.checksums.items() <= expected.items():
            raise Failure(f"wrong bytes from {source}")
        return _figures(epoch, trainer)

    return fresh.against_direct(rig, work)
