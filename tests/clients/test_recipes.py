"""Each recipe of docs/recipes.md works as it is printed, and downloads nothing the second time."""

import io
import os
import re
import socket
import tarfile
import tempfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.clients import story
from tests.clients.driver import SOURCES, installed
from tests.clients.recipe import SECTIONS, Node, commands
from tests.support import wait_until
from tests.support.own_network import ran_in_own_network

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

SAMPLES = sorted(f"sample {number}" for number in range(40))
SUM_OF_IDS = str(sum(range(4000)))


@pytest.fixture
def make_node(gcscache, gcs, cache, tmp_path):
    gcs.create_bucket("ml-training")
    return lambda heading, python="recipes", daemon=cache: Node(gcscache, daemon, tmp_path, heading, python)


@pytest.fixture
def numbers(gcs, make_node):
    for number in (1, 2, 3, 4):
        gcs.put(f"ml-training/train/{number}", str(number).encode())


@pytest.fixture
def tables(gcs, make_node):
    for part in range(4):
        encoded = io.BytesIO()
        pq.write_table(pa.table({"id": range(part * 1000, (part + 1) * 1000)}), encoded)
        gcs.put(f"ml-training/tables/{part}.parquet", encoded.getvalue())


@pytest.fixture
def twice(gcs, cache, make_node):
    """Runs a section in two directories, so that no library's own cache helps, and returns both outputs."""

    def run(heading, python="recipes", **variables):
        first = make_node(heading, python).run(*commands(heading), **variables)
        with story.served_from_cache(gcs, cache):
            return first, make_node(heading, python).run(*commands(heading), **variables)

    return run


def seen(output):
    """What model.py was given."""
    return sorted(re.findall(r"^seen (.*)", output, re.MULTILINE))


def last_line(output):
    return output.splitlines()[-1]


def put_in_format(gcs, node, name, prefix):
    directory = node.directory / "made"
    directory.mkdir()
    node.run(f"python -m make_data {name} made")
    for file in directory.iterdir():
        gcs.put(f"ml-training/{prefix}/{file.name}", file.read_bytes())


def wait_for_port(port):
    def is_open():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_open, f"port {port} is open", timeout=120)


def wait_for_ray(head, directory):
    def is_up():
        assert head.poll() is None
        return os.path.exists(f"{directory}/ray/ray_current_cluster")

    wait_until(is_up, "Ray's head is up", timeout=120)


def test_every_section_with_code_is_run_here():
    source = (SOURCES / "test_recipes.py").read_text()

    assert [heading for heading, text in SECTIONS.items() if "```" in text and f'"{heading}"' not in source] == []


def test_lightning_trains_on_while_it_saves_and_resumes_from_the_cache(gcs, cache, make_node, numbers):
    node = make_node("Lightning", "python")
    [train] = commands("Lightning")

    with gcs.hold_next_request(operation="upload") as gate, node.running(f"{train} >log", EPOCHS="2") as job:
        gate.wait_until_reached(timeout=240)
        wait_until(lambda: "total 20" in (node.directory / "log").read_text(), "the second epoch has ended")
        assert gcs.paths("ml-training/run-1/") == []
        gate.open()
        assert job.wait() == 0

    with story.served_from_cache(gcs, cache):
        assert seen(make_node("Lightning", "python").run(train, EPOCHS="3")) == ["total 30"]
    assert gcs.paths("ml-training/run-1/") == ["ml-training/run-1/last.ckpt"]


def test_torchrun_resumes_without_downloading_its_shards(gcs, make_node, numbers):
    node = make_node("torchrun", "python")

    assert [seen(node.run(*commands("torchrun"))) for _ in range(2)] == [["total 10"] * 2, ["total 20"] * 2]
    assert [gcs.data_bytes_sent(f"ml-training/run-2/1/__{rank}_0.distcp") for rank in (0, 1)] == [0, 0]
    assert len(gcs.paths("ml-training/run-2/")) == 6


def test_ray_data(request, twice, tables):
    if ran_in_own_network(request):
        return

    with tempfile.TemporaryDirectory() as short:  # Ray's sockets need a short path.
        assert [last_line(output) for output in twice("Ray Data", RAY_TMPDIR=short)] == [SUM_OF_IDS] * 2


def test_ray_cluster_reads_through_the_daemon_of_the_workers_node(request, gcs, make_cache, make_node, tables):
    if ran_in_own_network(request):
        return

    other_daemon = make_cache()
    head, other = make_node("Ray Data"), make_node("Ray Data", daemon=other_daemon)
    other.environment["PATH"] = f"{SOURCES}/recipes/ray_setup:{other.environment['PATH']}"
    make_token, start_head, start_other, job = commands("A Ray cluster")
    head.run(make_token)
    with (
        tempfile.TemporaryDirectory() as short,
        head.running(start_head, RAY_TMPDIR=short, RAY_OVERRIDE_RESOURCES='{"CPU": 0}') as started,
    ):
        wait_for_ray(started, short)
        with other.running(start_other, RAY_TMPDIR=short):
            assert last_line(head.run(job, RAY_TMPDIR=short)) == SUM_OF_IDS
            assert "Ray cluster that is already up" not in head.errors
            with story.served_from_cache(gcs, other_daemon):
                assert last_line(head.run(job, RAY_TMPDIR=short)) == SUM_OF_IDS


def test_run_warns_of_a_ray_cluster_that_was_started_without_it(request, make_node):
    if ran_in_own_network(request):
        return

    node = make_node("Ray Data")
    make_token, start_head, *_ = commands("A Ray cluster")
    node.run(make_token)
    with (
        tempfile.TemporaryDirectory() as short,
        node.running(start_head.removeprefix("gcscache run -- "), RAY_TMPDIR=short) as head,
    ):
        wait_for_ray(head, short)
        node.run("gcscache run -- python -c pass", RAY_TMPDIR=short)

    assert "Ray cluster that is already up" in node.errors


def test_dask(request, twice, tables):
    if not ran_in_own_network(request):
        assert [last_line(output) for output in twice("Dask")] == [SUM_OF_IDS] * 2


def test_dask_cluster_reads_through_the_daemon_of_the_workers_node(request, gcs, make_cache, make_node, tables):
    if ran_in_own_network(request):
        return

    other_daemon = make_cache()
    head, other = make_node("Dask"), make_node("Dask", daemon=other_daemon)
    start_scheduler, start_worker, job = commands("A Dask cluster")
    with head.running(start_scheduler), other.running(start_worker):
        wait_for_port(8786)
        assert last_line(head.run(job)) == SUM_OF_IDS
        with story.served_from_cache(gcs, other_daemon):
            assert last_line(head.run(job)) == SUM_OF_IDS


def test_dvc_pulls_what_it_pushed_without_downloading(gcs, cache, make_node):
    node, files = make_node("DVC"), story.dataset()
    (node.directory / "data").mkdir()
    for name, data in files.items():
        (node.directory / "data" / name).write_bytes(data)
    *push, pull = commands("DVC")

    node.run("dvc init --no-scm", *push, "rm -r data .dvc/cache", DVC_SITE_CACHE_DIR="site")
    with story.served_from_cache(gcs, cache):
        node.run(pull, DVC_SITE_CACHE_DIR="site")

    story.assert_same_files({file.name: file.read_bytes() for file in (node.directory / "data").iterdir()}, files)


def test_duckdb(twice, tables):
    outputs = twice("DuckDB", "duckdb", PYTHONPATH=str(SOURCES / "recipes/duckdb_setup"))

    assert [last_line(output) for output in outputs] == [SUM_OF_IDS] * 2


def test_webdataset(gcs, twice):
    for shard in range(4):
        encoded = io.BytesIO()
        with tarfile.open(fileobj=encoded, mode="w") as archive:
            for sample in SAMPLES[shard::4]:
                entry = tarfile.TarInfo(f"{sample}.txt")
                entry.size = len(sample)
                archive.addfile(entry, io.BytesIO(sample.encode()))
        gcs.put(f"ml-training/shards/{shard:03}.tar", encoded.getvalue())

    assert [seen(output) for output in twice("WebDataset")] == [SAMPLES] * 2


def test_litdata(gcs, cache, make_cache, make_node):
    node = make_node("LitData", "python")
    node.environment["PYTHONPATH"] += f":{installed('litdata')}"
    prepare, train = commands("LitData")

    # If the recipe stopped setting it, the SDK would go to Google.
    node.run(prepare, TMPDIR=str(node.directory), API_ENDPOINT_OVERRIDE=make_cache(start=False).url)
    with story.served_from_cache(gcs, cache):
        assert seen(node.run(train)) == SAMPLES


def test_mosaicml_streaming(gcs, make_node, twice):
    put_in_format(gcs, make_node("MosaicML Streaming", "mosaic"), "mds", "mds")

    assert [seen(output) for output in twice("MosaicML Streaming", "mosaic")] == [SAMPLES] * 2


def test_grain(gcs, make_node, twice):
    put_in_format(gcs, make_node("Grain"), "records", "records")

    assert [seen(output) for output in twice("Grain")] == [SAMPLES] * 2


def test_runai_model_streamer(gcs, make_node, twice):
    put_in_format(gcs, make_node("Run:ai model streamer"), "safetensors", "models/small")

    weights = ["large True 1000000", "small True 7"]
    assert [seen(output) for output in twice("Run:ai model streamer")] == [weights] * 2


@pytest.mark.parametrize("is_cached", [True, False], ids=["through-the-daemon", "directly"])
def test_logs_lose_all_but_their_last_flush(make_origin, make_cache, make_node, is_cached):
    origin = make_origin()
    node = make_node("Logs on gs:// lose lines", daemon=make_cache(origin))
    direct = {"STORAGE_EMULATOR_HOST": origin.url, "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}

    node.environment |= origin.tokens.environment | ({} if is_cached else direct)
    node.run(("gcscache run -- " if is_cached else "") + "python -m write_logs gs://data/logs")

    logs = [story.stored(origin, path) for path in origin.paths("data/logs/") if re.search("csv$|tfevents", path)]
    assert [(b"111" in log, b"222" in log) for log in logs] == [(False, True)] * 2
