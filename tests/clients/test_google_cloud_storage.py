import gzip
import json
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.clients import story
from tests.clients.driver import ClientError
from tests.origin.access import SIGNED
from tests.support import BYPASS, MIB


@pytest.fixture
def client(job):
    return job.python("storage")


def test_everyday_work(client, job, gcs):
    story.everyday_work(client, job, gcs)


def test_transfer_manager(client, job, gcs, cache, tmp_path):
    old, new = story.noise(7 * MIB + 1, "old"), story.noise(11 * MIB + 1, "new")
    gcs.put("data/run/model", old)
    gcs.put("data/run/latest", b"step 2")
    saved = tmp_path / "saved"
    client.download_in_slices("run/model", saved)
    assert saved.read_bytes() == old

    client.upload_in_parts(story.local_file(job, new), "run/model")

    assert len(gcs.requests(operation="multipart-part")) == 3
    client.download_many("run/", tmp_path)
    assert (tmp_path / "model").read_bytes() == new
    assert (tmp_path / "latest").read_bytes() == b"step 2"
    with story.served_from_cache(gcs, cache):
        client.download_in_slices("run/model", saved)
        assert saved.read_bytes() == new


def test_open_blob_finds_the_end_by_reading_past_it(client, gcs, tmp_path):
    saved = tmp_path / "saved"
    for size, offset in [(0, 0), (10, 0), (MIB + 1, 0), (3 * MIB, 12345)]:
        data = story.noise(size, size)
        gcs.put(f"data/{size}", data)
        for _ in ("cold", "warm"):
            client.read_as_file(size, offset, saved)
            assert saved.read_bytes() == data[offset:]


def test_gzip_encoded_object_is_decoded_once(client, gcs):
    text = "a line of a log\n" * 1000
    gcs.put("data/log", gzip.compress(text.encode()), contentEncoding="gzip", contentType="text/plain")

    assert [client.read_text("log") for _ in ("cold", "warm")] == [text, text]


def test_each_kind_of_write_is_seen_at_once(client, gcs, cache):
    for name in "abcd":
        gcs.put(f"data/{name}", name.encode())
        assert client.read_text(name) == name

    client.compose("c", "a", "b")
    assert client.read_text("c") == "ab"

    client.rewrite("c", "d")
    assert client.read_text("d") == "ab"

    client.move("a", "d")
    assert client.read_text("d") == "a"
    with pytest.raises(ClientError, match="NotFound"):
        client.read_text("a")

    generation = gcs.object("data/b").generation
    client.write_text("b", "first", generation)
    with pytest.raises(ClientError, match="PreconditionFailed"):
        client.write_text("b", "second", generation)
    assert client.read_text("b") == "first"

    assert client.metadata("b") is None
    assert client.label_and_delete_in_batch("b", "best", "c").startswith(cache.url)
    assert client.metadata("b") == {"label": "best"}
    with pytest.raises(ClientError, match="NotFound"):
        client.read_text("c")


def test_bucket_administration_reaches_gcs(client, gcs):
    rules = [{"action": {"type": "Delete"}, "condition": {"age": 30}}]

    assert client.turn_on_versioning_and_expiry(30) == [True, rules]
    assert gcs.store.bucket("data").properties["lifecycle"] == {"rule": rules}


def test_signing_urls_while_the_variable_is_set(client, gcs, cache):
    gcs.put("data/report", b"for a colleague")
    key = json.dumps(gcs.tokens.service_account_key())

    for_others = urlsplit(client.sign("report", key, "https://storage.googleapis.com"))
    assert (for_others.scheme, for_others.netloc, for_others.path) == (
        "https",
        "storage.googleapis.com",
        "/data/report",
    )
    assert "X-Goog-Signature" in parse_qs(for_others.query)

    # Sent to the daemon, that URL is passed on as it is, even though the object is cached.
    assert client.read_text("report") == "for a colleague"
    gcs.log.clear()
    target = f"{for_others.path}?{for_others.query}"
    reply = cache.request("GET", target)
    assert (reply.body, reply.cache_status) == (b"for a colleague", BYPASS)
    [request] = gcs.requests(operation="read")
    assert (request.target, request.identity) == (target, SIGNED)
    assert "authorization" not in request.headers

    assert client.sign("report", key).startswith(cache.url), "docs/clients.md warns of this"
