"""pyarrow, whose file system is Google's C++ client."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector, GcsFileSystem

fs = GcsFileSystem()


def download(prefix, directory):
    for info in fs.get_file_info(FileSelector(f"data/{prefix}")):
        with fs.open_input_stream(info.path) as reader:
            Path(directory, info.base_name).write_bytes(reader.read())


def read(name, start, end, file):
    with fs.open_input_file(f"data/{name}") as reader:
        Path(file).write_bytes(reader.read_at(int(end) - int(start), int(start)))


def upload(file, name):
    with fs.open_output_stream(f"data/{name}") as writer:
        writer.write(Path(file).read_bytes())


def copy(source, name):
    fs.copy_file(f"data/{source}", f"data/{name}")


def delete(name):
    fs.delete_file(f"data/{name}")


def write_table(url, rows, label):
    table = pa.table({"id": range(int(rows)), "label": [label] * int(rows), "weight": pc.random(int(rows))})
    pq.write_table(table, url, row_group_size=50_000)


def summarise(url, first_id):
    table = pq.read_table(url, columns=["id", "label"], filters=[("id", ">=", int(first_id))])
    return {"id_sum": pc.sum(table["id"]).as_py(), "labels": sorted(pc.unique(table["label"]).to_pylist())}
