"""Command-line tools, and the file system."""

import os
import shutil
from pathlib import Path

import pytest

from tests.clients import story
from tests.clients.driver import ClientError, installed
from tests.support import MIB, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


class Gcloud:
    """gsutil has the same commands."""

    def __init__(self, job, gcs, *command):
        self._job = job
        self._command = command
        self._variables = {
            "CLOUDSDK_PYTHON": str(installed("gcloud/bin/python")),
            "CLOUDSDK_AUTH_ACCESS_TOKEN": gcs.access.issue_token("user@example.com"),
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            "CLOUDSDK_STORAGE_PROCESS_COUNT": "1",
            # So that the story's objects are large enough for slices and resumable uploads.
            "CLOUDSDK_STORAGE_SLICED_OBJECT_DOWNLOAD_THRESHOLD": "2Mi",
            "CLOUDSDK_STORAGE_SLICED_OBJECT_DOWNLOAD_COMPONENT_SIZE": "1Mi",
            "CLOUDSDK_STORAGE_UPLOAD_CHUNK_SIZE": "4Mi",
        }

    def run(self, *arguments):
        return self._job.run(*self._command, *arguments, variables=self._variables)

    def download(self, prefix, directory):
        self.run("cp", f"gs://data/{prefix}*", directory)

    def read(self, name, start, end, file):
        file.write_bytes(self.run("cat", "-r", f"{start}-{end - 1}", f"gs://data/{name}"))

    def upload(self, file, name):
        self.run("cp", file, f"gs://data/{name}")

    def copy(self, source, name):
        self.run("cp", f"gs://data/{source}", f"gs://data/{name}")

    def delete(self, name):
        self.run("rm", f"gs://data/{name}")


class Gsutil(Gcloud):
    """The one that gcloud bundles, without gcloud's wrapper. The user's own settings stay in force."""

    def __init__(self, job, gcs):
        (program,) = installed("gcloud/share").glob("google-cloud-sdk*/platform/gsutil/gsutil")
        super().__init__(job, gcs, installed("gcloud/bin/python"), program)
        Path(job.environment["HOME"], ".boto").write_text("[GSUtil]\nsoftware_update_check_period = 0\n")


class Rclone:
    def __init__(self, job):
        self._job = job

    def _run(self, *arguments):
        return self._job.run(installed("rclone/bin/rclone"), "--gcs-env-auth", "--retries=1", *arguments)

    def download(self, prefix, directory):
        self._run("copy", f":gcs:data/{prefix}", directory)

    def read(self, name, start, end, file):
        file.write_bytes(self._run("cat", "--offset", start, "--count", end - start, f":gcs:data/{name}"))
        # rclone takes a missing object for an empty directory, and prints nothing.
        if not file.stat().st_size:
            raise ClientError("not found")

    def upload(self, file, name):
        self._run("copyto", "--gcs-no-check-bucket", file, f":gcs:data/{name}")

    def copy(self, source, name):
        self._run("copyto", "--gcs-no-check-bucket", f":gcs:data/{source}", f":gcs:data/{name}")

    def delete(self, name):
        self._run("deletefile", f":gcs:data/{name}")


class Gcsfuse:
    """Mounts in a namespace of its own, so that the mount ends with the process whatever happens to the test."""

    def __init__(self, job, *flags):
        mount_point = job.scratch / "gcs"
        mount_point.mkdir()
        process = job.start(
            *("unshare", "--map-root-user", "--mount", installed("bin/gcsfuse"), "--foreground", "--implicit-dirs"),
            *(flags or [f"--custom-endpoint={job.daemon.url}/storage/v1/"]),
            f"--log-file={job.scratch / 'gcsfuse.log'}",
            # So that every look-up reaches the daemon.
            "--metadata-cache-ttl-secs=0",
            *("data", mount_point),
        )
        self._root = Path(f"/proc/{process.pid}/root{mount_point}")
        wait_until(lambda: process.poll() is not None or self._is_mounted(), "gcsfuse has mounted the bucket")
        assert process.poll() is None, (job.scratch / "gcsfuse.log").read_text()

    def _is_mounted(self):
        return self._root.exists() and self._root.stat().st_dev != self._root.parent.stat().st_dev

    def download(self, prefix, directory):
        for file in (self._root / prefix).iterdir():
            with file.open("rb") as reader:
                (directory / file.name).write_bytes(reader.read())
                # Or the kernel would answer the next pass by itself.
                os.posix_fadvise(reader.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read(self, name, start, end, file):
        try:
            with (self._root / name).open("rb") as reader:
                file.write_bytes(os.pread(reader.fileno(), end - start, start))
        except OSError as error:
            raise ClientError(error) from error

    def upload(self, file, name):
        (self._root / name).write_bytes(file.read_bytes())

    def copy(self, source, name):
        """The way that a careful program replaces a file."""
        shutil.copyfile(self._root / source, self._root / f"{name}.new")
        (self._root / f"{name}.new").replace(self._root / name)

    def delete(self, name):
        (self._root / name).unlink()


def test_gcloud_storage(job, gcs):
    story.everyday_work(Gcloud(job, gcs, installed("gcloud/bin/gcloud"), "storage"), job, gcs)


@pytest.mark.parametrize("command", [["cp", "--recursive"], ["rsync"]], ids=["cp", "rsync"])
def test_gcloud_copies_a_saved_checkpoint_in_its_own_parts(job, gcs, cache, command):
    cache.restart(parallel_upload=True, memory="256M")
    saved = job.scratch / "step-1"
    saved.mkdir()
    files = {"small": story.noise(20 * MIB, "small"), "large": story.noise(160 * MIB, "large")}
    for name, data in files.items():
        (saved / name).write_bytes(data)

    client = Gcloud(job, gcs, installed("gcloud/bin/gcloud"), "storage")
    client.run(*command, saved, "gs://data/step-1")

    story.assert_same_files({name: story.stored(gcs, f"data/step-1/{name}") for name in files}, files)
    assert [request.name for request in gcs.requests(operation="compose")] == ["step-1/large"]
    assert gcs.paths("data") == ["data/step-1/large", "data/step-1/small"]


def test_gsutil(job, gcs):
    """gsutil itself refuses plain HTTP, but it can hand its commands to gcloud storage."""
    client = Gcloud(job, gcs, installed("gcloud/bin/gsutil"), "-o", "GSUtil:use_gcloud_storage=True")
    gcs.put("data/run/latest", b"step 1")
    assert story.download(client, job, "run/") == {"latest": b"step 1"}
    with story.served_from_cache(gcs, job.daemon):
        assert story.read(client, job, "run/latest", 5, 6) == b"1"

    client.upload(story.local_file(job, b"step 2"), "run/latest")
    assert story.read(client, job, "run/latest", 5, 6) == b"2"


def test_gsutil_alone_with_tls(make_job, make_cache, gcs):
    job = make_job(make_cache(tls=True, metadata_ttl="1h"))
    story.everyday_work(Gsutil(job, gcs), job, gcs)


def test_rclone(job, gcs):
    story.everyday_work(Rclone(job), job, gcs)


def test_gcsfuse(job, gcs):
    story.everyday_work(Gcsfuse(job), job, gcs)


@pytest.mark.parametrize("is_rapid", [False, True], ids=["regional", "rapid"])
def test_gcsfuse_over_grpc(job, gcs, is_rapid):
    """It chooses gRPC for a Rapid bucket by itself."""
    gcs.create_bucket("data", rapid=is_rapid)
    flags = [f"--custom-endpoint={job.daemon.url}", "--anonymous-access"]

    story.everyday_work(Gcsfuse(job, *flags, *([] if is_rapid else ["--client-protocol=grpc"])), job, gcs)

    assert gcs.requests("BidiWriteObject")
