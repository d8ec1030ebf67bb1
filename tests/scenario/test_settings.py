"""The command line, and settings as the running daemon takes them. tests/unit/daemon has the parser's cases."""

import re

import pytest

from tests.support import BYPASS, HIT, STALE
from tests.support.program import ROOT

COMMANDS = ["serve", "run", "env", "status", "top", "reference"]


def refusal(cache):
    """The one line with which the daemon declines to start."""
    cache.launch()
    assert cache.wait() == 2
    assert not cache.cache_dirs[0].exists()
    [line] = cache.log.splitlines()
    return line


def test_help_lists_commands_that_all_answer_help_and_version(gcscache):
    overview, version = gcscache.run("--help"), gcscache.run("--version")
    listed = re.findall(r"^  (\w+) +[A-Z]", overview.stdout, re.MULTILINE)

    assert set(listed) >= set(COMMANDS)
    assert re.fullmatch(r"gcscache \d+\.\d+\.\d+( \([0-9a-f]{10}\))?\n", version.stdout)
    for command in listed:
        result = gcscache.run(command, "--help")
        assert (result.returncode, result.stderr) == (0, "")
        assert f"gcscache {command}" in result.stdout.splitlines()[0]
        assert gcscache.run("help", command).stdout == result.stdout
        assert gcscache.run(command, "--version").stdout == version.stdout


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ([], "gcscache --help"),
        (["sevre"], "did you mean serve?"),
        (["reference"], "settings or metrics"),
        (["run"], "gcscache run -- COMMAND"),
        (["run", "--requier", "--", "true"], "did you mean --require?"),
        (["run", "--wait", "60", "--", "true"], "like 500ms, 60s or 1h"),
        (["run", "--wait", "--", "true"], "--wait: the value is missing"),
        (["run", "--except", "tensorflow", "--", "true"], "choose from google-cloud-storage, gcsfs"),
        (["run", "--cache-dir=/tmp", "true"], "add --serve"),
        (["run", "--cahce-dir=/tmp", "true"], "did you mean --cache-dir?"),
        (["status", "s3://data"], "like gs://bucket/"),
        (["top", "--count=0"], "above 0"),
        (["env", "--format", "json"], "shell, systemd or docker"),
        (["env", "python"], "use gcscache run"),
        (["env", "--daemon", "http://localhost/$(true)"], "is not the daemon's address"),
    ],
)
def test_wrong_usage_gets_one_line_and_status_2(gcscache, gcs, arguments, advice):
    result = gcscache.run(*arguments, environment={"STORAGE_EMULATOR_HOST": gcs.url})

    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert advice in line


@pytest.mark.parametrize("topic", ["settings", "metrics"])
def test_reference_page_is_current(gcscache, topic):
    table = gcscache.run("reference", topic).stdout

    assert table.count("\n") > 10
    assert f"\n\n{table}\n" in (ROOT / f"docs/{topic}.md").read_text() + "\n", (
        f"replace the table in docs/{topic}.md with the output of: gcscache reference {topic}"
    )


def test_example_in_the_manual_is_accepted(make_cache):
    [example] = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/settings.md").read_text(), re.DOTALL)

    assert make_cache(config=example).request("GET", "/_gcscache/healthz").status == 200


def test_flag_beats_variable_beats_file(gcs, make_cache):
    version = gcs.put("data/sample", b"sample")
    cache = make_cache(config="metadata-ttl = 0s\n", start=False)

    def second_read(**flags):
        cache.start(**flags)
        cache.verify(version)
        status = cache.verify(version)
        cache.stop()
        return status

    assert second_read() == STALE
    cache.environment["GCSCACHE_METADATA_TTL"] = "1h"
    assert second_read() == HIT
    assert second_read(metadata_ttl="0s") == STALE


def test_file_saved_on_windows_works_and_its_paths_start_beside_it(gcs, make_cache):
    lines = [
        "\ufeff; my settings",
        f"upstream = {gcs.url}/",
        'cache-dir = "my cache/"  # beside this file',
        "Cache_Size = 0.125 GiB",
        "[rule logs]",
        "    prefix = gs://data/logs/",
        "    cache = false",
    ]
    cache = make_cache(config="\r\n".join(lines), cache_dir=None, cache_size=None, upstream=None, start=False)
    cache.environment["GCSCACHE_UPSTREAM"] = f"{gcs.url}/"
    cache.start()

    assert cache.verify(gcs.put("data/logs/1", b"line")) == BYPASS
    assert any((cache.directory / "my cache").iterdir())


def test_default_cache_directory_is_the_users(make_cache, tmp_path):
    make_cache(cache_dir=None, state_dir=None)

    assert any((tmp_path / "home/.cache/gcscache").iterdir())


def test_mistake_in_the_file_names_its_line_and_the_nearest_setting(make_cache):
    cache = make_cache(config="# mine\r\n\r\nmetdata-ttl = 5s\r\n", start=False)

    assert refusal(cache).endswith('gcscache.conf:3: unknown setting "metdata-ttl"; did you mean metadata-ttl?')


def test_utf_16_file_is_named_as_such(make_cache):
    cache = make_cache(config="", start=False)
    cache.settings["config"].write_text("memory = 1G\r\n", encoding="utf-16")

    assert "save it as UTF-8" in refusal(cache)


def test_value_with_control_characters_stays_on_one_line(make_cache):
    line = refusal(make_cache(memory="1G\n\x1b[2Jgcscache: fine", start=False))

    assert "--memory" in line and "\x1b" not in line


def test_password_in_the_upstream_is_refused_and_not_repeated(gcs, make_cache):
    line = refusal(make_cache(upstream=gcs.url.replace("//", "//user:hunter2@"), start=False))

    assert "--upstream" in line and "hunter2" not in line


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
def test_listening_beyond_loopback_needs_allow_from(make_cache, address):
    assert "allow-from" in refusal(make_cache(listen=address, start=False))


def test_check_reads_the_settings_and_starts_nothing(gcscache, tmp_path):
    file = tmp_path / "gcscache.conf"
    file.write_text(f"cache-dir = {tmp_path}/cache\n")
    good = gcscache.run("serve", "--config", file, "--check")
    file.write_text("memory = 1G\ncahce = no\n")
    bad = gcscache.run("serve", "--check", "--config", file)

    assert (good.returncode, good.stdout, good.stderr) == (0, "", "")
    assert not (tmp_path / "cache").exists()
    assert bad.returncode == 2 and 'gcscache.conf:2: unknown setting "cahce"' in bad.stderr
