import pytest


@pytest.fixture
def make_gcsfs(gcs, monkeypatch):
    """`make_gcsfs(daemon)` is real gcsfs in this process, without credentials or a cache of listings."""
    for name, value in {**gcs.tokens.environment, "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}.items():
        monkeypatch.setenv(name, value)
    import gcsfs  # It reads the last variable as it is imported.

    made = []

    def make(daemon):
        options = {"token": "anon", "use_listings_cache": False, "skip_instance_cache": True}
        made.append(gcsfs.GCSFileSystem(endpoint_url=daemon.url, **options))
        return made[-1]

    yield make
    for filesystem in made:
        filesystem.close_session(filesystem.loop, filesystem.session)
