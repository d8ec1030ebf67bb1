"""`warm --from-file` takes a list as people save it."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.origin import VM_IDENTITY
from tests.support import MIB, put_unnumbered, sampling, wait_until
from tests.support.files import look_at
from tests.support.warming import assert_on_disk, data_paths, describe_warm, wait_for_warms, warm

NAMES = ["b/café 1.jpg", "a/[x]*?.jpg", 'c/#"q",' + "n" * 900]
PLAIN = "".join(f"gs://data/{name}\n" for name in NAMES)


def test_every_way_of_saving_a_list_names_the_same_objects(gcs, cache, tmp_path):
    paths = sorted(gcs.put(f"data/{name}", b"x").path for name in NAMES)
    gcs.put("data/a/x-.jpg", b"would match as a glob")
    forms = [
        PLAIN,
        PLAIN.rstrip("\n"),
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "# the epoch's order\n\n" + PLAIN.replace("\n", " \t\n\n  # next\n  "),
        "".join('"{}"\r\n'.format(line.replace('"', '""')) for line in PLAIN.splitlines()),
        "gs://data/b/:\n" + PLAIN,
        PLAIN.replace("gs://data/b/café 1.jpg", "GS://data/b/"),
    ]

    for form in forms:
        (tmp_path / "list").write_bytes(form.encode())
        gcs.log.clear()
        warm(cache, "--from-file", tmp_path / "list")
        assert sorted(data_paths(gcs)) == paths, form
        assert cache.command("evict", "gs://data").returncode == 0


def test_list_is_fetched_in_its_order_and_needs_no_right_to_list(gcs, make_cache):
    cache = make_cache(memory="16M")  # so little that one object is under way at a time
    gcs.access.permit(VM_IDENTITY, "", "read")
    versions = [gcs.put_synthetic(f"data/{name}", 5 * MIB) for name in "dbeac"]

    warm(cache, "--from-file", "-", stdin="".join(f"gs://{version.path}\n" for version in versions))

    assert data_paths(gcs) == [version.path for version in versions]
    assert_on_disk(gcs, cache, versions)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gs://data/a\r\n\r\ndata/b\r\n", ':3: "data/b": it does not begin with gs://'),
        (b"gs://data/" + b"n" * 5000, "the name is longer than 1024 bytes"),
        ("gs://data/café\n".encode("latin-1"), "the name is not UTF-8"),
        ("gs://data/a\n".encode("utf-16"), "save it as UTF-8"),
        (b"# nothing\n", "names no objects"),
    ],
)
def test_mistake_is_explained_and_nothing_is_fetched(gcs, cache, tmp_path, content, message):
    (tmp_path / "list").write_bytes(content)

    assert message in warm(cache, "--from-file", tmp_path / "list", status=2).stderr
    assert gcs.requests() == []


def test_list_that_takes_many_turns_is_checked_and_counted_whole(gcs, make_cache):
    cache = make_cache(memory="256M")
    lines = "".join(f"object data/{number}\n" for number in range(10_001))

    assert b"Source 10002 is not valid" in cache.request("POST", "/_gcscache/warm", f"{lines}x\n".encode()).body

    with gcs.hold_next_request(times=None):
        route = f"/_gcscache/warm/{cache.request('POST', '/_gcscache/warm', lines.encode()).json()['id']}"
        wait_until(lambda: cache.request("GET", route).json()["counted"])
        assert cache.request("DELETE", route).json()["objects"] == 10_001


def write_long_list(path, count, last_line=""):
    with path.open("w") as file:
        for start in range(0, count, 10_000):
            file.writelines(
                f"gs://data/training/images/shard/sample-{n:012}.jpeg\n" for n in range(start, start + 10_000)
            )
        file.write(last_line)
    return path


def open_lists(cache):
    return [
        target
        for target in look_at(Path(f"/proc/{cache.pid}/fd").iterdir(), os.readlink).values()
        if "/list-" in target
    ]


@pytest.mark.unsanitized
@pytest.mark.parametrize("count", [300_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
@pytest.mark.timeout(600)
def test_long_list_takes_little_memory(gcs, make_cache, gcscache, tmp_path, count):
    cache = make_cache(memory="16M")
    path = write_long_list(tmp_path / "list", count)
    command = gcscache.command("warm", "--daemon", cache.url, "--detach", "--follow", "--from-file", path)
    numbers = [*range(2000), *range(count - 100, count)]
    versions = [gcs.put(f"data/training/images/shard/sample-{n:012}.jpeg", b"x") for n in numbers][-100:]
    before = cache.memory_usage()

    with sampling(cache.memory_usage) as samples:
        # The limit is on all of the command's writable memory.
        job = int(subprocess.check_output(["prlimit", f"--data={8 * MIB}", *command], env=gcscache.environment()))
        wait_until(lambda: describe_warm(cache, job)["counted"], timeout=300)
        assert describe_warm(cache, job)["objects"] == count
        for version in versions[:3]:
            cache.verify(version)
        assert [job["state"] for job in wait_for_warms(cache)] == ["done"]

    print(f"the daemon grew from {before / MIB:.1f} to {max(samples) / MIB:.1f} MiB")
    path.unlink()
    assert max(samples) - before < 16 * MIB  # which the text of the shorter list already exceeds
    assert {version.path for version in versions} <= set(data_paths(gcs))
    wait_until(lambda: not open_lists(cache))


@pytest.mark.concurrent
def test_list_in_a_file_is_warmed_to_its_end(gcs, make_cache):
    cache = make_cache(memory="16M")
    versions = put_unnumbered(gcs, 800, 1, "data/" + "n" * 1000)

    result = warm(cache, "--from-file", "-", stdin="".join(f"gs://{version.path}\n" for version in versions))

    assert result.stdout.startswith("800 objects cached")
    assert sorted(data_paths(gcs)) == [version.path for version in versions]


def test_late_mistake_in_a_long_list_fetches_nothing_and_leaves_nothing(gcs, make_cache, tmp_path):
    cache = make_cache(memory="16M")
    path = write_long_list(tmp_path / "list", 30_000, "oops\n")

    assert ':30001: "oops"' in warm(cache, "--from-file", path, status=2).stderr
    assert gcs.requests() == []
    wait_until(lambda: not open_lists(cache))


def test_long_list_needs_a_state_dir_that_works(make_cache, tmp_path):
    (tmp_path / "file").touch()
    cache = make_cache(memory="16M", state_dir=tmp_path / "file/state")

    result = warm(cache, "--from-file", write_long_list(tmp_path / "list", 30_000), status=1)

    assert "cannot keep the list in its state-dir: Not a directory" in result.stderr


def test_parts_of_lists_that_are_unknown_or_too_many_are_refused(cache):
    part = b"object data/x\n"
    ids = [cache.request("POST", "/_gcscache/list", part).json()["id"] for _ in range(16)]

    assert cache.request("POST", "/_gcscache/list", part).status == 429
    assert cache.request("POST", f"/_gcscache/list/{ids[0]}", b"x\n").status == 400
    assert cache.request("DELETE", f"/_gcscache/list/{ids[0]}").status == 200
    for route in ("", "/warm", "/follow"):
        assert cache.request("POST", f"/_gcscache/list/{ids[0]}{route}", part).status == 404
