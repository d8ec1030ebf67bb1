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
def make_job(gcscache, make_cache, tmp_path):
    """`make_job(daemon, *flags)`, with flags of `gcscache env` and `run`. It asks for `make_cache` so that the clients
    end before the daemons do."""
    with contextlib.ExitStack() as jobs:
        yield lambda daemon, *flags: jobs.enter_context(contextlib.closing(Job(gcscache, daemon, tmp_path, *flags)))


@pytest.fixture
def job(cache, make_job):
    return make_job(cache)
