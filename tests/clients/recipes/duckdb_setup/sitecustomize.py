"""Lets DuckDB's default connection load conda-forge's httpfs, as use_duckdb.py does, instead of downloading it."""

import sys

import duckdb

extensions = {"extension_directory": f"{sys.prefix}/duckdb/extensions", "autoinstall_known_extensions": False}
duckdb.set_default_connection(duckdb.connect(config=extensions | {"allow_unsigned_extensions": True}))
