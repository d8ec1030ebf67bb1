"""How long a training job waits for its data."""

import base64
import random
import shutil

from bench.suite import fresh
from bench.suite.loaders import Bucket, Directory, Epoch, Sample, Source, Trainer, run_epoch
from bench.suite.misses import GCS_PACE
from bench.suite.processes import GIB, Daemon, Failure
from bench.suite.results import WAITING, Figures, Series
from bench.suite.rig import Cores, Origin, Rig
from bench.suite.rivals import mount_gcsfuse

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
    read = Bucket("bench", origin.url).open()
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
    trainer = _demanding_trainer(rig, samples[: count // 4], batch_size)
    shuffler = random.Random(0)

    def measure(source: Source) -> Figures:
        epoch = run_epoch(source, shuffler.sample(samples, count), trainer)
        if epoch.checksums != expected:
            raise Failure(f"wrong bytes from {source}")
        return _figures(epoch, trainer)

    settings = {"memory": GIB, "cache_size": 4 * GIB, "workers": None, "metadata_ttl": "forever"}

    def measure_cold() -> Figures:
        daemon = rig.start_daemon("cold", **settings)
        figures = measure(Bucket("bench", daemon.url))
        daemon.stop()
        shutil.rmtree(rig.directory / "cold")
        return figures

    warm = rig.start_daemon("warm", **settings)
    contenders = {
        "warm": lambda: measure(Bucket("bench", warm.url)),
        "cold": measure_cold,
        "direct": lambda: measure(Bucket("bench", rig.origin.url)),
        "staged copy": lambda: measure(staged),
    }
    rig.load(warm, None, **fresh.folder("train", count, size), readers=16)
    warm.settle()
    if mount := mount_gcsfuse(rig, warm.url, str(size)):
        mounted = Directory(mount.root)
        run_epoch(mounted, samples, Trainer(loaders=32))
        contenders["gcsfuse on gcscache"] = lambda: measure(mounted)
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
