"""obstore and polars, which are both built on Rust's object_store and speak only the XML API."""

from pathlib import Path

import obstore
import polars as pl
from obstore.store import GCSStore

store = GCSStore("data")


def download(prefix, directory):
    for found in obstore.list(store, prefix).collect():
        Path(directory, found["path"].removeprefix(prefix)).write_bytes(obstore.get(store, found["path"]).bytes())


def read(name, start, end, file):
    Path(file).write_bytes(obstore.get_range(store, name, start=int(start), end=int(end)))


def upload(file, name):
    obstore.put(store, name, Path(file))


def copy(source, name):
    obstore.copy(store, source, name)


def delete(name):
    obstore.delete(store, name)


def write_table(url, rows, label):
    pl.DataFrame({"id": range(int(rows))}).with_columns(label=pl.lit(label)).write_parquet(url, row_group_size=50_000)


def summarise(url, first_id):
    table = pl.scan_parquet(f"{url}*.parquet").filter(pl.col("id") >= int(first_id)).collect()
    return {"id_sum": table["id"].sum(), "labels": sorted(table["label"].unique())}
