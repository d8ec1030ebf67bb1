"""--version names the commit, and nothing else does."""

import re
import shutil
import subprocess

import pytest

from tests.support.program import BINARY, ROOT

pytestmark = pytest.mark.unsanitized


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


def commit(source):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "commit.gpgsign=false"]
    run("git", "add", ".", cwd=source)
    run("git", *identity, "commit", "--allow-empty", "-m", "Change", cwd=source)
    return run("git", "rev-parse", "HEAD", cwd=source)[:10]


def version_in(header):
    return re.search(r'"(.*)"', header.read_text())[1]


def test_only_the_flag_names_the_commit(gcscache, gcs, cache):
    built = version_in(BINARY.with_name("version.h"))
    cache.verify(gcs.put("data/x", b"abc"))

    assert gcscache.run("--version").stdout == f"gcscache {built}\n"
    assert cache.status()["version"] == built.split()[0]
    assert {request.headers["user-agent"] for request in gcs.requests()} == {f"gcscache/{built.split()[0]}"}


def test_commit_comes_from_the_clone_or_the_archive(tmp_path):
    source, unpacked, header = tmp_path / "source", tmp_path / "unpacked", tmp_path / "version.h"
    (source / "cmake").mkdir(parents=True)
    shutil.copy(ROOT / ".gitattributes", source)
    script = (ROOT / "cmake/version.cmake").read_text()  # These sources may come from an archive themselves.
    (source / "cmake/version.cmake").write_text(re.sub(r'"[0-9a-f]{40}"', '"$' + 'Format:%H$"', script))

    def find_version(tree):
        options = [f"-DSOURCE={tree}", "-DVERSION=1.2.3", f"-DHEADER={header}"]
        run("cmake", *options, "-P", "cmake/version.cmake", cwd=tree)
        return version_in(header)

    assert find_version(source) == "1.2.3"

    run("git", "init", cwd=source)
    for _ in range(2):
        latest = commit(source)
        assert find_version(source) == f"1.2.3 ({latest})"
    written_at = header.stat().st_mtime_ns

    run("git", "archive", "-o", tmp_path / "source.zip", "HEAD", cwd=source)
    shutil.unpack_archive(tmp_path / "source.zip", unpacked)
    assert find_version(unpacked) == f"1.2.3 ({latest})"
    assert header.stat().st_mtime_ns == written_at
