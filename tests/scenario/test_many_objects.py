"""A cache of very many tiny objects needs no memory for each, and no scan at the start. Run with -s for the figures."""

import time

import pytest

from tests.support import HIT, KIB, MIB, STALE, put_unnumbered, sampling


@pytest.mark.unsanitized
@pytest.mark.parametrize("count", [1500, pytest.param(200_000, marks=pytest.mark.slow)])
@pytest.mark.timeout(1800)
def test_tiny_objects_cost_no_memory_and_no_time_at_a_restart(gcs, make_cache, count):
    cache = make_cache(cache_size=f"{16 + count // 500}M", memory="32M", metadata_ttl="1h")
    versions = put_unnumbered(gcs, count, KIB)

    with sampling(cache.memory_usage) as memory:
        assert cache.command("warm", "gs://data/", timeout=1700).returncode == 0
        cache.wait_for_disk()
    metrics = cache.metrics()
    cache.kill()
    gcs.log.clear()

    started = time.monotonic()
    cache.start()
    assert cache.verify(versions[count // 2]) == STALE
    delay, memory_at_start = time.monotonic() - started, cache.memory_usage()

    print(
        f"\n{count} objects: answered {delay:.3f} s after the start, with {memory_at_start / MIB:.1f} MiB;"
        f" at most {max(memory) / MIB:.1f} MiB while filling; bytes of disk for each:"
        f" {metrics['disk_written_bytes_total'] / count:.0f} of data, {metrics['index_bytes'] / count:.0f} of index"
    )
    assert delay < 10
    assert max(memory) <= 32 * MIB
    assert metrics["disk_written_bytes_total"] < count * 1.5 * KIB
    assert {cache.verify(version) for version in versions[:: count // 300]} <= {STALE, HIT}
    assert gcs.data_bytes_sent() == 0
