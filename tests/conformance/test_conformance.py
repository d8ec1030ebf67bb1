"""scripts/conformance, as a user runs it."""

import base64
import contextlib
import json
import os
import pty
import re
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.parse import quote, unquote

import pytest

from tests.clients.driver import installed, running
from tests.conformance.checks import CHECKS
from tests.conformance.folder import Folder
from tests.conformance.redaction import Redactor
from tests.conformance.relay import confine
from tests.origin import VM_IDENTITY, Status
from tests.origin.http.faults import Fault
from tests.origin.http.listener import reserve_port
from tests.support import MIB, Client, wait_until

pytestmark = pytest.mark.unsanitized

KMS_KEY = "projects/secret-project/locations/us/keyRings/ring/cryptoKeys/key"
QUESTIONS = "repeated-completion,cmek-checksums,growing-object,overwritten-download"
FREE = {"delete", "multipart-abort", "upload-chunk", "upload-cancel", "unknown"}
CLASS_B = {"read", "stat", "bucket"}


class Altered(Fault):
    """Passes each response through a function."""

    def __init__(self, change):
        self._change = change

    def alter(self, request, response, connection):
        return self._change(request, response)


def like_gcs(request, response):
    """Adds what GCS sends and the origin does not: headers that change with each reply, and links to another host."""
    varying = [("X-GUploader-UploadID", f"AB{id(request):x}"), ("Expires", str(request.arrived)), ("Alt-Svc", "h3")]
    response = replace(response, headers=response.headers + varying)
    if request.method == "HEAD" or request.operation == "read" or response.length is None:
        return response
    body = re.sub(rb'("selfLink": ?")https?://[^/]+', rb"\1https://www.googleapis.com", b"".join(response.chunks))
    return replace(response, chunks=[body], length=len(body))


def is_direct(request):
    return "user-agent" not in request.headers


def folder_of(result):
    return re.search(r"^Folder: +gs://data/(.*/), which", result.stderr, re.MULTILINE)[1]


def contents(origin):
    bucket = origin.store.bucket("data")
    return dict(bucket.live), dict(bucket.noncurrent), set(bucket.folders), dict(origin.backend.multipart_uploads)


def add_neighbours(origin):
    """Things of the user's, which no run may touch."""
    origin.put("data/tmp/keep", b"old")
    for name in ("tmp/keep", "tmp/gcscache-conformance-other/a", ".gcscache-upload-theirs"):
        origin.put(f"data/{name}", b"keep")
    client = Client(origin.url, {"Authorization": f"Bearer {origin.access.issue_token('other@example.com')}"})
    if not origin.ca_file:
        assert client.request("POST", "/data/tmp/unfinished?uploads").status == 200
    origin.log.clear()
    return contents(origin)


def assert_confined(origin, folder):
    for seen in origin.requests():
        assert seen.bucket in ("data", ""), seen
        if seen.operation == "bucket":
            assert seen.method == "GET", seen
        elif seen.operation == "batch":
            assert all(folder in unquote(line) for line in re.findall(".* HTTP/1.1", seen.body.decode())), seen
        elif seen.operation == "folder" and seen.name:
            assert seen.name.startswith(folder) or folder.startswith(seen.name), seen
        elif seen.operation == "delete" and not seen.name:
            assert all(key.startswith(folder) for key in re.findall("<Key>(.*?)<", seen.body.decode())), seen
        elif seen.operation == "unknown":
            assert folder in unquote(seen.target), seen
        else:
            assert (seen.name or seen.query["prefix"]).startswith(folder), seen
            assert seen.arguments.get("source", folder).startswith(folder), seen


def assert_plan_was_true(origin, result, least_share):
    """No more was sent than the plan said, and at least that share of its requests and writes."""
    plan = r"(\d+) objects and (\d+) MiB\nReads: +at most (\d+) MiB\nRequests: at most (\d+) of Class A and (\d+) of"
    objects, written, read, class_a, class_b = map(int, re.search(plan, result.stderr).groups())
    seen = [request for request in origin.requests() if request.operation not in FREE]
    seen = [request for request in seen if (request.method, request.operation) != ("DELETE", "folder")]
    classes = Counter(request.operation in CLASS_B for request in seen)
    received = sum(request.received_bytes for request in origin.requests())
    print(f"Sent: {classes[False]} A, {classes[True]} B, {len(origin.made)} objects, {received / MIB:.1f} MiB")

    assert class_a * least_share <= classes[False] <= class_a
    assert class_b * least_share <= classes[True] <= class_b
    assert objects * least_share <= len(origin.made) <= objects
    assert written * MIB * least_share <= sum(origin.made) <= written * MIB
    assert received <= written * MIB
    assert origin.data_bytes_sent() <= read * MIB


def count_writes(origin):
    create, origin.made = origin.store.create, []

    def counted(*arguments, **options):
        version = create(*arguments, **options)
        origin.made.append(version.size)
        return version

    origin.store.create = counted


def assert_no_secrets(origin, result):
    secrets = [*origin.access.issued, *(seen.query.get("uploadId") or "ID0" * 9 for seen in origin.requests())]
    secrets += [
        seen.headers["x-goog-encryption-key"] for seen in origin.requests() if "x-goog-encryption-key" in seen.headers
    ]
    assert [secret for secret in secrets if secret in result.stdout + result.stderr] == []
    assert not re.search(rf"gcscache-conformance-|{VM_IDENTITY}|secret-project|\bdata/", result.stdout)


def test_writes_of_every_kind_stay_in_the_folder_and_within_the_plan(make_origin, conform):
    origin = make_origin(tls=True)
    origin.create_bucket("data", versioning=True, soft_delete=True)
    origin.inject(Altered(like_gcs), times=None)
    before = add_neighbours(origin)
    count_writes(origin)

    result = conform("--only", "errors,restart,customer-key,differential,parallel", origin=origin)

    assert result.returncode == 0
    assert result.stdout.count("[same]") == 5 and "2 uploads went in 8 parts" in result.stdout
    assert contents(origin) == before
    assert {seen.identity for seen in origin.requests()} == {VM_IDENTITY}
    assert_confined(origin, folder_of(result))
    assert_plan_was_true(origin, result, 1 / 3)
    assert_no_secrets(origin, result)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["versioning", "hierarchical", "rapid"])
def test_whole_run_finds_no_difference(gcs, conform, kind):
    gcs.create_bucket("data", **{kind: True})
    gcs.inject(Altered(like_gcs), times=None)
    before = contents(gcs) if kind == "rapid" else add_neighbours(gcs)
    count_writes(gcs)

    result = conform(location="gs://data/tmp/run 7/é")

    assert result.returncode == 0
    assert re.findall(r"^\[.*] ([\w-]+):", result.stdout, re.MULTILINE) == [check.name for check in CHECKS]
    assert contents(gcs) == before
    assert_confined(gcs, folder_of(result))
    assert_plan_was_true(gcs, result, 1 / 4)
    assert_no_secrets(gcs, result)


def test_questions_are_answered_or_the_report_says_how_to_ask_them(gcs, conform):
    gcs.create_bucket("data", hierarchical=True)
    count_writes(gcs)

    result = conform("--only", QUESTIONS, location="gs://data/new/folders/")

    assert result.returncode == 0
    assert "Answer: 404 NoSuchUpload, and the object stays as it was" in result.stdout
    assert re.search(r"\[not run] cmek-checksums.*\n.*no default KMS key.*\n.*--default-encryption-key", result.stdout)
    assert re.search(r"\[not run] growing-object.*\n.*not zonal.*\n.*--placement=ZONE", result.stdout)
    assert "a direct download ends with all the bytes of the old version. Resuming it by its generation gets 404" in (
        result.stdout
    )
    assert "Through the daemon it is cut after some bytes of the old version" in result.stdout
    assert contents(gcs) == ({}, {}, set(), {})
    assert_plan_was_true(gcs, result, 1 / 10)  # two of the four were planned and not run


def test_run_that_compares_nothing_does_not_pass(gcs, conform):
    gcs.create_bucket("data", rapid=True)

    result = conform("--only", "growing-object")

    assert result.returncode == 2
    assert "--grpc-endpoint" in result.stdout and "Result:   nothing was compared" in result.stdout


def test_checksums_in_a_cmek_bucket(gcs, conform):
    gcs.store.bucket("data").properties["encryption"] = {"defaultKmsKeyName": KMS_KEY}

    def without_hashes(_, response):
        return replace(response, headers=[line for line in response.headers if line[0] != "x-goog-hash"])

    gcs.inject(Altered(without_hashes), operation="multipart-complete")

    result = conform("--only", "cmek-checksums")

    assert result.returncode == 0
    assert "the reply to the completion has no CRC32C and no MD5" in result.stdout
    assert "the metadata has the right CRC32C and no MD5" in result.stdout
    assert_no_secrets(gcs, result)


@contextlib.contextmanager
def appending_service(origin):
    """The one gRPC call that makes an object grow. Yields its address."""
    import grpc
    from google.cloud._storage_v2 import BidiWriteObjectRequest, BidiWriteObjectResponse, Object

    def write(requests, _):
        version = origin.put(f"data/{next(requests).write_object_spec.resource.name}", b"", finalized=False)
        yield BidiWriteObjectResponse(resource=Object(generation=version.generation))
        for request in requests:
            version = origin.append(version.path, request.checksummed_data.content, finalize=request.finish_write)
            if request.finish_write:
                yield BidiWriteObjectResponse(resource=Object(generation=version.generation, size=version.size))
            elif request.state_lookup:
                yield BidiWriteObjectResponse(persisted_size=version.size)

    call = grpc.stream_stream_rpc_method_handler(
        write, BidiWriteObjectRequest.deserialize, BidiWriteObjectResponse.serialize
    )
    calls = grpc.method_handlers_generic_handler("google.storage.v2.Storage", {"BidiWriteObject": call})
    with ThreadPoolExecutor(1) as thread:
        server = grpc.server(thread, [calls])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(0).wait()


def test_headers_of_a_growing_object(gcs, conform):
    gcs.create_bucket("data", rapid=True)

    with appending_service(gcs) as address:
        result = conform("--only", "parallel,repeated-completion,growing-object", "--grpc-endpoint", address)

    first, grown, finalized = result.stdout.split("Answer, ")[1:]
    assert result.returncode == 0 and "not run: parallel, repeated-completion" in result.stdout
    assert "xml header x-goog-storage-class: RAPID" in first and "field timeFinalized: absent" in first
    assert f"json header x-goog-stored-content-length: {MIB + 3}" in grown and "generation" not in grown
    assert "field timeFinalized: 2" in finalized and " header " not in finalized
    assert contents(gcs) == ({}, {}, set(), {})


def test_report_names_what_differs_and_hides_secrets(gcs, conform):
    def to_direct_requests(fault, operation, where=lambda _: True, **options):
        gcs.inject(fault, operation=operation, where=lambda seen: is_direct(seen) and where(seen), **options)

    def new_header(request, response):
        about = f"{request.headers['authorization']} for {request.identity} with {KMS_KEY} at {request.target}"
        return replace(response, headers=[*response.headers, ("x-goog-new", about)])

    def other_bytes(_, response):
        return replace(response, chunks=[b"9876543210"])

    def other_size(_, response):
        return replace(response, chunks=[b"".join(response.chunks).replace(b'"size": "10"', b'"size": "11"')])

    to_direct_requests(Status(418), "read", lambda seen: "x-goog-encryption-key" in seen.headers)
    to_direct_requests(Altered(other_bytes), "read", lambda seen: "/restart/" in seen.name and seen.api == "media")
    to_direct_requests(Altered(other_size), "stat", lambda seen: "/restart/" in seen.name)
    to_direct_requests(Altered(new_header), "read", lambda seen: "/restart/" in seen.name, times=None)

    result = conform("--only", "errors,restart,customer-key")

    assert result.returncode == 1
    assert "Result:   DIFFERENT in restart, customer-key" in result.stdout
    assert re.search(r"header x-goog-new differs, \d+ times\n.*get\('BUCKET/FOLDER/restart/a'\)", result.stdout)
    assert "daemon:  absent\n    direct:  'Bearer TOKEN for ACCOUNT with KMS_KEY at /BUCKET/FOLDER/" in result.stdout
    assert re.search(r"body of a 200 differs\n.*\n +daemon:  '0123456789'\n +direct:  '9876543210'", result.stdout)
    assert re.search(r'field size differs\n.*\n +daemon:  "10"\n +direct:  "11"', result.stdout)
    assert re.search(r"status \(200, not 418\) differs\n.*'x-goog-encryption-key': 'KEY'", result.stdout)
    assert gcs.paths("data") == []
    assert_no_secrets(gcs, result)


@pytest.mark.slow
def test_report_names_a_write_that_differs_and_not_one_that_was_throttled(gcs, conform):
    gcs.inject(Status(429), operation="copy", times=2)
    gcs.inject(Status(409, applied=True), operation="rewrite", where=is_direct)

    result = conform("--only", "differential")

    assert result.returncode == 1
    assert re.search(r"status \(\d+, not 409\) differs\n +request: rewrite on", result.stdout)
    assert result.stdout.count(" differs") == 1 and "repeated after a passing failure: 2 through" in result.stdout


def test_ids_of_uploads_are_hidden_in_every_form():
    redactor = Redactor(Folder.under("gs://data/tmp"))
    secret = "AB-x_y0123456789=="

    for text in ("?upload_id={}&a=b", "?uploadId={}", "<UploadId>{}</UploadId>", "'X-GUploader-UploadID': '{}'"):
        assert redactor.for_public(text.format(secret)) == text.format("UPLOAD_ID")


def test_prefix_is_hidden_in_every_spelling():
    folder = Folder.under("gs://data/private/é")
    token = base64.b64encode(f"{folder.name}a".encode()).decode()
    spellings = [folder.name, quote(folder.name), quote(folder.name, safe=""), json.dumps(folder.name), f'"{token}"']

    hidden = [Redactor(folder).for_public(spelling) for spelling in spellings]

    assert hidden == ["FOLDER/", "FOLDER/", "FOLDER%2F", '"FOLDER/"', '"BASE64"']


def test_relay_refuses_names_outside_the_folder():
    folder = Folder("data", "", "run/")
    compose = "/storage/v1/b/data/o/run%2Fa/compose"

    assert confine(folder, "/data/.gcscache-upload-1?uploads", b"") == ("/data/run%2F.gcscache-upload-1?uploads", b"")
    for target, body in [
        ("/data/a", b""),
        ("/other/run/a", b""),
        ("/storage/v1/b/data/o", b""),
        ("/upload/storage/v1/b/data/o?uploadType=resumable", b'{"name": "a"}'),
        (compose, b'{"sourceObjects": [{"name": "a"}]}'),
    ]:
        assert confine(folder, target, body) is None, target


@pytest.mark.parametrize(
    "number, check, operation",
    [
        (signal.SIGINT, "headers", "upload"),
        (signal.SIGTERM, "parallel", "multipart-part"),
        (signal.SIGHUP, "repeated-completion", "multipart-complete"),
    ],
)
def test_interrupted_run_cleans_up_even_a_write_that_was_under_way(gcs, start, number, check, operation):
    gcs.create_bucket("data", versioning=True)
    before = add_neighbours(gcs)

    with gcs.hold_next_request(operation=operation, where=lambda seen: not seen.name.endswith("probe")) as write:
        process = start("--only", f"{check},overwritten-download")
        write.wait_until_reached(timeout=60)
        process.send_signal(number)
        assert any(line.startswith("Interrupted") for line in process.stderr)
        if number == signal.SIGHUP:
            process.stderr.close()  # as its terminal would be gone
        deletion = gcs.hold_next_request("DELETE", where=is_direct)
    with deletion:
        deletion.wait_until_reached(timeout=60)
        process.send_signal(number)

    assert "INCOMPLETE: interrupted" in process.stdout.read()
    assert process.wait() == 128 + number
    assert contents(gcs) == before
    assert gcs.requests(where=lambda seen: "overwritten-download" in seen.name) == []


def test_unfinished_multipart_upload_is_aborted_and_what_cannot_be_deleted_is_named(gcs, conform):
    gcs.inject(Status(400), operation="multipart-complete")
    gcs.inject(Status(403), "DELETE", where=lambda seen: seen.name.endswith("secret"), times=None)

    result = conform("--only", "customer-key,repeated-completion")

    assert result.returncode == 3
    assert "Clean-up: 1 left: cannot delete an object: 403" in result.stdout
    assert f"gcloud storage rm --recursive --all-versions 'gs://data/{folder_of(result)}'" in result.stderr
    assert len(gcs.requests(operation="multipart-abort")) == 1 and not gcs.backend.multipart_uploads


@pytest.mark.parametrize("flags, answer, status", [([], "n", 2), ([], "y", 0), (["--yes"], "n", 0)])
def test_terminal_is_asked_before_anything_is_written(gcs, conform, flags, answer, status):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())

    result = conform("--only", "errors", *flags, stdin=terminal)

    os.close(keyboard)
    os.close(terminal)
    assert result.returncode == status
    assert bool(re.search(r"Cost: +up to about \$0.01 .*\n\nGo on\?", result.stderr)) == (not flags)
    assert any(seen.method != "GET" for seen in gcs.requests()) == (status == 0)


def test_dry_run_with_a_key_file_writes_nothing(gcs, conform, tmp_path):
    key = tmp_path / "key.json"
    key.write_text(json.dumps(gcs.tokens.service_account_key("owner@example.com")))

    result = conform("--dry-run", environment={"GOOGLE_APPLICATION_CREDENTIALS": str(key)})

    assert result.returncode == 0 and "Cost: " in result.stderr
    assert {(seen.method, seen.identity) for seen in gcs.requests()} == {("GET", "owner@example.com")}


def test_direct_requests_go_through_the_https_proxy(make_origin, conform):
    origin = make_origin(tls=True)

    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor(1) as thread:
        proxy.settimeout(60)
        variables = {"https_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        run = thread.submit(conform, "--dry-run", origin=origin, environment=variables)
        with proxy.accept()[0] as connection:
            assert connection.recv(4096).startswith(f"CONNECT {origin.address} ".encode())
            connection.sendall(b"HTTP/1.1 403 Not through me\r\n\r\n")
            result = run.result()

    assert result.returncode == 2 and "403 Not through me" in result.stderr


@pytest.mark.parametrize(
    "arguments, location, cause",
    [
        ([], "data/tmp", "is not of the form gs://BUCKET/PREFIX"),
        ([], "gs://data/a/../b", "a part that is empty, '.' or '..'"),
        (["--only", "header"], "gs://data", "there is no check called 'header'"),
        (["--endpoint", "127.0.0.1:1"], "gs://data", "is not of the form https://HOST[:PORT]"),
        (["--endpoint", "http://127.0.0.2:1"], "gs://data", "your token would cross the network unencrypted"),
        ([], "gs://no-bucket/tmp", "404 The specified bucket does not exist"),
    ],
)
def test_bad_argument_is_named(conform, arguments, location, cause):
    result = conform(*arguments, location=location)

    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda gcs: setattr(gcs.tokens, "vm_identity", None), "no usable credentials"),
        (lambda gcs: gcs.access.permit(VM_IDENTITY, "data/"), "does not have storage.objects.list access"),
        (lambda gcs: gcs.access.permit(VM_IDENTITY, "data/", "list", "read"), "does not have storage.objects.create"),
        (lambda gcs: gcs.store.bucket("data").properties.update(defaultEventBasedHold=True), "a default hold"),
    ],
    ids=["credentials", "list", "write", "hold"],
)
def test_missing_right_is_named(gcs, conform, spoil, cause):
    spoil(gcs)

    result = conform()

    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and "Traceback" not in result.stderr
    assert gcs.paths("data") == []


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_fake_gcs_server_differs_from_gcs_where_it_is_known_to(conform):
    with reserve_port("127.0.0.1", 0) as reservation:
        address = f"127.0.0.1:{reservation.getsockname()[1]}"
        emulator = Client(f"http://{address}")
        command = [installed("bin/fake-gcs-server"), "-backend=memory", "-scheme=http", "-log-level=error"]
        command += ["-host=127.0.0.1", f"-port={emulator.address[1]}", f"-public-host={address}"]

        def create_bucket():
            with contextlib.suppress(ConnectionError):
                return emulator.send_json("POST", "/storage/v1/b", {"name": "data"}).status == 200

        with running([*command, f"-external-url={emulator.url}"], {}):
            wait_until(create_bucket, "fake-gcs-server answers")
            emulator.put("data/tmp/keep", b"keep", api="json")

            result = conform("--endpoint", emulator.url, "--anonymous")

            left = [item["name"] for item in emulator.list("data", versions="true").json()["items"]]

    assert (result.returncode, left) == (1, ["tmp/keep"])
    assert "INCOMPLETE" not in result.stdout and "The content differs" not in result.stdout
    # The daemon answers hits as GCS would, and this emulator ignores the preconditions of a read.
    assert "The status (412, not 200) differs" in result.stdout
    assert "[not run] repeated-completion" in result.stdout
    assert len(result.stdout) < 65536  # the most that GitHub takes
