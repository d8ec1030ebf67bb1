"""Reads a dataset with Google's Python client in four processes: directly, then for two epochs through gcscache.

Without an argument the data comes from a local stand-in for GCS, and no Google account is needed. With
gs://BUCKET/PREFIX it comes from there, under your Application Default Credentials if you have any. Nothing is written
to the bucket. The data is downloaded twice, and GCS charges for that as usual."""

import argparse
import contextlib
import itertools
import os
import random
import re
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import google.auth
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError

from bench.suite.loaders import Bucket, Epoch, Sample, Trainer, run_epoch
from bench.suite.processes import GIB, MIB, REPOSITORY, Daemon, Failure, Server

_TRAINER = Trainer(loaders=4)
_MOST_MIB = 2048
_MOST_OBJECTS = 2000  # Or the direct epoch of small files would take minutes.
_LARGEST_READ = 64 * MIB  # The client holds each read in memory.
_BUNDLED_ORIGIN = ["--latency=30ms", "--bandwidth=50MB", "--dataset=demo/train/shard-{:05},512,1M"]


def location(text: str) -> tuple[str, str]:
    found = re.fullmatch(r"gs://([a-z0-9][a-z0-9._-]*)(?:/(.*))?", text, re.DOTALL)
    if not found:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form gs://BUCKET/PREFIX")
    return found[1], found[2] or ""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/demo", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("location", nargs="?", type=location, metavar="gs://BUCKET/PREFIX")
    add("--limit", type=int, default=_MOST_MIB, metavar="MIB", help=f"read less than {_MOST_MIB} MiB in each epoch")
    add("--upstream", metavar="URL", help="where the bucket is, if not in GCS itself")
    add("--binary", type=Path, default=REPOSITORY / "build/gcscache", help="use this gcscache, and build nothing")
    arguments = parser.parse_args()
    if not 1 <= arguments.limit <= _MOST_MIB:
        parser.error(f"--limit must be from 1 to {_MOST_MIB}")
    if arguments.upstream and not arguments.location:
        parser.error("--upstream needs a gs://BUCKET/PREFIX")
    return arguments


def choose_samples(objects: Iterable[tuple[str, int]], budget: int) -> Iterator[Sample]:
    """Takes names and sizes until the budget is spent, which may be in the middle of an object."""
    for name, size in objects:
        wanted = min(size, budget)
        for start in range(0, wanted, _LARGEST_READ):
            end = min(wanted, start + _LARGEST_READ)
            yield Sample(name, None if end - start == size else (start, end - 1))
        budget -= wanted
        if budget == 0:
            return


def has_credentials() -> bool:
    try:
        google.auth.default()
    except DefaultCredentialsError as error:
        if "GOOGLE_APPLICATION_CREDENTIALS" in os.environ:
            raise Failure(f"GOOGLE_APPLICATION_CREDENTIALS cannot be used: {error}") from error
        print("No Google credentials were found, so the bucket must be public.", file=sys.stderr)
        return False
    return True


def list_samples(bucket: Bucket, prefix: str, budget: int) -> list[Sample]:
    try:
        blobs = itertools.islice(bucket.connect().list_blobs(prefix=prefix), _MOST_OBJECTS)
        samples = list(choose_samples(((blob.name, blob.size) for blob in blobs), budget))
    except (GoogleAPIError, GoogleAuthError, OSError) as error:
        raise Failure(f"cannot list gs://{bucket.name}/{prefix}: {error}") from error
    if not samples:
        raise Failure(f"there is no data under gs://{bucket.name}/{prefix}")
    return samples


def start_bundled_origin(directory: Path, closing: contextlib.ExitStack) -> Bucket:
    origin = Server([sys.executable, "-m", "tests.origin", *_BUNDLED_ORIGIN], directory / "origin.log")
    closing.callback(origin.stop)
    origin.read_port(r"http://127\.0\.0\.1:(\d+)\s")
    print("The origin stands in for GCS: 30 ms to the first byte, then 50 MB/s for each stream.")
    return Bucket("demo", f"http://127.0.0.1:{origin.port}", is_tuned=True)


def print_epoch(title: str, epoch: Epoch, direct: Epoch, fetched: int) -> None:
    speed, gain = epoch.bytes / epoch.seconds / 1e6, direct.seconds / epoch.seconds
    print(f"{title:15}{epoch.seconds:8.2f} s{speed:9.1f} MB/s{gain:9.1f}x{fetched / MIB:11.1f} MiB", flush=True)


def compare(bucket: Bucket, daemon: Daemon, samples: list[Sample]) -> None:
    objects = len({sample.name for sample in samples})
    print(f"{_TRAINER.loaders} processes read {objects} objects with google-cloud-storage, shuffled in each epoch.\n")
    print(f"{'':15}{'Time':>10}{'Speed':>14}{'Gain':>10}{'From origin':>15}", flush=True)
    direct = run_epoch(bucket, random.sample(samples, len(samples)), _TRAINER)
    print_epoch("Direct", direct, direct, direct.bytes)

    for title in ("Epoch 1, cold", "Epoch 2, warm"):
        fetched = daemon.metrics()["upstream_received_bytes_total"]
        epoch = run_epoch(
            Bucket(bucket.name, daemon.url, is_tuned=True), random.sample(samples, len(samples)), _TRAINER
        )
        daemon.settle()
        print_epoch(title, epoch, direct, daemon.metrics()["upstream_received_bytes_total"] - fetched)
        if differing := [sample.name for sample in samples if epoch.checksums[sample] != direct.checksums[sample]]:
            raise Failure(f"{differing[0]!r} differs from its direct read. Did it change meanwhile?")

    print(f"\nEach epoch read the same {direct.bytes / MIB:.1f} MiB, with the same checksums.")
    print("For your own job: build/gcscache run --serve -- python train.py")


def demonstrate(arguments: argparse.Namespace, closing: contextlib.ExitStack) -> None:
    if not os.access(arguments.binary, os.X_OK):
        raise Failure(f"there is no program at {arguments.binary}")
    # /tmp may be in RAM.
    place = os.environ.get("TMPDIR", "/var/tmp")
    directory = Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="gcscache-demo-", dir=place)))
    if arguments.location:
        name, prefix = arguments.location
        bucket = Bucket(name, arguments.upstream, has_credentials(), is_tuned=True)
    else:
        bucket, prefix = start_bundled_origin(directory, closing), "train/"

    budget = arguments.limit * MIB
    samples = list_samples(bucket, prefix, budget)
    identity = {"upstream": bucket.endpoint, "credentials": "auto" if bucket.signed_in else "none"}
    sizes = {"memory": GIB, "cache_size": (budget * 3 // 2 if arguments.location else min(budget, GIB)) + 256 * MIB}
    daemon = Daemon(arguments.binary.resolve(), directory, (), **identity, **sizes)
    closing.callback(daemon.stop)
    compare(bucket, daemon, samples)


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # These may describe a gcscache that the user already runs. The demo has its own.
    for name in [name for name in os.environ if name == "STORAGE_EMULATOR_HOST" or name.startswith("GCSCACHE_")]:
        del os.environ[name]
    os.environ["no_proxy"] = ",".join(
        filter(None, [os.environ.get("no_proxy", os.environ.get("NO_PROXY")), "127.0.0.1"])
    )
    try:
        with contextlib.ExitStack() as closing:
            demonstrate(arguments, closing)
    except (Failure, OSError) as failure:
        print(f"demo: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
