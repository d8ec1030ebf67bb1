"""SIGHUP puts the file's rules in force without a restart."""

import re
import signal

import pytest

from tests.support import BYPASS, HIT, MIB, STALE, wait_until

UNCACHED = "[rule logs]\nprefix = gs://data/logs/\ncache = no\n"


def reload(cache, config):
    """Returns what the daemon logged."""
    earlier = len(cache.log)
    cache.settings["config"].write_text(config)
    cache.send_signal(signal.SIGHUP)
    wait_until(lambda: re.search("(reloaded the|keeping the present) rules.*\n", cache.log[earlier:]))
    return cache.log[earlier:]


def test_rules_and_ttls_change_and_the_cache_stays(gcs, make_cache):
    cache = make_cache(config="")
    log, other = gcs.put("data/logs/1", b"log"), gcs.put("data/other", b"other")
    cache.verify(log)
    cache.verify(other)

    assert "1 in force" in reload(cache, f"metadata-ttl = 0s\n{UNCACHED}")
    assert (cache.verify(log), cache.verify(other)) == (BYPASS, STALE)

    assert cache.put(log.path, b"newer").status == 200
    reload(cache, "metadata-ttl = forever\n")
    assert cache.get(log.path).body == b"newer"
    assert cache.verify(other) == HIT


def test_mistake_keeps_the_present_rules(gcs, make_cache):
    cache = make_cache(config=UNCACHED)

    assert 'gcscache.conf:1: unknown setting "cahce"; did you mean cache?' in reload(cache, "cahce = no\n")
    assert cache.verify(gcs.put("data/logs/1", b"log")) == BYPASS


def test_other_settings_are_named_and_wait_for_a_restart(make_cache):
    cache = make_cache(config="allow-host = a.invalid\n")

    logged = reload(cache, "allow-host = a.invalid\nread-only = yes\nworkers = 7\n")

    assert "a restart is needed to change read-only\n" in logged  # a flag sets workers
    assert cache.put("data/x", b"x").status == 200


@pytest.mark.concurrent
def test_reads_go_on_through_reloads(gcs, make_cache, background):
    cache = make_cache(config="")
    small, large = gcs.put("data/logs/small", b"small"), gcs.put_synthetic("data/logs/large", 16 * MIB)

    with cache.download(large.path) as download:
        for round_number in range(6):
            reads = [background(cache.verify, small) for _ in range(8)]
            reload(cache, "" if round_number % 2 else UNCACHED)
            assert all(read.result() for read in reads)
        download.expect(large)
