"""What a row has measured. Each row has a JSON file of its own, so rows that ran at different times make one report."""

import dataclasses
import json
import statistics
from dataclasses import dataclass
from pathlib import Path

# The figures of one turn, by the heading of their column.
Figures = dict[str, float]
# Each contender's turns in one run.
Series = dict[str, list[Figures]]

READ_RATE = "reads/s"
THROUGHPUT = "MB/s"
MEDIAN_LATENCY = "p50 ms"
TAIL_LATENCY = "p99 ms"
COLD_SPEED = "cold MB/s"
WARM_SPEED = "warm MB/s"
HIT_RATIO = "% hits"
WAITING = "% waiting"
SERVER_BUSY = "server busy %"
LOAD_BUSY = "load busy %"
ORIGIN_BUSY = "origin busy %"
RESTORE_FETCHED = "MB fetched to restore"
START_TIME = "start-up s"
MEMORY_SHARE = "RAM, % of budget"
SECONDS = "s"
MISS_LATENCY = "small miss ms"
FETCHED = "MB fetched"
BYTES_PER_BYTE = "origin bytes per byte"
REQUESTS = "requests"
REQUESTS_PER_FILE = "requests per file"
THROTTLED = "% throttled"
FAILURES = "failed reads"
LINK_SHARE = "warm, % of link"
COPIES_FETCHED = "copies from the origin"
COPIES_SENT = "copies from the busiest node"
CPU_TIME = "CPU ms a read"
CPU_PER_GB = "CPU s per GB"
SLOWEST_READ = "slowest read s"
CHECKS = "requests, % of objects"
LOWER_IS_BETTER = {
    COPIES_SENT,
    CPU_PER_GB,
    CPU_TIME,
    CHECKS,
    MEDIAN_LATENCY,
    TAIL_LATENCY,
    WAITING,
    SECONDS,
    MISS_LATENCY,
    FETCHED,
    THROTTLED,
}
SPEEDS = {READ_RATE, THROUGHPUT, COLD_SPEED, WARM_SPEED, MEDIAN_LATENCY, TAIL_LATENCY, SECONDS, MISS_LATENCY}


@dataclass(frozen=True)
class Result:
    runs: list[Series]
    notes: list[str]
    date: str
    commit: str
    machine: str
    disturbance: float  # The percentage of all CPU time that went to the hypervisor or to other work.

    @property
    def contenders(self) -> list[str]:
        return list(self.runs[0])

    def each_run(self) -> list["Result"]:
        return [dataclasses.replace(self, runs=[run]) for run in self.runs]

    def turns(self, contender: str) -> list[Figures]:
        return [turn for run in self.runs for turn in run[contender]]

    def values(self, contender: str, figure: str) -> list[float]:
        return [turn[figure] for turn in self.turns(contender) if figure in turn]

    def median(self, contender: str, figure: str) -> float:
        return statistics.median(self.values(contender, figure))

    def save(self, path: Path) -> None:
        """Adds to the runs that the file has of the same commit and machine, and replaces any others."""
        whole = self
        if path.exists() and (old := Result.load(path)) and (old.commit, old.machine) == (self.commit, self.machine):
            disturbance = max(old.disturbance, self.disturbance)
            whole = dataclasses.replace(self, runs=old.runs + self.runs, disturbance=disturbance)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(dataclasses.asdict(whole), indent=1) + "\n")

    @staticmethod
    def load(path: Path) -> "Result":
        return Result(**json.loads(path.read_text()))
