"""The benchmarks' own checks: a figure must not come from wrong bytes, nor a verdict from the wrong comparison."""

import json
import subprocess
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from bench.suite import chart, report
from bench.suite.results import MEDIAN_LATENCY, THROUGHPUT, WAITING, Result
from bench.suite.rig import Origin
from bench.suite.rows import ROWS
from tests.support import MIB, Client
from tests.support.program import BINARY

pytestmark = pytest.mark.unsanitized

PROGRAMS = BINARY.parent / "bench"
NAME = f"{2 * MIB}/object"


@pytest.fixture
def right_bytes(tmp_path):
    origin = Origin(PROGRAMS / "origin", tmp_path, (), tls=False)
    yield Client(origin.url).get(f"bench/{NAME}").body
    origin.stop()


@pytest.mark.parametrize(("mode", "damaged_offset"), [("--check-every-byte", MIB + 12345), ("--skim", 2 * MIB - 1)])
def test_load_accepts_only_the_right_bytes(make_origin, right_bytes, mode, damaged_offset):
    server = make_origin(require_token=False)
    server.create_bucket("bench")

    def load(data):
        server.put(f"bench/{NAME}", bytes(data))
        options = [f"--port={urlsplit(server.url).port}", f"--names={NAME}", f"--object-size={2 * MIB}", mode]
        return subprocess.run([PROGRAMS / "load", *options], capture_output=True, text=True)

    damaged = bytearray(right_bytes)
    damaged[damaged_offset] ^= 1

    assert json.loads(load(right_bytes).stdout)["bytes"] == 2 * MIB
    assert "wrong bytes" in load(damaged).stderr
    assert "wrong status or length" in load(right_bytes[:-1]).stderr


@pytest.mark.parametrize(
    ("name", "figure", "medians", "met"),
    [
        ("ram-1m", THROUGHPUT, {"gcscache": 90, "nginx, slice 1m": 50, "nginx, slice 8m": 100}, True),
        ("ram-1m", THROUGHPUT, {"gcscache": 80, "nginx, slice 1m": 50, "nginx, slice 8m": 100}, False),
        ("ssd-1m", THROUGHPUT, {"gcscache": 80, "nginx": 100, "fio": 90}, True),
        ("ssd-1m", THROUGHPUT, {"gcscache": 80, "nginx": 100, "fio": 100}, False),
        ("mixed", MEDIAN_LATENCY, {"gcscache": 1, "nginx, slice 1m": 4, "nginx, slice 8m": 40}, False),
        ("mixed", MEDIAN_LATENCY, {"gcscache": 1, "nginx, slice 1m": 6, "nginx, slice 8m": 40}, True),
        ("training-files", WAITING, {"warm": 2, "direct": 60}, True),
        ("training-files", WAITING, {"warm": 2, "direct": 40}, False),
    ],
)
def test_verdict_is_against_the_peer_at_its_best(tmp_path, name, figure, medians, met):
    (row,) = [row for row in ROWS if row.name == name]
    series = {who: [{figure: value} for value in (median / 2, median, median * 9)] for who, median in medians.items()}
    Result(series, [], "date", "commit", "machine", 0).save(tmp_path / "row.json")
    measured = [(row, Result.load(tmp_path / "row.json"))]

    assert ("| yes |" if met else "| **no** |") in report.full_report(measured)
    bars = ElementTree.fromstring(chart.draw(measured)).findall("{*}rect[@x]")
    assert len(bars) == (1 if row.against else 0)
