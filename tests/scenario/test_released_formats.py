"""What a release has written opens whole in every later one. The archives in released/ never change.

A new format adds one: run this file with GCSCACHE_KEEP_FORMAT=tests/scenario/released/format-N.tar.xz.
"""

import os
import tarfile
from pathlib import Path

import pytest

from tests.support import KIB, MIB, STALE, read_onto_disk

RELEASED = Path(__file__).with_name("released")
SETTINGS = {"cache_size": "32M", "memory": "32M"}


@pytest.fixture
def versions(gcs):
    """One of each kind of record. Their bytes repeat, so that the archives are small."""
    sizes = {"empty": 0, "packed": KIB, "aligned": 100 * KIB, "blocks": 2 * MIB + 5, "long/" * 120 + "name": 7}
    options = {"generation": 1700000000000001, "created": 1700000000000001, "metadata": {"colour": "blue"}}
    return [gcs.put(f"data/{name}", (name.encode() * size)[:size], **options) for name, size in sizes.items()]


def assert_it_opens_whole(archive, gcs, make_cache, versions):
    cache = make_cache(start=False, **SETTINGS)
    cache.cache_dirs[0].mkdir()
    with tarfile.open(archive) as files:
        for file in files:
            (cache.cache_dirs[0] / file.name).write_bytes(files.extractfile(file).read())
    gcs.log.clear()
    cache.start()

    assert {cache.verify(version) for version in versions if version.size} == {STALE}
    assert {cache.get(version.path).headers.get("x-goog-meta-colour") for version in versions} == {"blue"}
    assert gcs.data_bytes_sent() == 0


@pytest.mark.parametrize("number", [1])
def test_released_cache_directory_opens_whole(gcs, make_cache, versions, number):
    assert_it_opens_whole(RELEASED / f"format-{number}.tar.xz", gcs, make_cache, versions)


def test_copy_of_a_stopped_cache_opens_whole(gcs, make_cache, versions, tmp_path):
    cache = make_cache(**SETTINGS)
    read_onto_disk(cache, versions)
    cache.stop()

    archive = os.environ.get("GCSCACHE_KEEP_FORMAT", tmp_path / "copy.tar.xz")
    with tarfile.open(archive, "x:xz", preset=1) as files:
        for path in cache.cache_files():
            files.add(path, path.name)

    assert_it_opens_whole(archive, gcs, make_cache, versions)
