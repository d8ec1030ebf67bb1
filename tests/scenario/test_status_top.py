"""`gcscache status` and `gcscache top`."""

import json
import os
import pty
import re
import signal
import subprocess
import termios

import pytest

from tests.origin import VM_IDENTITY
from tests.support import MIB, Client, put_unnumbered, wait_until
from tests.support.warming import wait_for_warms, warm


def words_after(title, output):
    [line] = [line for line in output.splitlines() if line.startswith(f"{title} ")]
    return " ".join(line.removeprefix(title).split())


def test_status_tells_where_the_bytes_came_from_and_what_that_saved(gcs, make_cache):
    cache = make_cache(config="[rule sets]\nprefix = gs://data/sets/\n", price_gib=1024)
    version = gcs.put("data/sets/1", bytes(MIB))
    for _ in range(4):
        Client(cache.url, {"User-Agent": "python-gcsfs/1"}).verify(version)
    cache.put("data/out", bytes(2048))

    result = cache.command("status")

    assert (result.returncode, result.stderr) == (0, "")
    assert words_after("Hit ratio", result.stdout) == "75.0% of reads, 75.0% of bytes"
    assert words_after("Served", result.stdout) == "4.00 MiB: RAM 3.00 MiB, disk 0 B, GCS 1.00 MiB"
    assert words_after("Saved", result.stdout) == "3 reads, 0 listings and 3.00 MiB: about $3.00"
    assert words_after("data", result.stdout).startswith("5 75.0% 3.00 MiB 0 B 1.00 MiB 2.00 KiB")
    for label in ["sets", "gcsfs"]:
        assert words_after(label, result.stdout).startswith("4 75.0% 3.00 MiB 0 B 1.00 MiB 0 B")
    assert json.loads(cache.command("status", "--json").stdout)["saved"]["bytes"] == 3 * MIB


def test_warm_shows_while_it_runs_and_saves_nothing_by_itself(gcs, cache):
    last = put_unnumbered(gcs, 4, MIB)[-1]

    with gcs.hold_next_response(path=last.path, operation="read"):
        warm(cache, "--detach", "gs://data/")
        wait_until(lambda: "3 of 4" in warm(cache, "--list").stdout)
        for command in (["status"], ["top", "--count=1", "--interval=10ms"]):
            assert words_after("Warming", cache.command(*command).stdout) == "3.00 MiB of 4.00 MiB, 3 of 4 objects"
    wait_for_warms(cache)

    output = cache.command("status").stdout
    assert "Warming" not in output
    assert words_after("Hit ratio", output) == "-"
    assert words_after("Saved", output) == "nothing yet: 4.00 MiB more fetched than clients have read"


def test_requests_that_the_cache_added_are_no_negative_saving(gcs, cache):
    versions = put_unnumbered(gcs, 5, 1)
    large = gcs.put("data/large", bytes(MIB))
    warm(cache, "gs://data/")
    for _ in range(2):
        cache.verify(large)

    saved = cache.status()["saved"]
    assert saved["gets"] == 1 - len(versions) and saved["bytes"] > 0
    extra = -saved["gets"] - saved["listings"]
    assert words_after("Saved", cache.command("status").stdout).startswith(
        f"0 reads, 0 listings and 1.00 MiB, for {extra} extra requests: "
    )


def test_status_of_a_prefix_compares_the_disk_with_gcs(gcs, cache):
    whole, part = gcs.put_synthetic("data/a b/whole", 4 * MIB), gcs.put_synthetic("data/a b/part", 35 * MIB)
    gcs.put_synthetic("data/a b/unread", MIB)
    cache.verify(gcs.put("data/a c", b"outside"))
    cache.verify(whole)
    cache.verify(part, (20 * MIB, 20 * MIB + 10))
    cache.wait_for_disk()

    output = cache.command("status", "gs://data/a b/").stdout

    assert words_after("On disk", output) == "5.00 MiB (12.5%); objects: 1 whole, 1 in part"
    assert words_after("In GCS", output) == "40.0 MiB; objects: 3"
    assert json.loads(cache.command("status", "gs://data", "--json").stdout) == {
        "objects": 3,
        "whole_objects": 2,
        "bytes": 5 * MIB + 7,
        "pinned_bytes": 0,
        "in_gcs": {"objects": 4, "bytes": 40 * MIB + 7, "is_complete": True},
    }


def test_status_of_a_prefix_follows_pages_and_does_without_the_right_to_list(gcs, cache):
    gcs.put_dataset("data/{:04}", 1001, 1)
    assert words_after("In GCS", cache.command("status", "gs://data").stdout).endswith("objects: 1,001")

    gcs.access.permit(VM_IDENTITY, "data/", "read")
    result = cache.command("status", "gs://data")
    assert result.returncode == 0 and "cannot list" in result.stderr
    assert "On disk" in result.stdout and "In GCS" not in result.stdout


def test_status_of_a_prefix_obeys_allow_bucket(make_cache):
    cache = make_cache(allow_bucket="data")
    result = cache.command("status", "gs://another/")

    assert result.returncode == 1 and "allow-bucket" in result.stderr
    assert cache.request("GET", "/_gcscache/status?prefix=dat").status == 400


def test_paths_and_prefixes_cannot_drive_the_terminal(make_cache, tmp_path):
    cache = make_cache(cache_dir=tmp_path / "a\x1b[2Jb")

    for output in [cache.command("status").stdout, cache.command("status", "gs://data/a\x1b[2Jb").stdout]:
        assert r"a\x1b[2Jb" in output and "\x1b" not in output


@pytest.mark.parametrize("command", ["status", "top"])
def test_without_a_daemon_they_fail_in_one_line(make_cache, command):
    result = make_cache(start=False).command(command)

    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"gcscache: the daemon does not answer at .*; start one with .*\n", result.stderr)


def skip_until(pattern, stream):
    for line in stream:
        if re.search(pattern, line):
            return
    raise AssertionError(f"top ended without showing {pattern}")


def test_top_shows_rates_not_totals_and_outlasts_a_restart(gcs, gcscache, cache):
    version = gcs.put("data/x", bytes(MIB))
    cache.verify(version)
    once = cache.command("top", "--count=1", "--interval=10ms").stdout
    assert words_after("Served", once) == "0 B/s: RAM 0 B/s, disk 0 B/s, GCS 0 B/s"
    assert "Saved" not in once
    assert max(map(len, once.splitlines())) <= 80

    command = gcscache.command("top", "--daemon", cache.url, "--interval=50ms")
    with subprocess.Popen(command, env=gcscache.environment(), stdout=subprocess.PIPE, text=True) as top:
        try:
            skip_until("^Served", top.stdout)
            cache.verify(version)
            skip_until(r"^Served .* RAM [\d.]+ [KMG]iB/s, disk 0 B/s, GCS 0 B/s", top.stdout)
            cache.stop()
            skip_until("does not answer", top.stdout)
            cache.start()
            skip_until("^Served +0 B/s", top.stdout)
        finally:
            top.terminate()
    assert top.returncode == 0


@pytest.mark.parametrize("ending", ["key", "signal"])
def test_top_gives_the_terminal_back(gcscache, cache, ending):
    keyboard, terminal = pty.openpty()
    modes = termios.tcgetattr(terminal)
    command = gcscache.command("top", "--daemon", cache.url)

    def read_until(text):
        seen = b""
        while text not in seen:
            seen += os.read(keyboard, 4096)
        return seen

    with subprocess.Popen(command, env=gcscache.environment(), stdin=terminal, stdout=terminal) as top:
        try:
            assert read_until(b"Hit ratio").startswith(b"\x1b[?1049h")
            assert termios.tcgetattr(terminal) != modes
        finally:
            os.write(keyboard, b"q") if ending == "key" else top.send_signal(signal.SIGINT)
        read_until(b"\x1b[?25h\x1b[?1049l")

    assert top.returncode == 0 and termios.tcgetattr(terminal) == modes
    os.close(keyboard)
    os.close(terminal)
