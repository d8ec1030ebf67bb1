"""Reads of small parts of large objects, and what they cost at the origin."""

from functools import partial

from bench.suite import fresh
from bench.suite.processes import GIB, KIB, MIB, Daemon
from bench.suite.results import SECONDS, Figures, Series
from bench.suite.rig import Rig


def _one_reader(rig: Rig, **reads: object) -> Series:
    def work(daemon: Daemon | None) -> Figures:
        return {SECONDS: fresh.read_all(rig, daemon, **reads).seconds} | fresh.cost(rig)

    return fresh.against_direct(rig, work)


def scattered_ranges(rig: Rig) -> Series:
    # The odd byte keeps the ranges from lining up with the daemon's checksum chunks.
    piece_size = 8 * KIB + 1
    reads = fresh.folder("scattered", 1, 10 * GIB // piece_size * piece_size)
    return _one_reader(rig, **reads, piece_size=piece_size, order="shuffled", subset=rig.scaled(100))


def shuffled_records(rig: Rig) -> Series:
    reads = fresh.folder("records", 1, rig.scaled(6400) * 20_000) | {"piece_size": 20_000, "order": "shuffled"}
    return fresh.against_direct(rig, partial(fresh.cost_of_reads, rig, **reads, readers=8))


def abandoned_downloads(rig: Rig, objects: int) -> Series:
    """Each asks from an offset to the end, takes 100 bytes and hangs up. Most objects get one such download."""
    reads = fresh.folder("abandoned", 1000, 256 * MIB) | {"piece_size": MIB, "order": "shuffled"}
    return _one_reader(rig, **reads, subset=objects, take=100)
