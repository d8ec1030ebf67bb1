"""The client of the benchmark's column reads. DuckDB has a Python of its own, so each command imports what it needs.

write FILE...              writes the files, and prints the sum of the column that is read
LIBRARY URL BUCKET/NAME... prints that sum as duckdb, pyarrow or gcsfs reads it from the server, and the time taken"""

import importlib
import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

_COLUMN = "c13"
# Files of 32 MiB, in which a column is 16 chunks of 64 KiB.
_COLUMNS, _ROW_GROUPS, _GROUP_ROWS = 32, 16, 8192

Query = Callable[[list[str]], int]


def write(files: list[str]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows, randomness, total = _ROW_GROUPS * _GROUP_ROWS, random.Random(0), 0
    for file in files:
        buffers = (pa.py_buffer(randomness.randbytes(8 * rows)) for _ in range(_COLUMNS))
        table = pa.table({f"c{n}": pa.Array.from_buffers(pa.int64(), rows, [None, b]) for n, b in enumerate(buffers)})
        pq.write_table(table, file, row_group_size=_GROUP_ROWS, compression="none", use_dictionary=False)
        total += sum(table[_COLUMN].to_pylist())
    return total


def open_duckdb(url: str) -> Query:
    extensions = {"extension_directory": f"{sys.prefix}/duckdb/extensions", "autoinstall_known_extensions": False}
    # conda-forge builds the extension, so it lacks DuckDB's own signature.
    database = importlib.import_module("duckdb").connect(config=extensions | {"allow_unsigned_extensions": True})
    endpoint = url.removeprefix("http://")
    database.execute(f"LOAD httpfs; CREATE SECRET (TYPE gcs, ENDPOINT '{endpoint}', USE_SSL false, URL_STYLE 'path')")

    def query(paths: list[str]) -> int:
        urls = [f"gs://{path}" for path in paths]
        return int(database.execute(f"SELECT sum({_COLUMN}) FROM read_parquet({urls})").fetchone()[0])

    return query


def _query_on(filesystem: Any) -> Query:
    import pyarrow.parquet as pq

    return lambda paths: sum(pq.read_table(paths, columns=[_COLUMN], filesystem=filesystem)[_COLUMN].to_pylist())


def open_pyarrow(url: str) -> Query:
    from pyarrow.fs import GcsFileSystem

    return _query_on(GcsFileSystem(anonymous=True, scheme="http", endpoint_override=url.removeprefix("http://")))


def open_gcsfs(url: str) -> Query:
    # Otherwise gcsfs asks Google's own gRPC host what kind of bucket it is.
    os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
    import gcsfs

    return _query_on(gcsfs.GCSFileSystem(token="anon", endpoint_url=url))


def main(command: str, *arguments: str) -> None:
    if command == "write":
        print(write(list(arguments)))
        return
    url, *paths = arguments
    query = {"duckdb": open_duckdb, "pyarrow": open_pyarrow, "gcsfs": open_gcsfs}[command](url)
    started = time.monotonic()
    print(json.dumps({"sum": query(paths), "seconds": time.monotonic() - started}), flush=True)
    os._exit(0)  # pyarrow's threads can abort the interpreter's shutdown if they still hold Python files.


if __name__ == "__main__":
    main(*sys.argv[1:])
