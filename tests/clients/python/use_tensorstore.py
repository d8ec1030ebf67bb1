"""TensorStore."""

from pathlib import Path

import numpy as np
import tensorstore as ts

SIDE = 1024

store = ts.KvStore.open("gs://data/").result()


def use_grpc(endpoint):
    global store
    store = ts.KvStore.open({"driver": "gcs_grpc", "bucket": "data", "endpoint": endpoint}).result()


def _value(name):
    found = store.read(name).result()
    if found.state != "value":
        raise FileNotFoundError(name)
    return found.value


def download(prefix, directory):
    for key in (store / prefix).list().result():
        Path(directory, key.decode()).write_bytes(_value(prefix + key.decode()))


def read(name, start, end, file):
    """The key-value interface has no ranges in Python. Sharded arrays use them."""
    Path(file).write_bytes(_value(name)[int(start) : int(end)])


def upload(file, name):
    store.write(name, Path(file).read_bytes()).result()


def copy(source, name):
    store.write(name, _value(source)).result()


def delete(name):
    store.write(name, None).result()


def _open_array(url, **options):
    return ts.open({"driver": "zarr3", "kvstore": url}, **options).result()


def create_array(url):
    """Element (row, column) is row * SIDE + column."""
    layout = ts.ChunkLayout(read_chunk_shape=[128, 128], write_chunk_shape=[512, 512])
    array = _open_array(url, create=True, dtype=ts.int32, shape=[SIDE, SIDE], chunk_layout=layout)
    array.write(np.arange(SIDE * SIDE, dtype=np.int32).reshape(SIDE, SIDE)).result()


def fill_row(url, row, value):
    _open_array(url)[int(row)].write(int(value)).result()


_arrays = {}


def read_row(url, row):
    """Keeps the array open with a cache, which TensorStore revalidates with conditional reads."""
    if url not in _arrays:
        _arrays[url] = _open_array(url, context=ts.Context({"cache_pool": {"total_bytes_limit": 10**8}}))
    return _arrays[url][int(row)].read().result().tolist()


def read_row_afresh(url, row):
    return _open_array(url)[int(row)].read().result().tolist()
