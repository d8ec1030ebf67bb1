"""The conditions of a measurement."""

import contextlib
import os
import platform
import re
import subprocess
from pathlib import Path

from bench.suite.processes import REPOSITORY, Failure, run


def _first_match(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    return found[1] if found else "unknown"


def _version(*command: str) -> str:
    with contextlib.suppress(FileNotFoundError):
        finished = subprocess.run(command, capture_output=True, text=True)
        return _first_match(r"(\d+(?:\.\d+)+)", finished.stdout + finished.stderr)
    return "not installed"


def describe(scratch: Path) -> str:
    processor = _first_match(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    file_system, device = run(["findmnt", "-no", "FSTYPE,SOURCE", "--target", scratch]).split()[-2:]
    congestion_control = Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    # Built from source, it cannot tell its own version.
    gcsfuse = _first_match(r"gcsfuse/v3@v([\d.]+)", (REPOSITORY / "tests/clients/install").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} CPUs ({processor}), {memory:.0f} GiB of RAM, {file_system} on {device}, "
        f"Linux {platform.release().split('-')[0]}, TCP {congestion_control}. nginx {_version('nginx', '-v')}, "
        f"Varnish {_version('varnishd', '-V')}, fio {_version('fio', '--version')}, "
        f"gcsfuse {gcsfuse}."
    )


def commit() -> str:
    with contextlib.suppress(Failure, FileNotFoundError):
        return run(["git", "-C", REPOSITORY, "describe", "--always", "--dirty"]).strip()
    return "unknown"


class CpuMeter:
    """Finds how much CPU time went elsewhere. Only children that have ended count as ours."""

    def __init__(self) -> None:
        self._foreign, self._total = self._read()

    def disturbance_percent(self) -> float:
        foreign, total = self._read()
        return max(0, 100 * (foreign - self._foreign) / (total - self._total))

    @staticmethod
    def _read() -> tuple[float, float]:
        ticks = map(int, Path("/proc/stat").read_text().split()[1:9])
        user, nice, system, idle, io_wait, irq, soft_irq, stolen = (tick / os.sysconf("SC_CLK_TCK") for tick in ticks)
        busy = user + nice + system + irq + soft_irq + stolen
        return busy - sum(os.times()[:4]), busy + idle + io_wait
