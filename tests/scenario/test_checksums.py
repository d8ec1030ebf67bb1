"""An object that fails GCS's CRC32C is neither completed nor kept."""

import http.client
import io

import pytest
from google.api_core.exceptions import Conflict
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from tests.origin import FlipByte
from tests.support import HIT, KIB, MIB, wait_until

CUT = (http.client.IncompleteRead, ConnectionError)


@pytest.mark.parametrize("size", [1, 20 * KIB, MIB])
@pytest.mark.parametrize("is_ranged", [False, True], ids=["whole", "range"])
def test_damaged_small_object_is_fetched_again_before_the_answer(gcs, cache, size, is_ranged):
    version = gcs.put_synthetic("data/sample", size)
    gcs.inject(FlipByte(0))

    cache.verify(version, (0, 1) if is_ranged else None)

    assert cache.metric("upstream_checksum_errors_total") == 1
    assert cache.verify(version) == HIT


def test_small_object_that_is_always_damaged_gives_an_error_and_is_not_kept(gcs, cache):
    version = gcs.put_synthetic("data/sample", 20 * KIB)

    with gcs.inject(FlipByte(), times=None):
        assert cache.get(version.path).status >= 400

    cache.restart()
    assert cache.verify(version) != HIT


@pytest.mark.concurrent
@pytest.mark.parametrize("offset", [0, 5 * MIB, 11 * MIB], ids=["start", "middle", "end"])
@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_damaged_large_object_is_cut_and_not_kept(gcs, cache, offset, restarts):
    version = gcs.put_synthetic("data/shard", 12 * MIB)
    gcs.inject(FlipByte(), "GET", covering=offset)

    # Damage that is found before the first byte has gone out is mended instead.
    with gcs.hold_next_response(covering=version.size - 1) as gate, cache.download(version.path) as download:
        download.read(KIB)
        gate.open()
        with pytest.raises(CUT):
            download.read()

    assert cache.metric("upstream_checksum_errors_total") == 1
    if restarts:
        cache.restart()
    cache.verify(version)


def test_damage_is_found_when_the_object_is_read_in_ranges(gcs, cache):
    version = gcs.put_synthetic("data/shard", 4 * MIB)
    gcs.inject(FlipByte(0), operation="read", covering=0)

    def read_block(index):
        try:
            return cache.get(version.path, (index * MIB, (index + 1) * MIB)).status == 206
        except CUT:
            return False

    assert not all(read_block(index) for index in range(4))
    assert cache.metric("upstream_checksum_errors_total") == 1
    cache.verify(version)


def test_python_client_cannot_resume_its_way_to_a_damaged_file(gcs, cache, background):
    version = gcs.put_synthetic("data/shard", 12 * MIB)
    client = storage.Client("test", AnonymousCredentials(), client_options={"api_endpoint": cache.url})
    gcs.inject(FlipByte(0), operation="read", covering=0)
    file = io.BytesIO()

    with gcs.hold_next_response(operation="read", covering=version.size - 1):
        download = background(client.bucket("data").blob("shard").download_to_file, file)
        wait_until(file.tell, "the damaged byte is in the file")

    with pytest.raises(Conflict):
        download.result()
    assert cache.metric("upstream_checksum_errors_total") == 1
    assert client.bucket("data").blob("shard").download_as_bytes() == version.read(0, version.size)
