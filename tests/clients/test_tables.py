"""The libraries that read Parquet."""

import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.clients import story
from tests.clients.driver import installed
from tests.support import GIB, MIB
from tests.support.program import ROOT

ROWS = 200_000


def parquet_round_trip(client, gcs, cache):
    id_sum = 2 * sum(range(120_000, ROWS))
    client.write_table("gs://data/table/part-0.parquet", ROWS, "first")
    client.write_table("gs://data/table/part-1.parquet", ROWS, "old")
    assert client.summarise("gs://data/table/", 120_000) == {"id_sum": id_sum, "labels": ["first", "old"]}

    client.write_table("gs://data/table/part-1.parquet", ROWS, "the new one")

    wanted = {"id_sum": id_sum, "labels": ["first", "the new one"]}
    assert client.summarise("gs://data/table/", 120_000) == wanted
    with story.served_from_cache(gcs, cache):
        assert client.summarise("gs://data/table/", 120_000) == wanted


def test_pyarrow(job, gcs, cache):
    client = job.python("pyarrow")
    story.everyday_work(client, job, gcs)
    parquet_round_trip(client, gcs, cache)


def test_download_that_pyarrow_abandons_on_each_open_is_not_completed(job, gcs, cache):
    table = gcs.put_synthetic("data/table", 100 * GIB)
    footer = (table.size - 1000, table.size)

    assert story.read(job.python("pyarrow"), job, "table", *footer) == table.read(*footer)

    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= 128 * MIB


@pytest.mark.slow
def test_obstore(job, gcs):
    story.everyday_work(job.python_with_extras("obstore"), job, gcs)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_data_frames(library, job, gcs, cache):
    parquet_round_trip(job.python_with_extras(library), gcs, cache)


@pytest.mark.slow
def test_duckdb_set_up_as_the_docs_say(job, gcs, cache):
    [secret] = re.findall(r"^CREATE SECRET .*", (ROOT / "docs/clients.md").read_text(), re.MULTILINE)
    client = job.python("duckdb", installed("duckdb/bin/python"))

    client.execute(secret.replace("127.0.0.1:7427", cache.url.removeprefix("http://")))

    parquet_round_trip(client, gcs, cache)


@pytest.mark.slow
def test_datasets_streaming(job, gcs, cache):
    rows = [{"id": number, "text": f"sentence {number}"} for number in range(3000)]
    for shard in range(3):
        part = rows[shard * 1000 : (shard + 1) * 1000]
        encoded = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(part), encoded, row_group_size=250)
        gcs.put(f"data/corpus/{shard}.parquet", encoded.getvalue())
        gcs.put(f"data/corpus/{shard}.json", "\n".join(map(json.dumps, part)).encode())
    client = job.python_with_extras("datasets", by_run=True)

    for file_format in ("parquet", "json"):
        assert client.stream(file_format, f"gs://data/corpus/*.{file_format}") == rows
        with story.served_from_cache(gcs, cache):
            assert client.stream(file_format, f"gs://data/corpus/*.{file_format}") == rows
