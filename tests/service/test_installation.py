"""What `cmake --install` puts on a machine."""

import re
import shutil
import subprocess

import pytest

from tests.support import program
from tests.support.program import BINARY, ROOT

pytestmark = pytest.mark.unsanitized


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result


def install(root):
    run("env", f"DESTDIR={root}", "cmake", "--install", BINARY.parent, "--prefix", "/usr/local")
    return root / "usr/local"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("root"))


def test_installed_program_serves_reads_with_the_example_settings(gcs, make_cache, prefix, monkeypatch):
    monkeypatch.setattr(program, "BINARY", prefix / "bin/gcscache")
    example = (prefix / "../../etc/gcscache/gcscache.conf").read_text()
    # Every commented setting is turned on, but for those that name this machine's files and addresses.
    settings = re.sub(r"^#(?! |cache-dir|credentials|container-bridge)", "", example, flags=re.MULTILINE)

    make_cache(config=settings).verify(gcs.put("data/sample", b"x"))


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_package_made_in_a_fresh_clone_serves_reads(gcs, make_cache, tmp_path, monkeypatch):
    run("git", "clone", ROOT.as_uri(), tmp_path / "clone")
    package = run(tmp_path / "clone/scripts/install", "--package-only").stdout.strip()
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    shutil.rmtree(tmp_path / "clone")
    monkeypatch.setattr(program, "BINARY", tmp_path / "root/usr/bin/gcscache")

    make_cache().verify(gcs.put("data/sample", b"x"))


def test_installing_again_keeps_the_settings(tmp_path):
    install(tmp_path)
    (settings := tmp_path / "etc/gcscache/gcscache.conf").write_text("memory = 1G\n")

    install(tmp_path)

    assert settings.read_text() == "memory = 1G\n"


def test_manual_has_every_command_and_setting(gcscache, prefix):
    manual = run("env", "MANWIDTH=120", "man", "--warnings", "--local-file", prefix / "share/man/man1/gcscache.1.gz")

    assert manual.stderr == ""
    commands = re.findall(r"^  (\w+)  ", gcscache.run("--help").stdout, re.MULTILINE)
    assert "serve" in commands
    for line in "".join(gcscache.run(command, "--help").stdout for command in commands).splitlines():
        assert line.strip() in manual.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("se", ["serve"]),
        ("serve --cache-", ["--cache-dir", "--cache-size"]),
        ("run --req", ["--require"]),
        ("mount --al", ["--allow-other"]),
    ],
)
def test_completion(prefix, typed, offered):
    script = (
        """source "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _gcscache "$1"; echo "${COMPREPLY[@]}" """
    )
    completion = prefix / "share/bash-completion/completions/gcscache"

    assert run("bash", "-c", script, "bash", completion, BINARY, *typed.split()).stdout.split() == offered


def test_systemd_accepts_the_units(prefix, tmp_path):
    # systemd-analyze wants each program to exist on this machine.
    for unit in (prefix / "lib/systemd/system").iterdir():
        (tmp_path / unit.name).write_text(re.sub(r"^(Exec\w+=-?)\w\S*", r"\1/bin/true", unit.read_text(), flags=re.M))

    verdict = run("systemd-analyze", "verify", "--man=no", *tmp_path.glob("gcscache*"))

    assert "gcscache" not in verdict.stdout + verdict.stderr


def test_service_is_exposed_little():
    run("systemd-analyze", "security", "--offline=yes", "--threshold=20", ROOT / "systemd/gcscache.service")
