import contextlib

import pytest

pytest.register_assert_rewrite("tests.clients.story")

from tests.clients.driver import Job  # noqa: E402


@pytest.fixture
def gcs(make_origin):
    """Only the daemon trusts its certificate, so even a client that has a token cannot go around the daemon."""
    return make_origin(tls=True)


@pytest.fixture
def cache(make_cache):
    """No name expires during a test, so only the daemon's own invalidation can bring a write to light."""
    return make_cache(metadata_ttl="1h", memory="256M", cache_size="512M")


@pytest.fixture
def job(gcscache, cache, tmp_path):
    with contextlib.closing(Job(gcscache, cache, tmp_path)) as job:
        yield job
