"""obstore, which is built on Rust's object_store and speaks only the XML API."""

from pathlib import Path

import obstore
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
