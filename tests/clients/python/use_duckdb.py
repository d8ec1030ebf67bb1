"""DuckDB, which speaks S3's dialect of the XML API."""

import sys

import duckdb

extensions = {"extension_directory": f"{sys.prefix}/duckdb/extensions", "autoinstall_known_extensions": False}
# conda-forge builds the extension, so it lacks DuckDB's own signature.
database = duckdb.connect(config=extensions | {"allow_unsigned_extensions": True})
database.execute("LOAD httpfs; SET enable_external_file_cache = false")


def execute(statement):
    database.execute(statement)


def write_table(url, rows, label):
    database.execute(f"COPY (SELECT range AS id, '{label}' AS label FROM range({rows})) TO '{url}'")


def summarise(url, first_id):
    query = f"SELECT sum(id), list_sort(list(DISTINCT label)) FROM '{url}*.parquet' WHERE id >= {first_id}"
    id_sum, labels = database.execute(query).fetchone()
    return {"id_sum": id_sum, "labels": labels}
