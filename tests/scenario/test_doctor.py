"""`gcscache doctor` names what is wrong, and what to do about it."""

import contextlib
import errno
import json
import os
import pty
import re
import shlex
import socket
import ssl
import subprocess
import sys
import tempfile
import termios
import threading
from http.client import IncompleteRead
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.origin.http.faults import FlipByte, Status
from tests.origin.http.listener import reserve_port
from tests.origin.tokens import KEY_IDENTITY, VM_IDENTITY
from tests.support import KIB, MIB, put_unnumbered, read_onto_disk, wait_until
from tests.support.faulty_disk import NO_IO_URING, FaultyDisk


class Findings:
    def __init__(self, result):
        self.status = result.returncode
        self.text = result.stdout
        print(self.text)  # for a failure's report
        body, _, self.summary = result.stdout.rpartition("\n\n")
        self.lines = [" ".join(finding.split()) for finding in re.split(r"\n(?=\S)", body)]
        assert result.stderr == ""
        assert all(line.startswith("ok ") != (" -> " in line) for line in self.lines), "a finding has no remedy"
        assert self.status == any(line.startswith("PROBLEM ") for line in self.lines)

    def has(self, severity, *words):
        return any(line.startswith(f"{severity} ") and all(word in line for word in words) for line in self.lines)


@pytest.fixture
def tools(tmp_path):
    """The whole PATH. Its python3 sees only the distributions that a test installs beside it."""
    directory = tmp_path / "tools"
    directory.mkdir()
    (directory / "python3").write_text(f'#!/bin/sh\nPYTHONPATH={directory} exec {sys.executable} -S "$@"\n')
    (directory / "python3").chmod(0o755)
    # Which the harness puts in front of a sanitized build.
    (directory / "setarch").symlink_to("/usr/bin/setarch")
    return directory


@pytest.fixture
def doctor(gcscache, tools):
    def examine(daemon, *arguments, **variables):
        url = getattr(daemon, "url", daemon)
        return Findings(
            gcscache.run("doctor", "--daemon", url, *arguments, environment={"PATH": str(tools)} | variables)
        )

    return examine


@pytest.fixture
def relay(cache):
    """Repeats the daemon's answers, for states that a test cannot put a machine in.

    `relay.edits[route]` takes the text of an answer and returns another, or None for a failure."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = cache.request("GET", self.path)
            text = server.edits.get(self.path.removeprefix("/_gcscache/"), str)(reply.body.decode())
            self.send_response_only(500 if text is None else reply.status)
            self.end_headers()
            self.wfile.write((text or "").encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.edits = f"http://127.0.0.1:{server.server_port}", {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def replacing(line, values):
    """An edit of the lines with those names, each of which the real daemon must have sent."""

    def edit(text):
        for name, value in values.items():
            text, count = re.subn(line.format(name), lambda found, value=value: found[1] + json.dumps(value), text)
            assert count == 1, name
        return text

    return edit


def with_members(**values):
    return replacing(r'("{}": )[^,\n]+', values)


def with_counters(**values):
    return replacing(r"(\ngcscache_{} )\S+", values)


def boot_disk_directory():
    places = (place for place in ("/var/tmp", "/tmp", Path.home()) if os.stat(place).st_dev == os.stat("/").st_dev)
    return tempfile.TemporaryDirectory(dir=next(places))


def install(tools, **versions):
    for name, version in versions.items():
        record = tools / f"{name}-{version}.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


def job_variables(cache, *flags):
    return dict(word.split("=", 1) for word in shlex.split(cache.command("env", *flags).stdout) if "=" in word)


def test_sound_set_up(gcs, cache, doctor):
    version = gcs.put("data/train/a b&c", b"sample")
    cache.verify(version)
    cache.verify(version)
    gcs.log.clear()

    found = doctor(cache, "gs://data/train/")

    assert found.status == 0
    assert found.has("ok", cache.url, gcs.url)
    assert found.has("ok", "metadata server's service account")
    assert found.has("ok", "reads", ": 2,", "50%")
    assert found.has("ok", "gs://data/train/ can be listed and read")
    assert found.has("ok", "this machine's region, us-central1")
    # Where the tests keep their files is not up to them.
    assert not [line for line in found.lines if line.startswith("warning") and not re.search("cache in|uring", line)]
    assert {request.operation for request in gcs.requests()} == {"list", "stat", "bucket"}


def test_advice_fits_a_narrow_terminal(gcscache, cache, tools):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 60))
    command = gcscache.command("doctor", "--daemon", cache.url)
    shown = b""

    with subprocess.Popen(command, env=gcscache.environment({"PATH": str(tools)}), stdout=terminal):
        os.close(terminal)
        with contextlib.suppress(OSError):  # how a terminal reports its end
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)

    # A path or a command is never broken.
    prose = [line for line in shown.splitlines() if b"/cache" not in line and b"systemctl" not in line]
    assert 50 < max(map(len, prose)) <= 60


def test_daemon_that_is_down_or_something_else(gcs, doctor, tools):
    install(tools, polars="2.2.0")
    with reserve_port("127.0.0.1", 0) as closed:
        found = doctor(f"127.0.0.1:{closed.getsockname()[1]}")
    assert found.has("PROBLEM", "does not answer", "gcscache serve")
    assert found.has("note", "polars")
    assert found.summary == "1 problem, 0 warnings.\n"

    assert doctor(gcs).has("PROBLEM", "is not gcscache", "--daemon")


def test_daemon_of_another_version_or_that_answers_in_part(relay, doctor):
    relay.edits["checkup"] = with_members(version="0.0.1")
    assert doctor(relay).has("warning", "is version 0.0.1", "finish the upgrade")

    relay.edits["metrics"] = lambda _: None
    assert doctor(relay).has("PROBLEM", "did not send its counters")

    relay.edits["checkup"] = lambda _: None
    assert doctor(relay).has("PROBLEM", "does not describe itself")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--deamon=x"], "--deamon"),
        (["--daemon"], "missing"),
        (["s3://data"], "gs://BUCKET"),
        (["gs://"], "gs://BUCKET"),
    ],
)
def test_wrong_usage(cache, arguments, cause):
    result = cache.command("doctor", *arguments)

    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.concurrent
def test_credentials_that_fail(gcs, make_cache, doctor, tmp_path):
    key = gcs.tokens.service_account_key()
    (tmp_path / "key.json").write_text(json.dumps(key))
    gcs.tokens.key_accounts.clear()
    cache = make_cache(credentials=tmp_path / "key.json")
    cache.wait_for_metric("token_failures_total")

    assert doctor(cache).has("PROBLEM", KEY_IDENTITY, "invalid_grant", "restart")

    gcs.tokens.key_accounts.add(KEY_IDENTITY)
    cache.wait_for_metric("token_refreshes_total")
    assert doctor(cache).has("ok", KEY_IDENTITY)


@pytest.mark.parametrize(("setting", "severity"), [("auto", "warning"), ("none", "note")])
def test_no_credentials(gcs, make_cache, doctor, setting, severity):
    gcs.tokens.vm_identity = None
    cache = make_cache(credentials=setting)
    assert cache.list("data").status == 401

    found = doctor(cache, "data")

    assert found.has(severity, "no credentials", "application-default login")
    assert found.has("PROBLEM", "gs://data cannot be listed", "401")


@pytest.mark.parametrize(
    ("scope", "finding"),
    [
        ("cloud-platform", ("ok", "scopes allow reading and writing")),
        ("devstorage.read_write", ("ok", "scopes allow reading and writing")),
        ("devstorage.read_only", ("warning", "refuse checkpoints", "set-service-account", "--scopes=cloud-platform")),
        ("cloud-platform.read-only", ("warning", "refuse checkpoints")),
        ("trace.append", ("PROBLEM", "refuse reads", "--scopes=cloud-platform")),
    ],
)
def test_scopes_of_the_daemons_vm(gcs, make_cache, doctor, scope, finding):
    gcs.tokens.vm_scopes = ["logging.write", scope, "monitoring.write"]
    cache = make_cache()
    cache.wait_for_metric("token_refreshes_total")
    gcs.tokens.vm_identity = None  # doctor may run on another machine

    assert doctor(cache).has(*finding)


def test_scopes_of_the_vm_do_not_limit_a_key(gcs, make_cache, doctor, tmp_path):
    gcs.tokens.vm_scopes = ["devstorage.read_only"]
    (tmp_path / "key.json").write_text(json.dumps(gcs.tokens.service_account_key()))
    cache = make_cache(credentials=tmp_path / "key.json")
    cache.wait_for_metric("token_refreshes_total")

    assert "access scopes" not in doctor(cache).text


def test_empty_pages_are_not_taken_for_the_end_of_a_listing(gcs, cache, direct, doctor):
    gcs.put("data/deleted", b"x")
    gcs.put("data/sample", b"x", storageClass="COLDLINE")
    token = direct.list("data", maxResults=1).json()["nextPageToken"]
    empty_page = Status(200, json.dumps({"nextPageToken": token}).encode())

    gcs.inject(empty_page, operation="list", times=3)
    found = doctor(cache, "data")
    assert found.has("ok", "gs://data can be listed and read")
    assert found.has("warning", "1 of the first 1 objects")

    gcs.inject(empty_page, operation="list", times=None)
    assert doctor(cache, "data").has("note", "pages are empty", "longer prefix")


def test_buckets_that_cannot_be_used(gcs, make_cache, doctor):
    for bucket in ("closed", "listable", "unlisted"):
        gcs.put(f"{bucket}/sample", b"x")
    gcs.create_bucket("billed", requester_pays=True)
    gcs.access.permit(VM_IDENTITY, "closed")
    gcs.access.permit(VM_IDENTITY, "listable", "list")
    buckets = ["data", "closed", "listable", "billed", "misspelt"]
    cache = make_cache(allow_bucket=buckets)

    found = doctor(cache, *buckets, "unlisted")

    assert found.has("warning", "gs://data holds no objects")
    assert found.has("PROBLEM", "gs://closed cannot be listed", "storage.objects.list", "objectViewer")
    assert found.has("PROBLEM", "gs://listable can be listed, but not read", "objectViewer")
    assert found.has("PROBLEM", "gs://billed", "user_project")
    assert found.has("PROBLEM", "gs://misspelt", "404", "bucket's name")
    assert found.has("PROBLEM", "gs://unlisted", "-> Add the bucket to the daemon's allow-bucket")


def test_answers_of_gcs_that_have_no_usual_cause(gcs, cache, doctor):
    gcs.inject(Status(400), operation="list", times=None)
    assert doctor(cache, "data").has("PROBLEM", "cannot be listed: HTTP 400", "daemon's log")

    gcs.clear_faults()
    gcs.inject(Status(403), operation="bucket")
    assert doctor(cache, "data").has("note", "region of gs://data is not known", "buckets describe")


def test_buckets_that_cost_more(gcs, cache, doctor):
    places = {
        "far": {"location": "EUROPE-WEST4"},
        "wide": {"location": "US", "locationType": "multi-region"},
        "named-pair": {"location": "NAM4", "locationType": "dual-region"},
        "own-pair": {
            "location": "US",
            "locationType": "dual-region",
            "customPlacementConfig": {"dataLocations": ["US-EAST1", "US-CENTRAL1"]},
        },
    }
    for bucket, properties in places.items():
        gcs.create_bucket(bucket).properties.update(properties)
    gcs.create_bucket("rapid", rapid=True)
    gcs.put("data/new", b"x")
    gcs.put("data/old", b"x", storageClass="COLDLINE")

    found = doctor(cache, "data", "rapid", *places)

    assert found.status == 0
    assert found.has("warning", "gs://far is in EUROPE-WEST4", "us-central1")
    assert found.has("warning", "gs://wide is in the multi-region US")
    assert found.has("note", "gs://named-pair", "NAM4")
    assert found.has("ok", "gs://own-pair is in this machine's region")
    assert found.has("note", "gs://rapid", "--except gcsfs")
    assert found.has("warning", "1 of the first 2 objects in gs://data", "COLDLINE")

    gcs.tokens.vm_identity = None
    assert "EUROPE" not in doctor(cache, "far").text, "outside Google Cloud there is no region to compare"


def test_prefixes_come_from_the_rules_by_default(gcs, make_cache, cache, doctor):
    gcs.put("data/sets/sample", b"x")
    rules = "[rule a]\nprefix = gs://data/sets/\nlist-ttl = 0s\n[rule b]\nprefix = gs://data/logs/\ncache = no\n"

    found = doctor(make_cache(config=rules))

    assert found.has("ok", "gs://data/sets/ can be listed and read")
    assert "gs://data/logs" not in found.text
    assert doctor(cache).has("note", "no bucket was checked", "gs://BUCKET")


def test_text_from_gcs_cannot_drive_the_terminal(gcs, cache, doctor):
    body = json.dumps({"error": {"code": 403, "message": "no\x1b[2J\nok       forged"}}).encode()
    gcs.inject(Status(403, body), operation="list", times=None)

    assert doctor(cache, "data").has("PROBLEM", r"no\x1b[2J\x0aok")


def test_cache_on_the_wrong_medium(make_cache, doctor):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as ram, boot_disk_directory() as boot:
        cache = make_cache(cache_dir=[ram, boot], cache_size="16M")
        found = doctor(cache)
        cache.stop()

    assert found.has("warning", ram, "RAM disk", "cache-dir")
    assert found.has("warning", boot, "boot disk", "cache-dir")


def test_cache_left_without_local_ssds_points_to_the_units_log(doctor, relay):
    relay.edits["checkup"] = with_members(path="/run/gcscache/no-disks", medium="memory")

    found = doctor(relay)

    assert found.has("warning", "no Local SSD", "journalctl -u gcscache-local-ssd")
    assert not found.has("warning", "cache-dir")


def test_default_cache_on_the_boot_disk_is_only_noted(make_cache, doctor):
    with boot_disk_directory() as home:
        cache = make_cache(cache_dir=None, cache_size="16M", environment={"HOME": home})
        found = doctor(cache)
        cache.stop()

    assert found.has("note", home, "boot disk") or found.has("warning", home, "though this VM has Local SSD")


@pytest.mark.parametrize(
    ("medium", "has_local_ssd", "finding"),
    [
        ("disk", True, ["ok", "holds up to 128 MiB"]),
        ("network", False, ["warning", "network or FUSE", "cache-dir"]),
        ("root", True, ["warning", "though this VM has Local SSD", "systemctl enable gcscache-local-ssd"]),
    ],
)
def test_media_that_this_machine_may_lack(relay, doctor, medium, has_local_ssd, finding):
    relay.edits["checkup"] = with_members(medium=medium, has_local_ssd=has_local_ssd)

    assert doctor(relay).has(*finding)


@pytest.mark.unsanitized
def test_local_ssd_that_the_services_sandbox_hides_from_the_daemon(gcscache, relay):
    relay.edits["checkup"] = with_members(medium="root", has_local_ssd=False)
    with_ssd = (
        "exec 3</dev/urandom && mount -t tmpfs none /dev && mkdir -p /dev/disk/by-id/google-local-nvme-ssd-0"
        # Some builds of GnuTLS, which libmicrohttpd loads, need this device.
        ' && touch /dev/urandom && mount --no-canonicalize --bind /proc/self/fd/3 /dev/urandom && exec "$@"'
    )
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", with_ssd, "sh"]
    command += gcscache.command("doctor", "--daemon", relay.url)

    found = Findings(subprocess.run(command, env=gcscache.environment(), capture_output=True, text=True))

    assert found.has("warning", "though this VM has Local SSD")


def test_io_uring(make_cache, doctor):
    forbidden = make_cache(start=False)
    FaultyDisk(forbidden, lacks=NO_IO_URING, io_engine="auto")
    forbidden.start()
    assert doctor(forbidden).has("warning", "io_uring is not available", "seccomp")

    assert doctor(make_cache(io_engine="threads")).has("note", "io-engine is threads")

    cache = make_cache()
    assert doctor(cache).has("ok", "io_uring") == ("io_uring is not available" not in cache.log)


def test_disk_out_of_service(gcs, make_cache, doctor):
    cache = make_cache(start=False)
    disk = FaultyDisk(cache)
    cache.start()
    numbers = iter(range(10_000))

    def degrades():
        cache.verify(gcs.put_synthetic(f"data/{next(numbers)}x", 2 * MIB))
        return cache.metric("disks_degraded")

    with disk.suffering(errno.EIO):
        wait_until(degrades, "the disk is out of service")
        found = doctor(cache)

    assert found.has("PROBLEM", str(cache.cache_dirs[0]), "out of service")
    assert found.has("warning", "disk operations that failed")


def test_libraries(cache, doctor, tools):
    install(tools, gcsfs="2026.8.0", pyarrow="27.0.0", tensorflow="2.20.0", google_cloud_storage="3.18.2")
    for tool in ("rclone", "gsutil"):
        (tools / tool).touch(0o755)

    not_set_up = doctor(cache)
    assert not_set_up.has("note", "sends no client", "gcsfs, pyarrow, rclone", "gcscache run")
    assert not_set_up.has("note", "tensorflow", "gcsfuse")
    assert not_set_up.has("note", "gsutil", "gcloud storage")
    assert "tensorstore" not in not_set_up.text

    by_hand = doctor(cache, STORAGE_EMULATOR_HOST=cache.url, http_proxy=cache.url)
    assert by_hand.has("PROBLEM", "gcsfs 2026.8.0 would stall", "gcscache run")
    assert by_hand.has("warning", "pyarrow would bypass", "CLOUD_STORAGE_EMULATOR_ENDPOINT")
    assert by_hand.has("warning", "rclone would bypass")
    assert by_hand.has("PROBLEM", "no_proxy lacks 127.0.0.1")
    assert by_hand.has("ok", "to the daemon: google-cloud-storage")

    by_env = doctor(cache, **job_variables(cache))
    assert by_env.has("ok", "to the daemon: google-cloud-storage, gcsfs, pyarrow, rclone")
    assert by_env.status == 0

    without_gcsfs = doctor(cache, **job_variables(cache, "--except", "gcsfs"))
    assert without_gcsfs.has("note", "gcsfs bypasses the cache")
    assert without_gcsfs.status == 0
    only_gcsfs = doctor(cache, **job_variables(cache, "--except", "google-cloud-storage"))
    assert only_gcsfs.has("ok", "to the daemon: gcsfs, pyarrow")


def test_libraries_that_use_tls(make_cache, doctor, tools):
    cache = make_cache(tls=True)
    install(tools, gcsfs="2026.8.0")
    (tools / "gsutil").touch(0o755)

    found = doctor(cache, **job_variables(cache))

    assert found.has("ok", "to the daemon: gcsfs, gsutil") and found.status == 0


def test_other_libraries(cache, doctor, tools):
    install(tools, obstore="1", litdata="1", orbax_checkpoint="1", tensorflow_cpu="1", duckdb="1")
    for tool in ("gcloud", "gcsfuse"):
        (tools / tool).touch(0o755)

    by_hand = doctor(cache, STORAGE_EMULATOR_HOST=cache.url)
    for name in ("obstore", "litdata", "orbax-checkpoint", "gcloud"):
        assert by_hand.has("warning", f"{name} would bypass")

    by_env = doctor(cache, **job_variables(cache))
    assert by_env.has("ok", "to the daemon: obstore, litdata, orbax-checkpoint, gcloud")
    assert by_env.has("note", "tensorflow-cpu", "gcsfuse mount")
    assert by_env.has("note", "duckdb", "ENDPOINT")
    assert by_env.has("note", "gcsfuse is installed", "--custom-endpoint")


def test_uses_of_libraries_that_no_variable_mends(cache, doctor, tools):
    install(tools, litdata="1", gcsfs="2026.12.0", duckdb="1")

    found = doctor(cache, **job_variables(cache))
    assert found.has("note", "StreamingRawDataset", "--except google-cloud-storage")
    assert found.has("note", 'token="cloud"', 'token="google_default"')
    assert found.has("note", "duckdb", "USE_SSL false", "'path'")

    mended = doctor(cache, **job_variables(cache, "--except", "google-cloud-storage"))
    assert "StreamingRawDataset" not in mended.text
    assert not mended.has("warning", "litdata")
    assert 'token="cloud"' not in doctor(cache, **job_variables(cache, "--except", "gcsfs")).text


def test_run_warns_of_litdata_where_the_job_would_find_it(cache, tmp_path):
    packages = tmp_path / "venv/lib/python3.12/site-packages"
    (packages / "litdata").mkdir(parents=True)
    (tmp_path / "venv/bin").mkdir()
    (job := tmp_path / "venv/bin/torchrun").symlink_to("/bin/true")

    def warns(*arguments, **variables):
        result = cache.command("run", *arguments, environment=variables)
        assert result.returncode == 0, result.stderr
        return "--except google-cloud-storage" in result.stderr

    assert warns(job)
    assert warns("torchrun", PATH=f"/usr/bin:{job.parent}")
    assert warns("/bin/true", PYTHONPATH=f"/absent:{packages}")
    assert not warns("/bin/true")
    assert not warns("--except", "google-cloud-storage", job)


def test_libraries_that_are_really_installed(cache, doctor):
    found = doctor(cache, PATH=f"{Path(sys.executable).parent}:/usr/bin", STORAGE_EMULATOR_HOST=cache.url)

    assert found.has("ok", "to the daemon: google-cloud-storage, gcsfs"), "this gcsfs does not stall"
    assert found.has("warning", "tensorstore would bypass")


def test_no_python(cache, doctor, tools):
    (tools / "python3").unlink()

    assert doctor(cache).has("note", "python3 could not be run")


def test_dataset_larger_than_the_cache(gcs, make_cache, doctor):
    cache = make_cache(cache_size="16M", memory="32M")
    assert doctor(cache).has("note", "no client has read")

    for version in put_unnumbered(gcs, 48, MIB):
        cache.verify(version)
        cache.wait_for_disk()

    assert doctor(cache).has("warning", "larger than the cache", "cache-size")


def test_round_trips_retries_and_tls(gcs, make_cache, doctor):
    cache = make_cache(metadata_ttl="0s")
    version = gcs.put_synthetic("data/sample", KIB)
    for number in range(110):
        if number < 10:
            gcs.inject(Status(429))
        cache.verify(version)
    with pytest.raises(OSError), socket.create_connection(cache.address) as plain:
        ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")

    found = doctor(cache)

    assert found.has("warning", "round trip", "metadata-ttl = forever")
    assert found.has("warning", "10 of 120 requests to GCS were retries")
    assert found.has("warning", "TLS", ": 1 ", "gcscache run")


def test_refusals_and_damage(gcs, make_cache, doctor):
    cache = make_cache(read_only=True)
    stored, damaged = (gcs.put_synthetic(f"data/{name}", 2 * MIB) for name in ("stored", "damaged"))
    read_onto_disk(cache, [stored])
    cache.stop()
    with next(path for path in cache.cache_files() if path.name == "segments").open("r+b") as file:
        file.write(bytes(os.fstat(file.fileno()).st_size))
    cache.start()
    cache.verify(stored)
    assert cache.put("data/new", b"x").status == 403
    gcs.inject(FlipByte(), path=damaged.path)
    with gcs.hold_next_response(path=damaged.path, after_bytes=MIB + KIB) as gate, cache.download(damaged.path) as body:
        gate.open()
        with pytest.raises((IncompleteRead, ConnectionError)):
            body.read()

    found = doctor(cache)

    assert found.has("warning", "disk reads that returned damaged data", "replace the disk")
    assert found.has("warning", "requests refused", ": 1 ", "read-only")
    assert found.has("warning", "did not match their CRC32C: 1 ", "proxy")
    assert found.has("warning", "responses cut short: 1 ")


@pytest.mark.parametrize(
    ("usual", "unusual", "words"),
    [
        ({}, {"connections_refused_total": 3}, ["closed by allow-from or allow-user: 3"]),
        ({"memory_waits_total": 99}, {"memory_waits_total": 100}, ["wait for memory 100 times", "memory setting"]),
        (
            {"disk_written_bytes_total": 95, "disk_skipped_bytes_total": 5},
            {"disk_written_bytes_total": 60, "disk_skipped_bytes_total": 40},
            ["40% of the bytes to be cached were not", "gcscache warm"],
        ),
    ],
    ids=["connections", "memory", "slow-disks"],
)
def test_counters_past_their_thresholds(relay, doctor, usual, unusual, words):
    relay.edits["metrics"] = with_counters(**usual)
    assert not doctor(relay).has("warning", words[-1])

    relay.edits["metrics"] = with_counters(**unusual)
    assert doctor(relay).has("warning", *words)
