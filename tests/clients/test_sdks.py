"""Google's SDKs for other languages."""

import gzip

import pytest

from tests.clients import story

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("language", ["go", "java", "node"])
def test_sdk(language, job, gcs):
    client = job.library(language)
    story.everyday_work(client, job, gcs)

    text = b"a line of a log\n" * 1000
    gcs.put("data/logs/today", gzip.compress(text), contentEncoding="gzip", contentType="text/plain")
    for _ in ("cold", "warm"):
        assert story.download(client, job, "logs/") == {"today": text}
