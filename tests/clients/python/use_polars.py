"""polars, whose copy of object_store ignores GOOGLE_BASE_URL unless it is passed on."""

import os

import polars as pl

OPTIONS = {"google_base_url": os.environ["GOOGLE_BASE_URL"]}


def write_table(url, rows, label):
    table = pl.DataFrame({"id": range(int(rows))}).with_columns(label=pl.lit(label))
    table.write_parquet(url, row_group_size=50_000, storage_options=OPTIONS)


def summarise(url, first_id):
    table = pl.scan_parquet(f"{url}*.parquet", storage_options=OPTIONS).filter(pl.col("id") >= int(first_id)).collect()
    return {"id_sum": table["id"].sum(), "labels": sorted(table["label"].unique())}
