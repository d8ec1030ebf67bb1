"""Usage by bucket, rule and client, latencies, savings and the access log."""

import json
import os
import signal
import sys
from datetime import datetime

import pytest

from tests.origin import Status
from tests.support import KIB, MIB, Client, read_onto_disk, wait_until

RULES = """
[rule data sets]
prefix = gs://data/sets/
[rule logs]
prefix = gs://data/logs/
cache = no
"""


def usage(cache, **labels):
    """The counters that are not 0, summed over the rows that have these labels."""
    totals = {}
    for row in cache.status()["usage"]:
        if labels.items() <= row.items():
            values = row["requests"] | {f"{tier}_bytes": size for tier, size in row["served_bytes"].items()}
            for name, value in (values | {"uploaded_bytes": row["uploaded_bytes"]}).items():
                totals[name] = totals.get(name, 0) + value
    return {name: value for name, value in totals.items() if value}


def test_requests_and_bytes_are_counted_by_bucket_rule_and_client(gcs, make_cache):
    cache = make_cache(config=RULES)
    gcsfs = Client(cache.url, {"User-Agent": "python-gcsfs/2026.1"})
    shard, log, model = (
        gcs.put("data/sets/1", bytes(1000)),
        gcs.put("data/logs/1", bytes(30)),
        gcs.put("models/m", b"m"),
    )

    for version in [shard, shard, log]:
        gcsfs.verify(version)
    cache.expire()
    cache.verify(shard, (0, 100))
    cache.verify(model)
    assert cache.put("data/sets/2", bytes(77), api="json").status == 200
    gcs.inject(Status(503), "DELETE")
    assert cache.delete("models/m").status == 503

    of_sets = {"miss": 1, "hit": 1, "revalidated": 1, "write": 1}
    assert usage(cache, rule="data sets") == of_sets | {"upstream_bytes": 1000, "ram_bytes": 1100, "uploaded_bytes": 77}
    assert usage(cache, rule="logs", client="gcsfs") == {"forwarded": 1, "forwarded_bytes": 30}
    assert usage(cache, bucket="models", rule="(none)") == {"miss": 1, "error": 1, "upstream_bytes": 1}
    assert cache.metric('usage_served_bytes_total{bucket="data",rule="data sets",client="gcsfs",source="ram"}') == 1000
    assert cache.metric("requests_failed_total") == 1


@pytest.mark.concurrent
def test_rows_add_up_to_the_plain_counters_for_every_way_of_sending(gcs, cache, background):
    versions = [gcs.put_synthetic(f"bucket-{n}/x", size) for n, size in enumerate([KIB, 200 * KIB, 3 * MIB, 12 * MIB])]
    for version in versions:
        read_onto_disk(cache, [version])
    cache.restart()

    for read in [background(cache.verify, version) for version in versions * 4]:
        read.result()

    totals, metrics = usage(cache), cache.metrics()
    assert totals["ram_bytes"] + totals["disk_bytes"] == 4 * sum(version.size for version in versions)
    assert (totals["ram_bytes"], totals["disk_bytes"]) == (
        metrics["served_ram_bytes_total"],
        metrics["served_disk_bytes_total"],
    )


def test_long_download_shows_while_it_lasts(gcs, cache):
    version = gcs.put_synthetic("data/large", 1024 * MIB)

    with cache.download(version.path) as download:
        download.expect(version, 0, 2 * MIB)
        assert 2 * MIB <= usage(cache)["upstream_bytes"] < version.size


def test_long_upload_shows_while_it_lasts(cache):
    def body():
        yield bytes(MIB)
        wait_until(lambda: usage(cache) == {"uploaded_bytes": MIB}, "the first half is counted")
        yield bytes(MIB)

    assert cache.put("data/large", body()).status == 200
    assert usage(cache) == {"write": 1, "uploaded_bytes": 2 * MIB}


def test_labels_are_bounded_and_mistyped_buckets_leave_room(gcs, cache):
    with cache.session() as client:
        for number in range(140):
            assert client.get(f"absent-{number}/x", headers={"User-Agent": 'x"}\\'}).status == 404
        client.verify(gcs.put("data/x", b"x"))
        assert usage(cache, bucket="data") == {"miss": 1, "upstream_bytes": 1}
        for number in range(140):
            client.verify(gcs.put(f"real-{number}/x", b"x"))

    assert len(cache.status()["usage"]) == 256
    assert sum(usage(cache).get(result, 0) for result in ["miss", "forwarded"]) == 281


@pytest.mark.unsanitized
def test_real_libraries_are_recognised(gcs, cache):
    gcs.put("data/x", b"x")
    job = """
import gcsfs, pyarrow.fs, tensorstore
from google.cloud import storage
gcsfs.GCSFileSystem(token="anon").cat_file("data/x")
pyarrow.fs.GcsFileSystem(anonymous=True).open_input_stream("data/x").read()
tensorstore.KvStore.open("gs://data/").result().read("x").result()
storage.Client().bucket("data").blob("x").download_as_bytes()
"""
    result = cache.command("run", "--require", "--", sys.executable, "-c", job)

    assert result.returncode == 0, result.stderr
    assert {row["client"] for row in cache.status()["usage"][1:]} == {"gcsfs", "cpp", "tensorstore", "python"}


def test_wait_for_gcs_is_counted_and_a_hit_has_none(gcs, cache):
    version = gcs.put("data/x", b"x")
    gcs.latency = 0.12
    waited = 'usage_wait_seconds_total{bucket="data",rule="(none)",client="(other)"}'

    cache.verify(version)
    after_miss = cache.metrics()[waited]
    cache.verify(version)
    metrics = cache.metrics()

    assert metrics[waited] == after_miss >= 0.1
    assert metrics['first_byte_seconds_bucket{result="miss",le="0.1"}'] == 0
    assert metrics['first_byte_seconds_bucket{result="miss",le="+Inf"}'] == 1
    assert metrics['first_byte_seconds_sum{result="miss"}'] >= 0.12
    assert metrics['first_byte_seconds_count{result="hit"}'] == 1


def test_read_ahead_that_nobody_reads_counts_as_unused(gcs, make_cache):
    cache = make_cache(memory="32M")
    cache.verify(gcs.put_synthetic("data/whole", 48 * MIB))
    assert cache.metric("read_ahead_unused_bytes_total") < cache.metric("read_ahead_bytes_total") / 2

    abandoned = gcs.put_synthetic("data/abandoned", 1024 * MIB)
    before = cache.metric("read_ahead_unused_bytes_total")
    for start in range(0, 8 * MIB, MIB):
        cache.verify(abandoned, (start, start + MIB))
    cache.wait_for_disk()
    for version in gcs.put_dataset("data/other-{}", 1, 128 * MIB):
        cache.verify(version)

    assert cache.metric("read_ahead_unused_bytes_total") - before >= gcs.data_bytes_sent(abandoned.path) - 8 * MIB > 0


def test_guessed_shard_counts_as_read_ahead(gcs, cache):
    shards = gcs.put_dataset("data/shard-{:05}-of-00002", 2, 2 * MIB)

    cache.verify(shards[0])

    cache.wait_for_metric("read_ahead_bytes_total", 2 * MIB)


def test_savings_are_net_of_what_the_cache_fetched_at_the_given_prices(gcs, make_cache):
    cache = make_cache(list_ttl="1h", price_get="$1000", price_list=100_000, price_gib=1024 * 10_000)
    version = gcs.put("data/x", bytes(MIB))

    for _ in range(4):
        cache.verify(version)
    for _ in range(3):
        assert cache.list("data").status == 200

    assert cache.status()["saved"] == {"gets": 3, "listings": 2, "bytes": 3 * MIB, "dollars": pytest.approx(30_203)}


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_access_log_has_a_line_for_each_request_and_no_secret(gcs, make_cache, tmp_path):
    cache = make_cache(config=RULES, access_log=tmp_path / "access.log")
    name = 'sets/"\\\x1b[2J\u009b é'
    version = gcs.put(f"data/{name}", bytes(100))
    token = gcs.access.issue_token("alice@example.com")

    with cache.session() as client:
        client.verify(version)
        client.get(version.path, (0, 10), headers={"Authorization": f"Bearer {token}", "User-Agent": "curl/8"})
        session = client.start_upload("data/new").headers["location"]
        client.request("PUT", session, b"12345")
        client.get(version.path, **{"X-Goog-Signature": "5167a7e0"})
        client.request("GET", "/_gcscache/healthz")
    cache.stop()

    log = entries(tmp_path / "access.log")
    assert [(entry["method"], entry["object"], entry["status"], entry["result"]) for entry in log] == [
        ("GET", name, 200, "miss"),
        ("GET", name, 206, "hit"),
        ("POST", "new", 200, "write"),
        ("PUT", "new", 200, "write"),
        ("GET", name, 200, "forwarded"),
    ]
    assert [log[0]["sent_bytes"], log[1]["sent_bytes"], log[3]["received_bytes"], log[4]["sent_bytes"]] == [
        100,
        10,
        5,
        100,
    ]
    assert (log[0]["bucket"], log[0]["rule"], log[0]["complete"]) == ("data", "data sets", True)
    assert log[0]["peer"].startswith("127.0.0.1:") and 0 < log[0]["waited_seconds"] <= log[0]["seconds"]
    assert datetime.strptime(log[0]["time"], "%Y-%m-%dT%H:%M:%S.%f%z")

    text = (tmp_path / "access.log").read_text()
    upload_id = session.partition("upload_id=")[2].partition("&")[0]
    assert text.replace("\n", "").isprintable()
    assert not [secret for secret in [token, "5167a7e0", upload_id] if secret in text]
    assert (tmp_path / "access.log").stat().st_mode & 0o077 == 0


def test_access_log_marks_an_abandoned_download_and_follows_a_rotation(gcs, make_cache, tmp_path):
    path = tmp_path / "access.log"
    cache = make_cache(access_log=path)
    version = gcs.put_synthetic("data/large", 1024 * MIB)

    with cache.download(version.path) as download:
        download.read(KIB)
    [entry] = wait_until(lambda: entries(path))
    assert not entry["complete"] and KIB <= entry["sent_bytes"] < version.size

    path.rename(tmp_path / "access.log.1")
    cache.send_signal(signal.SIGHUP)
    wait_until(path.exists)
    cache.head(version.path)
    cache.stop()
    assert [(entry["method"], entry["sent_bytes"]) for entry in entries(path)] == [("HEAD", 0)]


@pytest.mark.concurrent
def test_access_log_that_nobody_reads_holds_up_neither_clients_nor_the_exit(gcs, make_cache, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb"):
        cache = make_cache(access_log=tmp_path / "pipe", workers=1)
        version = gcs.put("data/" + "é" * 500, b"x")
        with cache.session() as client:
            while cache.metric("access_log_dropped_total") == 0:
                for _ in range(100):
                    client.verify(version)
        cache.stop()


def test_access_log_on_a_full_disk_is_counted_and_an_impossible_one_is_refused(gcs, make_cache, tmp_path):
    cache = make_cache(access_log="/dev/full")
    cache.verify(gcs.put("data/x", b"x"))
    cache.wait_for_metric("access_log_dropped_total")

    impossible = make_cache(access_log=tmp_path / "absent/access.log", start=False)
    impossible.launch()
    assert impossible.wait() == 1 and "access-log: cannot write to" in impossible.log
