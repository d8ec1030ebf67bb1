"""What a group of peers gains, and what its members' faults cost."""

import contextlib
import mmap
import random
import signal
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from bench.suite import fresh
from bench.suite.nodes import Node, NodeReading, fresh_nodes, read_together, settle, wait_for_group
from bench.suite.processes import KIB, MIB, Failure
from bench.suite.results import (
    CHECKS,
    COPIES_FETCHED,
    COPIES_SENT,
    CPU_TIME,
    FAILURES,
    HIT_RATIO,
    MEDIAN_LATENCY,
    SECONDS,
    SLOWEST_READ,
    THROUGHPUT,
    Figures,
    Series,
)
from bench.suite.rig import Rig
from tests.support import placement

_MODEL_LINK_RATE = 100_000_000
_LINK_RATE = 400_000_000
_DEFAULT_TTL_SECONDS = 60

# The defaults are shares of the machine, which here all nodes have in common.
_NODE = {"memory": "256M", "cache_size": "256M"}

# For datasets. RAM is small beside the disk, or it would flatter the hit ratios.
_DISK_SIZE = 128 * MIB
_SMALL_NODE = {"memory": "32M", "cache_size": _DISK_SIZE}
_SAMPLE_SIZE = 256 * KIB


def _runs(rig: Rig, run_once: Callable[[], Figures]) -> Series:
    return rig.interleave({"gcscache": run_once}, rounds=1)


def _fetched(rig: Rig) -> int:
    fresh.wait_until_quiet(rig.origin.served)
    return rig.origin.served()["bytes"]


def _claim_free_memory(size: int) -> None:
    """A VM may give its free pages back to its host. Getting them again would take most of the CPUs of a short run."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, mmap.PAGESIZE):
            memory[offset] = 1


def _load_everywhere(rig: Rig, count: int, size: int, are_peers: bool) -> Figures:
    with fresh_nodes(rig, [_NODE] * count, _MODEL_LINK_RATE, are_peers) as nodes:
        _claim_free_memory(count * size * 3 // 2)
        started = time.monotonic()
        read_together([(node, [0]) for node in nodes], names=f"{size}/model", object_size=size)
        seconds = time.monotonic() - started
        return {
            THROUGHPUT: count * size / seconds / 1e6,
            SECONDS: seconds,
            COPIES_FETCHED: _fetched(rig) / size,
            COPIES_SENT: max(node.host.bytes_sent() for node in nodes) / size,
        }


def cold_model(rig: Rig) -> Series:
    load = partial(_load_everywhere, rig, 8, rig.scaled(128 * MIB))
    return rig.interleave({"gcscache": partial(load, True), "alone": partial(load, False)}, rounds=1)


def hot_object(rig: Rig) -> Series:
    return _runs(rig, partial(_load_everywhere, rig, 32, 16 * MIB, True))


def disk_hits(rig: Rig, size: int) -> Series:
    """One node holds a dataset on its disk. The other has no room for copies, as in a group whose disks are full."""
    # A guess at the next name would be a miss.
    settings = [{"memory": "64M", "cache_size": disk, "read_ahead": "no"} for disk in ("1G", "8M")]
    with fresh_nodes(rig, settings, _LINK_RATE) as (owner, asker):
        names = [owner.host.name, asker.host.name]
        candidates = range(2 * 256 * MIB // size)
        owned = [n for n in candidates if placement.owner(names, f"bench/{size}/hit-{n:06}") == owner.host.name]
        random.Random(0).shuffle(owned)
        reads = {"names": f"{size}/hit-######", "object_size": size}
        for node in (owner, owner, asker):
            read_together([(node, owned)], **reads, readers=min(16, 8 * MIB // size))
            settle(rig, [owner, asker])
        rig.flush_disk()

        def cpu_seconds() -> float:
            return owner.daemon.cpu_seconds() + asker.daemon.cpu_seconds()

        def hits(node: Node) -> Figures:
            fetched, from_disk, cpu = _fetched(rig), owner.daemon.disk_bytes_read(), cpu_seconds()
            reading = node.read(owned, **reads, skim=True)
            cpu = cpu_seconds() - cpu
            disk_share = (owner.daemon.disk_bytes_read() - from_disk) / reading.bytes
            if disk_share < 0.8 or _fetched(rig) - fetched > reading.bytes / 100:
                raise Failure(f"{disk_share:.0%} came from the owner's disk, and {_fetched(rig) - fetched} B from GCS")
            return {CPU_TIME: cpu * 1e3 / len(owned), MEDIAN_LATENCY: reading.p50_seconds * 1e3}

        return rig.interleave({"gcscache": partial(hits, asker), "local": partial(hits, owner)}, rounds=3)


@dataclass
class _Dataset:
    rig: Rig
    nodes: list[Node]
    count: int
    size: int
    epochs: int = 0

    def reshuffled(self) -> list[int]:
        self.epochs += 1
        return random.Random(self.epochs).sample(range(self.count), self.count)

    def read(self, numbers: Sequence[int], nodes: Sequence[Node] = (), **options: object) -> list[NodeReading]:
        """Deals the objects out to the nodes, as a distributed sampler does."""
        nodes = nodes or self.nodes
        shares = [(node, numbers[rank :: len(nodes)]) for rank, node in enumerate(nodes)]
        return read_together(shares, **fresh.folder("samples", self.count, self.size), readers=4, **options)

    def hit_percent(self, numbers: Sequence[int]) -> float:
        """A hit is a byte that the origin did not send, so wasted prefetching counts against it."""
        earlier = _fetched(self.rig)
        self.read(numbers)
        return 100 * (1 - (_fetched(self.rig) - earlier) / (len(numbers) * self.size))


@contextlib.contextmanager
def _after_two_epochs(rig: Rig, node_count: int, share_of_disks: float, **settings: object) -> Iterator[_Dataset]:
    with fresh_nodes(rig, [_SMALL_NODE | settings] * node_count, _LINK_RATE) as nodes:
        dataset = _Dataset(rig, nodes, int(share_of_disks * node_count * _DISK_SIZE / _SAMPLE_SIZE), _SAMPLE_SIZE)
        for _ in range(2):
            dataset.read(dataset.reshuffled())
            settle(rig, nodes)
        yield dataset


def third_epoch(rig: Rig, node_count: int, share_of_disks: float) -> Series:
    def run_once() -> Figures:
        with _after_two_epochs(rig, node_count, share_of_disks) as dataset:
            return {HIT_RATIO: dataset.hit_percent(dataset.reshuffled())}

    return _runs(rig, run_once)


def _served_bytes(nodes: Sequence[Node]) -> int:
    counters = [f"served_{source}_bytes_total" for source in ("ram", "disk", "peer", "upstream")]
    return sum(count for node in nodes for name, count in node.daemon.metrics().items() if name in counters)


def lost_member(rig: Rig, how: signal.Signals) -> Series:
    """The other nodes read the epoch. Only what they read after the signal counts toward the hit ratio."""

    def run_once() -> Figures:
        with _after_two_epochs(rig, 8, 0.8) as dataset, ThreadPoolExecutor(1) as thread:
            victim, *others = dataset.nodes
            total, served = dataset.count * dataset.size, _served_bytes(others)
            epoch = thread.submit(dataset.read, dataset.reshuffled(), others, count_failures=True, pace=10_000_000)
            while not epoch.done() and _served_bytes(others) - served < total / 4:
                time.sleep(0.05)
            fetched = rig.origin.served()["bytes"]
            victim.daemon.send_signal(how)
            remaining = total - (_served_bytes(others) - served)
            readings = epoch.result()
            return {
                HIT_RATIO: 100 * (1 - (_fetched(rig) - fetched) / remaining),
                FAILURES: sum(reading.unread for reading in readings),
                SLOWEST_READ: max(reading.slowest_seconds for reading in readings),
            }

    return _runs(rig, run_once)


def rolling_restart(rig: Rig) -> Series:
    """The load reads a quarter of the dataset, and would refill what that lost. The rest shows what was kept, so
    nothing may prefetch it."""

    def restart_each(nodes: Sequence[Node]) -> None:
        for node in nodes:
            node.stop()
            node.start()
            wait_for_group(nodes)

    def run_once() -> Figures:
        with _after_two_epochs(rig, 8, 0.8, dataset_prefetch="no") as dataset, ThreadPoolExecutor(1) as thread:
            order, quarter = dataset.reshuffled(), dataset.count // 4
            readings: list[NodeReading] = []
            restarts = thread.submit(restart_each, dataset.nodes)
            while not restarts.done():
                shuffled = random.Random(len(readings)).sample(order[:quarter], quarter)
                readings += dataset.read(shuffled, retry=True, pace=5_000_000)
            restarts.result()
            return {
                HIT_RATIO: dataset.hit_percent(order[quarter:]),
                FAILURES: sum(reading.unread for reading in readings),
                SLOWEST_READ: max(reading.slowest_seconds for reading in readings),
                "retries": sum(reading.retries for reading in readings),
            }

    return _runs(rig, run_once)


def epoch_after_ttl(rig: Rig) -> Series:
    def run_once() -> Figures:
        with fresh_nodes(rig, [_NODE] * 32, _LINK_RATE) as nodes:
            dataset = _Dataset(rig, nodes, count=16_000, size=4 * KIB)
            dataset.read(dataset.reshuffled())
            settle(rig, nodes)
            if rig.quick:
                for node in nodes:
                    urllib.request.urlopen(f"{node.daemon.url}/_gcscache/expire", b"", timeout=30).close()
            else:
                time.sleep(_DEFAULT_TTL_SECONDS)

            earlier = rig.origin.served()
            dataset.read(dataset.reshuffled())
            settle(rig, nodes)
            served = {name: count - earlier[name] for name, count in rig.origin.served().items()}
            return {CHECKS: 100 * served["requests"] / dataset.count, "listings": served["listings"]}

    return _runs(rig, run_once)
