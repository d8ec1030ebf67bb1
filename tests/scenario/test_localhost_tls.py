"""`tls = yes`: TLS on the clients' port, its certificate, and what `run` and `env` make a job trust."""

import contextlib
import datetime
import http.client
import random
import signal
import socket
import ssl
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.origin import Status
from tests.support import HIT, KIB, MIB, Client, wait_until
from tests.support.client import TIMEOUT
from tests.support.seeing import ME, bytes_by_job, idle_job
from tests.support.wire import read_reply, read_until_closed

ROOTS = ("SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
READ_LABELS = """
import os, urllib.request
print(urllib.request.urlopen(os.environ["FSSPEC_GCS_ENDPOINT_URL"] + "/data/labels").read())
"""
PEM = serialization.Encoding.PEM


class SecureClient(Client):
    def __init__(self, daemon):
        super().__init__(f"https://localhost:{daemon.address[1]}")
        self.context = ssl.create_default_context(cadata=certificate_of(daemon))
        self.context.set_alpn_protocols(["h2", "http/1.1"])  # as curl does

    def open(self, receive_buffer=None):
        plain = socket.socket()
        plain.settimeout(TIMEOUT)
        if receive_buffer:
            plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        plain.connect(("127.0.0.1", self.address[1]))
        return self.context.wrap_socket(plain, server_hostname="localhost")

    def _connect(self, receive_buffer=None):
        connection = http.client.HTTPConnection(*self.address, timeout=TIMEOUT)
        connection.sock = self.open(receive_buffer)
        return connection


def certificate_of(daemon):
    reply = daemon.request("GET", "/_gcscache/certificate")
    assert reply.status == 200 and b"PRIVATE" not in reply.body
    return reply.body.decode()


def variables_of(result):
    assert result.returncode == 0, result.stderr
    return dict(line.partition("=")[::2] for line in result.stdout.splitlines())


def roots_in(path):
    return set(x509.load_pem_x509_certificates(Path(path).read_bytes()))


@pytest.fixture
def cache(make_cache):
    return make_cache(tls=True)


@pytest.fixture
def root(cache, tmp_path):
    (tmp_path / "root.pem").write_text(certificate_of(cache))
    return tmp_path / "root.pem"


@pytest.fixture
def secure(cache):
    return SecureClient(cache)


def test_one_port_serves_http_and_grpc_with_and_without_tls(gcs, cache, secure, rpc, root):
    data = random.randbytes(5 * MIB + 1)

    assert secure.put("data/a", data).status == 200
    assert secure.get("data/a").body == data
    with secure.session() as client:
        assert [client.verify(gcs.object("data/a")) for _ in range(8)] == [HIT] * 8
    assert cache.verify(gcs.object("data/a")) == HIT
    assert rpc(cache, ca_file=root).read("data/a") == rpc(cache).read("data/a") == data

    assert gcs.data_bytes_sent() == 0
    assert cache.metric("connections_tls_total") == 0, "doctor would call these a fault"


def test_job_is_known_by_its_port_through_tls(gcscache, gcs, cache, rpc, root):
    gcs.put("data/a", b"cat")

    with idle_job(gcscache, cache, "--name=train") as job:
        assert SecureClient(job).get("data/a").body == rpc(job, ca_file=root).read("data/a") == b"cat"

        wait_until(lambda: bytes_by_job(cache) == {("train", ME): 6}, "both reads are counted as the job's")


@pytest.mark.parametrize("parallel_upload", [False, True])
def test_links_follow_the_connection(make_cache, parallel_upload):
    cache = make_cache(tls=True, parallel_upload=parallel_upload, list_ttl="1h", memory="256M")

    for client in (SecureClient(cache), cache):
        session = client.request("POST", "/upload/storage/v1/b/data/o?uploadType=resumable&name=a").headers["location"]
        resources = [client.request("PUT", session, bytes(MIB)).json()]
        resources += [client.stat("data/a").json() for _ in range(2)]
        resources += [client.list("data").json()["items"][0] for _ in range(2)]

        assert all(resource["mediaLink"].startswith(f"{client.url}/") for resource in resources)


def test_certificate_outlives_restarts_and_a_damaged_one_is_replaced(cache):
    first = certificate_of(cache)
    cache.restart()
    assert certificate_of(cache) == first

    (file,) = cache.directory.rglob("localhost.pem")
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    cache.restart()
    assert certificate_of(cache) == first

    file.write_bytes(file.read_bytes()[:-100])
    cache.restart()
    assert certificate_of(cache) != first and "replacing" in cache.log
    assert SecureClient(cache).get("data/missing").status == 404


def test_key_can_vouch_for_no_other_host(cache, tmp_path):
    (file,) = cache.directory.rglob("localhost.pem")
    key = serialization.load_pem_private_key(file.read_bytes(), None)
    own = x509.load_pem_x509_certificate(certificate_of(cache).encode())
    (tmp_path / "root.pem").write_bytes(own.public_bytes(PEM))
    now = datetime.datetime.now(datetime.timezone.utc)
    subject = x509.Name.from_rfc4514_string("CN=other")
    signed = (
        x509.CertificateBuilder(
            own.subject, subject, key.public_key(), 1, now - datetime.timedelta(1), now.replace(9000, 1, 1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("other.invalid")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    (tmp_path / "other.pem").write_bytes(signed.public_bytes(PEM))

    def verify(host, name):
        command = ["openssl", "verify", "-x509_strict", "-CAfile", "root.pem", "-verify_hostname", host, name]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.stdout + result.stderr

    assert "root.pem: OK" in verify("localhost", "root.pem")
    assert "hostname mismatch" in verify("other.invalid", "root.pem")
    assert "invalid CA certificate" in verify("other.invalid", "other.pem")


def test_failed_handshakes_are_counted_and_explained(cache, secure):
    with socket.create_connection(cache.address, TIMEOUT) as plain, pytest.raises(ssl.SSLCertVerificationError):
        ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")
    with socket.create_connection(cache.address, TIMEOUT) as plain:
        plain.sendall(b"\x16" + bytes(100))
        read_until_closed(plain)

    cache.wait_for_metric("tls_handshakes_failed_total", 2)
    cache.wait_for_log("gcscache run")
    assert secure.get("data/missing").status == 404


def test_cut_response_is_an_error_and_http_1_0_is_refused(gcs, cache, secure):
    """HTTP/1.0 may end a body by closing, which a cut could not be told from."""
    version = gcs.put_synthetic("data/a", 64 * MIB)
    gcs.inject(Status(403), "GET", covering=40 * MIB, times=None)

    with pytest.raises(http.client.IncompleteRead):
        secure.verify(version)
    with secure.open() as connection:
        connection.sendall(b"GET /data/a HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert read_reply(connection).status == 505


@pytest.mark.concurrent
def test_stop_waits_for_a_response_that_the_client_has_not_taken(gcs, cache, secure):
    version = gcs.put_synthetic("data/a", 8 * MIB)
    cache.verify(version)

    with secure.session(receive_buffer=16 * KIB) as client, client.download("data/a") as download:
        cache.send_signal(signal.SIGTERM)
        cache.wait_for_log("stopping")
        download.expect(version)

    assert cache.wait() == 0


@pytest.mark.concurrent
def test_clients_that_leave_at_any_moment_leave_nothing_behind(gcs, cache, secure, background):
    version = gcs.put_synthetic("data/a", 4 * MIB)
    requests = [
        b"GET /data/a HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"PUT /data/b HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n" + bytes(MIB),
    ]

    def come_and_go(seed):
        chance = random.Random(seed)
        for _ in range(15):
            with secure.open() as connection, contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                request = chance.choice(requests)
                connection.sendall(request[: chance.choice([10, len(request)])])
                if chance.random() < 0.5:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            secure.verify(version, (seed * KIB, MIB))

    for client in [background(come_and_go, seed) for seed in range(4)]:
        client.result()

    wait_until(lambda: cache.metric("connections_open") == 1, "only this connection is left")
    assert gcs.paths("data") == ["data/a"]


@pytest.mark.concurrent
def test_grpc_streams_and_connections_that_end_at_any_moment(gcs, cache, rpc, root, background):
    data = random.randbytes(4 * MIB)
    gcs.put("data/a", data)

    def come_and_go(seed):
        chance = random.Random(seed)
        for _ in range(4):
            with rpc(cache, ca_file=root) as client:
                with client.stream("ReadObject") as reader, client.stream("BidiWriteObject") as writer:
                    reader.send(**client.names("data/a"))
                    writer.send(write_object_spec={"resource": client.names("data/b", "name")})
                    writer.send(checksummed_data={"content": data[:MIB]})
                    for _ in range(chance.randrange(3)):
                        reader.receive()
                if chance.random() < 0.5:
                    assert client.read("data/a", seed, MIB) == data[seed : seed + MIB]

    for client in [background(come_and_go, seed) for seed in range(3)]:
        client.result()

    wait_until(lambda: cache.metric("connections_open") == 1, "only this connection is left")
    assert gcs.paths("data") == ["data/a"]


def test_job_trusts_what_it_did_before_and_the_daemon(cache, make_origin, tmp_path):
    own = {name: make_origin(tls=True).ca_file for name in ROOTS}
    own[ROOTS[0]].write_bytes(own[ROOTS[0]].read_bytes().replace(b"\n", b"\r\n").rstrip())
    daemon = x509.load_pem_x509_certificate(certificate_of(cache).encode())
    environment = {name: str(file) for name, file in own.items()} | {"BOTO_PATH": "/mine", "https_proxy": cache.url}

    job = variables_of(cache.command("run", "--", "env", environment=environment))
    usual = variables_of(cache.command("run", "--", "env"))

    for name in ROOTS:
        assert roots_in(job[name]) == roots_in(own[name]) | {daemon}
        assert Path(usual[name]).read_bytes().startswith(Path("/etc/ssl/certs/ca-certificates.crt").read_bytes())
    assert job["FSSPEC_GCS_ENDPOINT_URL"] == job["STORAGE_EMULATOR_HOST"].replace(
        "http://127.0.0.1", "https://localhost"
    )
    assert job["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] == "true"
    assert job["BOTO_PATH"].startswith("/mine:") and "localhost" in job["no_proxy"].split(",")

    nested = variables_of(cache.command("run", "--", "env", environment=job))
    assert [nested[name] for name in ROOTS] == [job[name] for name in ROOTS]
    assert nested["BOTO_PATH"].count(":") == 1

    cache.stop()
    without_daemon = variables_of(cache.command("run", "--", "env", environment=job))
    assert "FSSPEC_GCS_ENDPOINT_URL" not in without_daemon and without_daemon["BOTO_PATH"] == "/mine"


@pytest.mark.parametrize(
    "arguments",
    [["env", "--format=docker"], ["env", "--format=systemd"], ["env", "--except=gcsfs,gsutil"]],
    ids=" ".join,
)
def test_trust_is_left_alone_where_the_files_may_not_be_seen_or_are_not_wanted(cache, arguments):
    assert "SSL_CERT_FILE" in cache.command("env").stdout
    assert "gcscache-trust" not in cache.command(*arguments).stdout


def test_job_that_has_turned_off_the_grpc_of_gcsfs_keeps_it_off(cache):
    result = cache.command("run", "--", "env", environment={"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "False"})

    job = variables_of(result)
    assert "FSSPEC_GCS_ENDPOINT_URL" not in job and job["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] == "false"
    assert "unset it" in result.stderr and "BOTO_PATH" in job


def test_tasks_on_other_nodes_are_not_given_this_nodes_certificate(cache, tmp_path):
    (tmp_path / "srun").symlink_to("/usr/bin/env")

    job = variables_of(cache.command("run", "--", tmp_path / "srun"))

    assert "FSSPEC_GCS_ENDPOINT_URL" not in job and job["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] == "false"


def test_job_with_a_daemon_of_its_own_can_use_tls(gcscache, gcs, tmp_path):
    gcs.put("data/labels", b"cat")
    serve = ["--serve", "--tls", "--upstream", gcs.url, "--cache-dir", tmp_path / "cache", "--cache-size=64M"]

    result = gcscache.run("run", *serve, "--workers=1", "--", sys.executable, "-c", READ_LABELS)

    assert result.stdout == "b'cat'\n", result.stderr


def test_job_stays_on_plain_http_if_its_roots_cannot_be_copied(cache, tmp_path):
    for environment in ({"SSL_CERT_FILE": str(tmp_path / "missing.pem")}, {"XDG_STATE_HOME": "/dev/null"}):
        result = cache.command("run", "--", "env", environment=environment)

        assert "will not use TLS" in result.stderr and "gcscache-trust" not in result.stdout
        assert variables_of(result)["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] == "false"


def test_job_is_not_made_to_trust_an_authority_that_a_server_offers(gcscache, gcs, make_origin):
    for route, body in {"healthz": b"ok\n", "certificate": make_origin(tls=True).ca_file.read_bytes()}.items():
        gcs.inject(Status(200, body), where=lambda request, route=route: request.target.endswith(route))

    result = gcscache.run("env", "--daemon", gcs.url)

    assert "not limited to localhost" in result.stderr
    assert "STORAGE_EMULATOR_HOST" in result.stdout and "SSL_CERT_FILE" not in result.stdout
