"""What programs find in a mount: files, folders and their attributes."""

import gzip
import mmap
import os
import random
import signal
import stat
import subprocess
import uuid
from collections import Counter
from pathlib import Path

import pytest

from tests.support import KIB, MIB, wait_until
from tests.support.mount import drop_pages, failing_with, is_mounted, open_direct, read_mapped


def test_files_read_seek_map_and_stat_like_local_ones(gcs, mount):
    large = gcs.put_synthetic("data/set/large", 3 * MIB + 5)
    gcs.put("data/set/small", b"small")
    gcs.put("data/set/empty", b"")

    assert (mount / "set/small").read_bytes() == b"small"
    assert (mount / "set/empty").read_bytes() == b""
    with (mount / "set/large").open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as shared:
        assert os.pread(file.fileno(), 100, 3 * MIB) == large.read(3 * MIB, large.size)
        assert read_mapped(shared, MIB - 9, MIB + 9) == large.read(MIB - 9, MIB + 9)
        assert file.read() == large.read(0, large.size)

    status = (mount / "set/large").stat()
    assert (status.st_mode, status.st_size, status.st_uid) == (stat.S_IFREG | 0o444, large.size, os.getuid())
    assert status.st_mtime_ns == large.created * 1000
    assert (mount / "set").stat().st_mode == stat.S_IFDIR | 0o555
    assert {entry.name: entry.inode() for entry in os.scandir(mount / "set")}["large"] == status.st_ino
    assert (os.statvfs(mount.path).f_namemax, os.statvfs(mount.path).f_flag & os.ST_RDONLY) == (255, os.ST_RDONLY)
    with failing_with("ENOENT"):
        (mount / "set/missing").stat()
    with failing_with("ENOTDIR"):
        (mount / "set/small/inside").stat()


def test_every_kind_of_write_is_refused(gcs, mount):
    gcs.put("data/file", b"kept")
    file = mount / "file"

    for write in (
        lambda: file.write_bytes(b"new"),
        lambda: file.open("ab"),
        lambda: file.rename(mount / "other"),
        lambda: file.chmod(0o666),
        lambda: os.truncate(file, 0),
        file.unlink,
        (mount / "new").touch,
        (mount / "folder").mkdir,
    ):
        with failing_with("EROFS"):
            write()
    assert not os.access(file, os.W_OK)
    assert file.read_bytes() == b"kept"


def test_mount_shares_the_daemons_cache(gcs, cache, mount):
    version = gcs.put_synthetic("data/shard", 2 * MIB)
    cache.verify(version)
    gcs.log.clear()

    assert (mount / "shard").read_bytes() == version.read(0, version.size)
    assert gcs.data_bytes_sent() == 0


def test_large_reads_are_not_copied_through_the_mount(gcs, cache, mount):
    version = gcs.put_synthetic("data/shard", 2 * MIB)

    def is_spliced(read, offset):
        before = mount.bytes_copied("wchar")
        assert read(offset) == version.read(offset, min(offset + MIB, version.size))
        return mount.bytes_copied("wchar") - before < KIB

    with open_direct(mount / "shard") as read:
        for offset in (0, 4 * KIB, version.size - 300 * KIB):
            wait_until(lambda offset=offset: is_spliced(read, offset), "a read is spliced")  # unless the daemon pauses


def test_walk_then_reads_cost_a_listing_for_each_folder_and_a_request_for_each_file(gcs, cache, mount):
    paths = [f"{folder}/{name}" for folder in "ab" for name in "xyz"]
    for path in paths:
        gcs.put(f"data/{path}", path.encode())
    gcs.log.clear()

    found = [os.path.join(top, name) for top, _, names in os.walk(mount.path) for name in names]
    assert [os.stat(path).st_size for path in found] == [3] * 6
    assert [request.operation for request in gcs.requests()] == ["list"] * 3

    for _ in range(2):
        assert [(mount / path).read_text() for path in paths] == paths
    assert [request.operation for request in gcs.requests()] == ["list"] * 3 + ["read"] * 6
    assert cache.metric("read_hits_total") == 0  # the kernel has the pages


def test_files_are_read_as_they_are_opened_while_the_page_cache_keeps_losing_them(gcs, make_cache, make_mount):
    cache = make_cache(metadata_ttl="forever")
    mount = make_mount(cache, "gs://data")
    paths = [mount / str(number) for number in range(64)]
    for path in paths:
        gcs.put(f"data/{path.name}", path.name.encode())

    def count_requests_of_epoch(evicts):
        """Returns how many files the daemon has sent during open(), and how many in all."""
        start, at_open = cache.metric("read_hits_total"), 0
        for path in paths:
            before = cache.metric("read_hits_total")
            with path.open("rb") as file:
                at_open += cache.metric("read_hits_total") - before
                assert file.read() == path.name.encode()
                if evicts:
                    drop_pages(file.fileno())
        return at_open, cache.metric("read_hits_total") - start

    wait_until(lambda: count_requests_of_epoch(evicts=True) == (60, 64), "most files are read as they are opened")
    wait_until(lambda: count_requests_of_epoch(evicts=False) == (0, 0), "the page cache is relied on again")


def _act_as_loader(gcs, mount):
    """After this the mount takes the thread's next look-up for an open()."""
    for _ in range(8):
        name = uuid.uuid4().hex
        gcs.put(f"data/{name}", b"sample")
        assert (mount / name).read_bytes() == b"sample"
    gcs.log.clear()


@pytest.mark.parametrize(("read_ahead", "stats"), [("yes", 0), ("no", 6)])
def test_files_opened_by_name_cost_one_request_each(gcs, make_cache, make_mount, read_ahead, stats):
    cache = make_cache(read_ahead=read_ahead)
    versions = gcs.put_dataset("data/{}", 6, 100 * KIB)
    mount = make_mount(cache, "gs://data")
    _act_as_loader(gcs, mount)
    misses = cache.metric("read_misses_total")

    for number, version in enumerate(versions):
        assert (mount / str(number)).read_bytes() == version.read(0, version.size)

    assert Counter(request.method for request in gcs.requests()) == Counter(HEAD=stats, GET=6)
    assert cache.metric("read_misses_total") - misses == 6


@pytest.mark.parametrize("size", [0, 5 * MIB])
def test_loader_that_goes_on_to_stats_wastes_one_block_at_most(gcs, cache, mount, size):
    gcs.put_dataset("data/{}", 8, size)
    _act_as_loader(gcs, mount)

    assert [(mount / str(number)).stat().st_size for number in range(8)] == [size] * 8

    cache.wait_for_upstream()
    assert sum(request.operation == "read" and request.method == "GET" for request in gcs.requests()) == 1
    assert gcs.data_bytes_sent() <= MIB


def test_process_that_polls_beside_a_loader_sees_changes_at_once(gcs, mount, background):
    # A new thread's id is close to the poller's, so the two do not share a slot in the mount's table.
    background(_act_as_loader, gcs, mount).result()

    for content in (b"running", b"done"):
        gcs.put("data/status", content)
        assert int(subprocess.check_output(["stat", "--format=%s", mount / "status"])) == len(content)


def test_mounts_in_a_group_fetch_one_copy(gcs, make_group, make_mount):
    versions = gcs.put_dataset("data/{}", 16, 100 * KIB) + gcs.put_dataset("data/shard-{}", 1, 3 * MIB)
    names = [*map(str, range(16)), "shard-0"]  # enough for the later look-ups to bring bytes

    for member in make_group(2):
        mount = make_mount(member, "gs://data")
        for name, version in zip(names, versions, strict=True):
            assert (mount / name).read_bytes() == version.read(0, version.size)

    assert gcs.data_bytes_sent() == sum(version.size for version in versions)


def test_look_up_that_brings_bytes_finds_what_any_other_does(gcs, mount):
    contents = {"empty": b"", "folder/file": b"inside", "packed": gzip.compress(b"text " * KIB)}
    gcs.put("data/empty", b"")
    gcs.put("data/folder/file", b"inside")
    gcs.put("data/packed", contents["packed"], contentEncoding="gzip", contentType="text/plain")

    for name, content in contents.items():
        _act_as_loader(gcs, mount)
        assert not (mount / "missing").exists()
        assert (mount / name).read_bytes() == content


@pytest.mark.parametrize(
    ("name", "read", "read_ahead", "is_fetched_whole"),
    [
        ("model.safetensors", 6 * MIB, "yes", True),
        ("model.safetensors", 100, "yes", False),
        ("model.safetensors", 6 * MIB, "no", False),
        ("table.parquet", 6 * MIB, "yes", False),
    ],
)
def test_model_that_is_being_loaded_is_fetched_whole(
    gcs, make_cache, make_mount, name, read, read_ahead, is_fetched_whole
):
    cache = make_cache(memory="512M", read_ahead=read_ahead)
    version = gcs.put_synthetic(f"data/{name}", 48 * MIB)

    with (make_mount(cache, "gs://data") / name).open("rb") as file:
        assert os.pread(file.fileno(), read, 40 * MIB) == version.read(40 * MIB, 40 * MIB + read)
        cache.wait_for_upstream()

    assert gcs.data_bytes_sent() == version.size if is_fetched_whole else gcs.data_bytes_sent() <= 12 * MIB


def test_reading_a_long_header_does_not_fetch_the_model(gcs, make_cache, make_mount):
    cache = make_cache(memory="512M")
    version = gcs.put_synthetic("data/model.gguf", 96 * MIB)

    with (make_mount(cache, "gs://data") / "model.gguf").open("rb") as file:
        assert file.read(8 * MIB) == version.read(0, 8 * MIB)
        cache.wait_for_upstream()

    assert gcs.data_bytes_sent() <= 32 * MIB


def test_model_larger_than_the_memory_is_not_fetched_over_and_over(gcs, make_cache, make_mount):
    cache = make_cache(memory="32M")
    version = gcs.put_synthetic("data/model.safetensors", 64 * MIB)
    starts = list(range(0, version.size, 4 * MIB))
    random.Random(1).shuffle(starts)

    path = make_mount(cache, "gs://data") / "model.safetensors"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        for start in starts:
            assert read_mapped(mapping, start, start + 4 * MIB) == version.read(start, start + 4 * MIB)

    assert gcs.data_bytes_sent() <= 1.5 * version.size


def test_prefix_is_the_root_and_without_a_url_every_bucket_has_a_folder(gcs, cache, make_mount):
    gcs.put("data/a,b/c/file", b"in data")
    gcs.put("other/file", b"in other")

    assert os.listdir(make_mount(cache, "gs://data/a,b/").path) == ["c"]
    buckets = make_mount(cache)
    assert (buckets / "data/a,b/c/file").read_bytes() == b"in data"
    assert (buckets / "other/file").read_bytes() == b"in other"
    assert os.listdir(buckets.path) == []
    for name in ("no-such-bucket", "No Bucket"):
        with failing_with("ENOENT"):
            (buckets / name).stat()


def test_odd_names_are_files_unless_no_path_can_spell_them(gcs, mount):
    odd = ["100% a+b?c#d&e", "naïve 文", "tab\there", "x" * 255, "..."]
    for name in [*odd, "", "/twice", "../up", "./here", "x" * 256]:
        gcs.put(f"data/odd/{name}", name.encode())

    assert [(mount / "odd" / name).read_text() for name in odd] == odd
    assert sorted(os.listdir(mount / "odd")) == sorted(odd)
    with failing_with("ENAMETOOLONG"):
        (mount / "odd" / ("x" * 256)).stat()
    for name in (b"line\nbreak", b"\xff"):
        with failing_with("ENOENT"):
            os.stat(bytes(mount / "odd") + b"/" + name)


@pytest.mark.parametrize("between", [0, 1200])
def test_file_hides_a_folder_of_its_name_unless_it_is_empty(gcs, cache, make_mount, between):
    for name, data in (("file", b"bytes"), ("marker", b"")):
        gcs.put(f"data/{name}", data)
        gcs.put_dataset(f"data/{name}.{{:04}}", between, 1)  # these sort between the two, and fill a page
        gcs.put(f"data/{name}/inside", b"inside")
    looked_up, listed = make_mount(cache, "gs://data"), make_mount(cache, "gs://data")

    entries = [(entry.name, entry.is_dir()) for entry in os.scandir(listed.path)]
    assert len(entries) == 2 + 2 * between
    assert sorted(entry for entry in entries if "." not in entry[0]) == [("file", False), ("marker", True)]
    for mount in (looked_up, listed):
        assert (mount / "file").read_bytes() == b"bytes"
        assert (mount / "marker/inside").read_bytes() == b"inside"


def test_gzip_encoded_object_shows_its_stored_bytes_or_fails(gcs, mount):
    stored = gzip.compress(b"text " * KIB)
    gcs.put("data/text", stored, contentEncoding="gzip", contentType="text/plain")
    gcs.put("data/twice", stored, contentEncoding="gzip", contentType="application/gzip")

    assert (mount / "text").stat().st_size == len(stored)
    assert (mount / "text").read_bytes() == stored
    with failing_with("EIO"):
        (mount / "twice").read_bytes()


def test_objects_that_the_daemon_only_forwards_are_files_too(gcs, make_cache, make_mount):
    version = gcs.put_synthetic("data/raw/file", MIB + 1)
    cache = make_cache(config="[rule raw]\nprefix = gs://data/raw/\ncache = no\n")
    mount = make_mount(cache, "gs://data")

    assert os.listdir(mount / "raw") == ["file"]
    assert (mount / "raw/file").read_bytes() == version.read(0, version.size)
    assert cache.metric("read_misses_total") == 0


def test_unmounting_or_sigterm_ends_it_even_with_a_file_open(gcs, cache, make_mount):
    gcs.put_synthetic("data/large", 2 * MIB)
    unmounted, stopped = make_mount(cache, "gs://data"), make_mount(cache, "gs://data")

    assert os.spawnlp(os.P_WAIT, "fusermount3", "fusermount3", "-u", unmounted.path) == 0
    assert unmounted.process.wait(30) == 0

    descriptor = os.open(stopped / "large", os.O_RDONLY)
    stopped.close()
    assert not is_mounted(stopped.path)
    with failing_with("ENOTCONN"):
        os.read(descriptor, 1)
    with failing_with("ENOTCONN"):
        os.close(descriptor)


def test_killed_mount_leaves_no_dead_mount_point(cache, make_mount):
    for _ in range(10):  # the kernel closes the process's files in no fixed order
        mount = make_mount(cache, "gs://data")
        mount.process.kill()
        mount.process.wait()

        wait_until(lambda path=mount.path: not is_mounted(path), "it is unmounted")
        assert os.listdir(mount.path) == []


def test_mount_made_through_a_symbolic_link_is_removed_too(gcs, cache, make_mount, tmp_path):
    gcs.put("data/file", b"kept")
    point, link = tmp_path / "point", tmp_path / "link"
    point.mkdir()
    link.symlink_to(point)

    mount = make_mount(cache, "gs://data", path=link)
    assert (point / "file").read_bytes() == b"kept"
    mount.process.kill()
    mount.process.wait()

    wait_until(lambda: not is_mounted(point), "it is unmounted")


def test_mount_under_nohup_outlives_its_terminal(gcs, cache, make_mount):
    gcs.put("data/file", b"kept")
    mount = make_mount(cache, "gs://data", wrapper=["nohup"])

    mount.process.send_signal(signal.SIGHUP)

    wait_until(lambda: "ShdPnd:\t0000000000000000" in Path(f"/proc/{mount.process.pid}/status").read_text())
    for _ in range(20):
        assert (mount / "file").read_bytes() == b"kept"


def test_mistakes_are_named_at_once(gcs, cache, mount, tmp_path):
    (tmp_path / "file").touch()
    empty = tmp_path / "empty"
    empty.mkdir()

    for arguments, status, message in (
        ([], 2, "the directory is missing"),
        (["gs://data"], 2, "the directory is missing"),
        (["data", empty], 2, "does not begin with gs://"),
        (["gs://No Bucket", empty], 2, "bucket's name is not valid"),
        (["gs://data", empty, "more"], 2, "unexpected argument"),
        (["--allow-others", empty], 2, "did you mean --allow-other"),
        (["gs://missing/folder", empty], 1, "there is no such bucket"),
        ([tmp_path / "missing"], 1, "No such file or directory"),
        ([tmp_path / "file"], 1, "Not a directory"),
        ([mount.path], 1, "in a FUSE mount already"),
        (["--daemon", gcs.url, empty], 1, "is not gcscache"),
    ):
        result = cache.command("mount", *arguments)
        assert (result.returncode, message in result.stderr) == (status, True), result.stderr
    assert not is_mounted(empty)
