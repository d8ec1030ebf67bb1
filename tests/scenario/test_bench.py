"""The benchmarks' own checks: a figure must not come from wrong bytes, nor a verdict from the wrong comparison."""

import contextlib
import json
import subprocess
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from bench.suite import chart, report
from bench.suite.processes import flags, run
from bench.suite.results import FETCHED, HIT_RATIO, MEDIAN_LATENCY, THROUGHPUT, WAITING, Result
from bench.suite.rig import Cores, Origin, Rig
from bench.suite.rows import ROWS
from tests.origin import ShortBody, Status
from tests.support import GIB, KIB, MIB, Client
from tests.support.program import BINARY, ROOT

pytestmark = pytest.mark.unsanitized

PROGRAMS = BINARY.parent / "bench"
NAME = f"{2 * MIB}/object"
FOLDER = "5/files-of-10000000/"


@pytest.fixture
def start_origin(tmp_path):
    def start(**options):
        origin = Origin(PROGRAMS / "origin", tmp_path, (), tls=False, **options)
        closing.callback(origin.stop)
        return origin

    with contextlib.ExitStack() as closing:
        yield start


@pytest.fixture
def right_bytes(start_origin):
    return Client(start_origin().url).get(f"bench/{NAME}").body


def run_load(**options):
    return run([PROGRAMS / "load", *flags(options)])


@pytest.mark.parametrize(
    ("mode", "damaged_offset"),
    [("--check-every-byte", MIB + 12345), ("--skim", 2 * MIB - 1), ("--pace=1000000000", 2 * MIB - 1)],
)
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


def test_load_counts_refused_and_cut_reads_if_told_to(make_origin, right_bytes):
    server = make_origin(require_token=False)
    server.put(f"bench/{NAME}", right_bytes)
    server.inject(Status(429))
    server.inject(ShortBody())
    reads = {"names": NAME, "object_size": 2 * MIB, "objects": 3, "readers": 3}

    reading = json.loads(run_load(port=server.port, **reads, check_every_byte=True, count_failures=True))

    assert (reading["reads"], reading["failures"], reading["finished"]) == (1, 2, False)


def test_load_retries_until_it_has_read_all_of_its_list(make_origin, right_bytes, tmp_path):
    server = make_origin(require_token=False)
    server.put(f"bench/{NAME}", right_bytes)
    server.inject(Status(503))
    server.inject(ShortBody())
    (tmp_path / "list").write_text("3\n0\n")
    reads = {"names": NAME, "object_size": 2 * MIB, "piece_size": MIB // 2, "list": tmp_path / "list"}

    reading = json.loads(run_load(port=server.port, **reads, check_every_byte=True, retry=True))

    assert (reading["reads"], reading["bytes"], reading["failures"], reading["finished"]) == (2, MIB, 2, True)
    assert [request.headers["range"].partition("-")[0] for request in server.requests()] == [
        *[f"bytes={3 * MIB // 2}"] * 3,
        "bytes=0",
    ]


def test_load_that_takes_a_part_asks_for_all_the_rest(make_origin, right_bytes):
    server = make_origin(require_token=False)
    server.put(f"bench/{NAME}", right_bytes)

    output = run_load(port=server.port, names=NAME, object_size=2 * MIB, piece_size=MIB, take=100)

    assert json.loads(output)["bytes"] == 200
    assert [request.headers["range"] for request in server.requests()] == ["bytes=0-", f"bytes={MIB}-"]


def test_subset_is_the_same_objects_in_another_order_for_each_seed():
    reads = {"names": "1/####", "object_size": 1, "objects": 1000, "order": "shuffled", "subset": 50}

    first, second = (run_load(**reads, seed=seed, print_names=True).split() for seed in (1, 2))

    assert first != second
    assert set(first) == set(second)
    assert len(set(first)) == 50
    assert max(first) > "gs://bench/1/0500"


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ({"prefix": FOLDER, "startOffset": f"{FOLDER}9997500"}, range(9_997_500, 10**7)),
        ({"prefix": f"{FOLDER}00012", "maxResults": 30}, range(1200, 1300)),
        ({"prefix": "5/", "startOffset": f"{FOLDER}0000007x", "endOffset": f"{FOLDER}0000011"}, range(8, 11)),
        ({"prefix": "6/", "startOffset": FOLDER}, range(0)),
    ],
)
def test_origin_lists_a_large_folder_by_prefix_offsets_and_pages(start_origin, query, numbers):
    client = Client(start_origin().url)

    pages = [client.list("bench", **query).json()]
    while token := pages[-1].get("nextPageToken"):
        pages.append(client.list("bench", **query, pageToken=token).json())

    assert [item["name"] for page in pages for item in page.get("items", [])] == [f"{FOLDER}{n:07}" for n in numbers]
    assert all(len(page["items"]) == query.get("maxResults", 1000) for page in pages[:-1])


def test_origin_tells_the_location_of_its_bucket(start_origin):
    client = Client(start_origin().url)

    for target in ("/storage/v1/b/bench", "/storage/v1/b/bench/storageLayout"):
        assert client.request("GET", target).json()["location"] == "US-CENTRAL1"


def test_origin_refuses_and_counts_requests_over_its_limit(start_origin):
    origin = start_origin(request_limit=1, retry_after=2)

    replies = [Client(origin.url).get("bench/10/x") for _ in range(20)]

    refused = [reply for reply in replies if reply.status == 429]
    admitted = len(replies) - len(refused)
    assert (replies[0].status, refused[0].headers["retry-after"]) == (200, "2")
    assert b"<Code>SlowDown</Code>" in refused[0].body
    counts = {"requests": 20, "throttled": len(refused), "listings": 0, "reads": admitted, "bytes": 10 * admitted}
    assert origin.served() == counts


def test_stream_that_is_not_read_leaves_the_link_to_the_others(start_origin, right_bytes):
    origin = start_origin(total_bandwidth=30_000_000)
    client = Client(origin.url)

    with client.session(receive_buffer=64 * KIB) as idle, idle.download(f"bench/{GIB}/unread"):
        assert client.get(f"bench/{NAME}").body == right_bytes
        assert origin.served()["bytes"] < len(right_bytes) + MIB


@pytest.mark.parametrize(
    ("name", "figure", "medians", "met"),
    [
        ("ram-1m", THROUGHPUT, {"gcscache": 96, "nginx, slice 1m": 50, "nginx, slice 8m": 100}, True),
        ("ram-1m", THROUGHPUT, {"gcscache": 80, "nginx, slice 1m": 50, "nginx, slice 8m": 100}, False),
        ("ssd-1m", THROUGHPUT, {"gcscache": 91, "nginx": 100, "fio": 200}, True),
        ("ssd-1m", THROUGHPUT, {"gcscache": 80, "nginx": 100, "fio": 80}, False),
        ("mixed", MEDIAN_LATENCY, {"gcscache": 1, "nginx, slice 1m": 4, "nginx, slice 8m": 40}, False),
        ("mixed", MEDIAN_LATENCY, {"gcscache": 1, "nginx, slice 1m": 6, "nginx, slice 8m": 40}, True),
        ("training-files", WAITING, {"gcscache": 2, "direct": 60}, True),
        ("training-files", WAITING, {"gcscache": 2, "direct": 40}, False),
        ("part-epochs", HIT_RATIO, {"gcscache": 48, "no prefetch": 50}, True),
        ("part-epochs", HIT_RATIO, {"gcscache": 46, "no prefetch": 50}, False),
        ("part-25", FETCHED, {"gcscache": 1500, "direct": 500}, True),
        ("part-25", FETCHED, {"gcscache": 1900, "direct": 500}, False),
        ("sparse-duckdb", FETCHED, {"gcscache": 50, "direct": 1}, True),
        ("sparse-duckdb", FETCHED, {"gcscache": 60, "direct": 1}, False),
    ],
)
def test_verdict_is_against_the_rival_at_its_best(tmp_path, name, figure, medians, met):
    (row,) = [row for row in ROWS if row.name == name]
    series = {who: [{figure: value} for value in (median / 2, median, median * 9)] for who, median in medians.items()}
    Result([series], [], "date", "commit", "machine", 0).save(tmp_path / "row.json")
    measured = [(row, Result.load(tmp_path / "row.json"))]

    assert ("| yes |" if met else "| **no** |") in report.full_report(measured)
    bars = ElementTree.fromstring(chart.draw(measured)).findall("{*}rect[@x]")
    assert len(bars) == (1 if figure in (THROUGHPUT, MEDIAN_LATENCY) else 0)


def test_score_is_the_median_of_the_runs_of_one_commit(tmp_path):
    (row,) = [row for row in ROWS if row.name == "cold-first"]
    for commit, own, direct in [("old", 900, 1), ("new", 100, 10), ("new", 1300, 100), ("new", 20, 1)]:
        series = {"gcscache": [{THROUGHPUT: own}], "direct": [{THROUGHPUT: direct}]}
        Result([series], [], "date", commit, "machine", 0).save(tmp_path / "row.json")
    measured = [(row, Result.load(tmp_path / "row.json"))]

    assert "| **13x** | 10 to 20 in 3 |" in report.headlines(measured)
    assert "| **13x** | 10 to 20 in 3 | 12x | yes |" in report.full_report(measured)


def test_without_rivals_only_the_subject_takes_turns(tmp_path):
    rig = Rig(BINARY.parent, BINARY, tmp_path, Cores((), (), ()), False, None, "own", contextlib.ExitStack())

    assert rig.interleave({"rival": pytest.fail, "own": dict}, rounds=2) == {"own": [{}, {}]}
    assert rig.interleave({"rival": pytest.fail}, rounds=2) == {}


def test_docs_have_what_the_simulation_of_a_group_gives():
    lines = run([PROGRAMS / "simulate_group", 64]).splitlines()

    assert sum(line.startswith("| 64 |") for line in lines) == 2
    assert set(lines) <= set((ROOT / "docs/cluster.md").read_text().splitlines())
