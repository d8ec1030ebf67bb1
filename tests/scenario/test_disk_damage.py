"""Cache files that have been damaged, while the daemon is stopped or under its feet, never reach a client."""

import os
import random
import re
import shutil

import pytest

from tests.support import KIB, MIB, MISS, STALE, put_unnumbered, read_onto_disk, wait_until

PAGE = 4 * KIB


def overwrite(path, data, offset=0):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path):
    """A bit in every kibibyte, so that each object and each page of the index has one."""
    data, choices = bytearray(path.read_bytes()), random.Random(1)
    for start in range(0, len(data), KIB):
        data[start + choices.randrange(min(KIB, len(data) - start))] ^= 1 << choices.randrange(8)
    overwrite(path, data)


def zero(path):
    overwrite(path, bytes(path.stat().st_size))


def garbage(path):
    overwrite(path, random.Random(1).randbytes(path.stat().st_size))


def garbage_behind_the_header(path):
    overwrite(path, random.Random(1).randbytes(path.stat().st_size - 2 * PAGE), 2 * PAGE)


def shift(path):
    """Leaves every byte valid, but in another's place."""
    data = path.read_bytes()
    overwrite(path, data[MIB:] + data[:MIB])


def truncate(path):
    os.truncate(path, min(path.stat().st_size // 8, 2 * PAGE))


def empty(path):
    os.truncate(path, 0)


def delete(path):
    path.unlink()


DAMAGES = [
    *((name, harm) for name in ("segments", "data.mdb", "state") for harm in (flip, zero, truncate, delete)),
    ("segments", shift),
    ("data.mdb", empty),
    ("data.mdb", garbage),
    ("data.mdb", garbage_behind_the_header),
]
DAMAGE_IDS = [f"{name}-{harm.__name__}" for name, harm in DAMAGES]
COUNTERS = {"segments": "disk_checksum_errors_total", "data.mdb": "index_errors_total"}


@pytest.fixture
def cache(make_cache):
    return make_cache(cache_size="24M", memory="32M", metadata_ttl="forever")


@pytest.fixture
def versions(gcs, cache):
    """On the disk of a daemon that has stopped."""
    versions = put_unnumbered(gcs, 2, 2 * MIB + 5, "data/large/") + put_unnumbered(gcs, 2, 100 * KIB, "data/medium/")
    read_onto_disk(cache, versions)
    small = put_unnumbered(gcs, 30, 3 * KIB, "data/small/")
    read_all(cache, small)
    cache.stop()
    return versions + small


def read_all(cache, versions):
    """A part of the first object too, since that is read from disk in another way."""
    with cache.session() as client:
        client.verify(versions[0], (2 * KIB, 3 * KIB))
        return {client.verify(version) for version in versions}


def assert_it_heals(gcs, cache, versions):
    cache.restart()
    read_onto_disk(cache, versions[:4])
    read_all(cache, versions)
    cache.restart()
    gcs.log.clear()
    read_all(cache, versions)
    assert gcs.data_bytes_sent() == 0


@pytest.mark.parametrize(("name", "harm"), DAMAGES, ids=DAMAGE_IDS)
def test_damage_while_stopped_is_reported_and_costs_a_fetch(gcs, cache, versions, name, harm):
    harm(cache.cache_dirs[0] / name)
    cache.start()

    read_all(cache, versions)

    cache.wait_for_log("damaged|afresh")
    if name in COUNTERS:
        cache.wait_for_metric(COUNTERS[name])
    assert_it_heals(gcs, cache, versions)


@pytest.mark.parametrize(("name", "harm"), DAMAGES, ids=DAMAGE_IDS)
def test_damage_while_running_is_reported_and_costs_a_fetch(gcs, cache, versions, name, harm):
    cache.start()
    cache.wait_for_disk()
    harm(cache.cache_dirs[0] / name)

    read_all(cache, versions)

    if name in COUNTERS and harm is not delete:  # a file that is open outlives its name
        cache.wait_for_log("damaged")
        cache.wait_for_metric(COUNTERS[name])
    assert_it_heals(gcs, cache, versions)


def test_directory_removed_while_running_is_made_again_at_the_next_start(gcs, cache, versions):
    cache.start()
    shutil.rmtree(cache.cache_dirs[0])

    read_all(cache, versions + put_unnumbered(gcs, 2, MIB))

    assert_it_heals(gcs, cache, versions)


def test_one_flipped_bit_costs_one_block(gcs, cache, versions):
    segments = cache.cache_dirs[0] / "segments"
    wanted = versions[1].read(MIB + 500 * KIB, MIB + 501 * KIB)
    overwrite(segments, bytes([wanted[0] ^ 1]), segments.read_bytes().index(wanted))
    cache.start()
    gcs.log.clear()

    read_all(cache, versions)

    assert (gcs.data_bytes_sent(), cache.metric("disk_checksum_errors_total")) == (MIB, 1)
    cache.restart()
    read_all(cache, versions)
    assert gcs.data_bytes_sent() == MIB


@pytest.mark.concurrent
def test_damage_that_keeps_coming_under_load_never_shows(gcs, make_cache, background):
    cache = make_cache(cache_size="16M", memory="16M")
    versions = put_unnumbered(gcs, 12, MIB + 5, "data/large/") + put_unnumbered(gcs, 100, 10 * KIB, "data/small/")
    choices, is_over = random.Random(1), False

    def read_on(seed):
        while not is_over:
            read_all(cache, random.Random(seed).sample(versions, len(versions)))

    def scribble():
        for path in (cache.cache_dirs[0] / name for name in ["segments"] * 10 + ["data.mdb"]):
            try:
                overwrite(path, choices.randbytes(8), choices.randrange(max(path.stat().st_size - 8, 1)))
            except FileNotFoundError:
                continue  # the index is being replaced
        metrics = cache.metrics()
        return metrics["index_errors_total"] >= 1 and metrics["disk_checksum_errors_total"] >= 3

    readers = [background(read_on, seed) for seed in range(3)]
    try:
        wait_until(scribble, "the daemon has met both kinds of damage", timeout=90)
    finally:
        is_over = True
    for reader in readers:
        reader.result()


def test_host_crash_that_lost_and_scrambled_pages_starts_afresh(gcs, cache, versions):
    directory, choices = cache.cache_dirs[0], random.Random(1)
    synced = {path: path.read_bytes() for path in (directory / "segments", directory / "data.mdb")}
    cache.start()
    assert cache.put(versions[-1].path, b"new").status == 200
    versions[-1] = gcs.object(versions[-1].path)
    read_onto_disk(cache, [versions[-1], *put_unnumbered(gcs, 4, MIB)])
    cache.kill()

    for path, old in synced.items():
        for start in range(0, len(old), PAGE):
            overwrite(path, choices.choice([b"", old[start : start + PAGE], bytes(PAGE)]), start)
    # The worst case: an index that looks as it did after the clean stop, and knows nothing of the write.
    for index in (None, synced[directory / "data.mdb"]):
        if index:
            overwrite(directory / "data.mdb", index)
        state = directory / "state"
        state.write_text(re.sub(r"open-in-boot \S+", "open-in-boot 0e9a7a52-another-boot", state.read_text()))
        cache.start()

        assert {cache.verify(version) for version in versions} == {MISS}
        assert cache.metric("index_errors_total") == cache.metric("disk_checksum_errors_total") == 0
        cache.kill()

    assert cache.log.count("was open when the machine stopped") == 2


def test_clean_stop_leaves_no_boot_id_for_a_reboot_to_contradict(cache, versions):
    assert re.search(r"^open-in-boot none\b", (cache.cache_dirs[0] / "state").read_text(), re.MULTILINE)


def test_unknown_format_is_left_untouched_and_reads_are_served(gcs, cache, versions):
    def contents():
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in cache.cache_files()}

    (cache.cache_dirs[0] / "state").write_text("gcscache-format 2\nwhatever comes next\n")
    before = contents()
    cache.start()

    assert {cache.verify(version) for version in versions} == {MISS}
    assert [disk["degraded"] for disk in cache.status()["disks"]] == [True]
    cache.stop()
    assert re.search("format 2.* untouched.* uncached", cache.log)
    assert contents() == before


def test_directories_that_change_places_keep_one_index_and_revive_nothing(gcs, make_cache, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    cache = make_cache(cache_dir=[a, b], metadata_ttl="forever")
    read_onto_disk(cache, [gcs.put("data/latest", b"old")])

    cache.restart(cache_dir=[b, a])
    assert cache.put("data/latest", b"new").status == 200
    assert [path.parent for path in cache.cache_files() if path.name == "data.mdb"] == [b]

    cache.restart(cache_dir=[a, b])
    assert cache.get("data/latest").body == b"new"


def test_second_directory_wiped_costs_only_its_share(gcs, make_cache, tmp_path):
    cache = make_cache(cache_dir=[tmp_path / name for name in "ab"])
    versions = put_unnumbered(gcs, 8, MIB)
    read_onto_disk(cache, versions)
    cache.stop()
    shutil.rmtree(tmp_path / "b")
    cache.start()

    statuses = [cache.verify(version) for version in versions]

    assert statuses.count(STALE) == statuses.count(MISS) == 4
    assert cache.metric("disk_checksum_errors_total") == 0
