"""`warm --from-file` takes a list as people save it."""

import pytest

from tests.origin import VM_IDENTITY
from tests.support import MIB, wait_until
from tests.support.warming import assert_on_disk, data_paths, warm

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
