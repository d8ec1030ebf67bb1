"""Google's SDKs for other languages."""

import gzip

import pytest

from tests.clients import story
from tests.clients.driver import SOURCES, Library, installed

pytestmark = pytest.mark.slow


def go(job):
    return job.start(installed("bin/go-client"))


def node(job):
    modules = {"NODE_PATH": str(installed("node/node_modules"))}
    return job.start(installed("node/bin/node"), SOURCES / "node/client.cjs", variables=modules)


def java(job):
    classes = installed("java/Client.class").parent
    return job.start("java", "-XX:TieredStopAtLevel=1", "-cp", f"{classes}:{classes}/*", "Client")


@pytest.mark.parametrize("start", [go, node, java])
def test_sdk(start, job, gcs):
    client = Library(start(job))
    story.everyday_work(client, job, gcs)

    text = b"a line of a log\n" * 1000
    gcs.put("data/logs/today", gzip.compress(text), contentEncoding="gzip", contentType="text/plain")
    for _ in ("cold", "warm"):
        assert story.download(client, job, "logs/") == {"today": text}
