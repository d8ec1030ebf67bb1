"""`gcscache run` and `gcscache env`. tests/clients shows that real clients obey the variables."""

import re
import signal
import subprocess
import sys

import pytest

from tests.origin import Status
from tests.support import wait_until
from tests.support.daemon import DaemonClient

ADDRESS_VARIABLES = {
    "STORAGE_EMULATOR_HOST": "",
    "CLOUD_STORAGE_EMULATOR_ENDPOINT": "",
    "TENSORSTORE_GCS_HTTP_URL": "",
    "GOOGLE_BASE_URL": "",
    "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": "/storage/v1/",
    "RCLONE_GCS_ENDPOINT": "/storage/v1/",
}
SWITCHES = {
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA": "true",
    "LITDATA_ASYNC_CHUNK_PREFETCH": "0",
    "EPATH_USE_TF": "0",
}


def redirections(url):
    return {name: url + path for name, path in ADDRESS_VARIABLES.items()} | SWITCHES


def ours(output):
    """Our variables among lines of NAME=VALUE."""
    variables = dict(line.partition("=")[::2] for line in output.splitlines())
    return {name: variables[name] for name in [*redirections(""), "FSSPEC_GCS_ENDPOINT_URL"] if name in variables}


def ours_for_a_job(output, daemon):
    """The same, with the job's own port checked and replaced by the daemon's."""
    variables = ours(output)
    url = variables["STORAGE_EMULATOR_HOST"]
    assert url.startswith("http://127.0.0.1:") and DaemonClient(url).status()["jobs"][0]["name"] == "env"
    return {name: value.replace(url, daemon.url) for name, value in variables.items()}


def evaluated(script, environment):
    """The environment of a shell after it has evaluated the script."""
    command = ["sh", "-ec", 'eval "$1"; env', "sh", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def stopped(make_cache):
    """A daemon that does not run, and whose port nobody else can take."""
    return make_cache(start=False)


def test_run_and_every_format_of_env_give_the_same_variables(gcscache, cache):
    def output(*arguments):
        result = gcscache.run(arguments[0], "--daemon", cache.url, *arguments[1:])
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    wanted = redirections(cache.url)
    assert ours_for_a_job(output("run", "--", "env"), cache) == wanted
    assert ours(evaluated(output("env"), gcscache.environment())) == wanted
    assert ours(output("env", "--format", "docker")) == wanted
    assert ours(output("env", "--format=systemd")) == {name: f'"{value}"' for name, value in wanted.items()}


@pytest.mark.parametrize("spelling", ["http://127.0.0.1:{}/", "127.0.0.1:{}", "HTTP://127.0.0.1:{}"])
def test_daemon_is_found_by_the_variable_in_any_spelling(gcscache, cache, spelling):
    result = gcscache.run("run", "env", environment={"STORAGE_EMULATOR_HOST": spelling.format(cache.address[1])})

    assert ours_for_a_job(result.stdout, cache) == redirections(cache.url)


def test_job_keeps_its_arguments_input_and_exit_status(cache):
    script = 'cat; printf "%s|" "$@"; exit 7'
    result = cache.command("run", "--", "sh", "-c", script, "sh", "--help", "two words", "", stdin="in:")

    assert (result.returncode, result.stdout) == (7, "in:--help|two words||")
    assert cache.command("run", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM


def test_job_that_cannot_start_is_reported_as_a_shell_would(cache, tmp_path):
    missing = cache.command("run", "--", "no-such-job")

    assert missing.returncode == 127 and "cannot run no-such-job" in missing.stderr
    assert cache.command("run", "--", tmp_path).returncode == 126


def test_run_ends_earlier_trust_and_env_does_not(gcs, cache):
    old = gcs.put("data/labels", b"old")
    cache.verify(old)
    new = gcs.put("data/labels", b"new")

    assert cache.command("env").returncode == 0
    cache.verify(old)
    assert cache.command("run", "--", "true").returncode == 0
    cache.verify(new)


def test_without_a_daemon_the_job_is_left_on_gcs(gcscache, stopped):
    inherited = redirections(stopped.url) | {"TENSORSTORE_GCS_HTTP_URL": "http://mine.invalid"}

    job = stopped.command("run", "--", "env", environment=inherited)
    script = stopped.command("env", environment=inherited)

    for result, output in [(job, job.stdout), (script, evaluated(script.stdout, gcscache.environment(inherited)))]:
        assert result.returncode == 0
        assert f"does not answer at {stopped.url}" in result.stderr and "use GCS directly" in result.stderr
        assert ours(output) == {"TENSORSTORE_GCS_HTTP_URL": "http://mine.invalid"}


@pytest.mark.parametrize("arguments", [["run", "--require", "--wait=200ms", "--", "echo", "ran"], ["env", "--require"]])
def test_require_fails_without_a_daemon(stopped, arguments):
    result = stopped.command(*arguments)

    assert (result.returncode, result.stdout) == (1, "")
    assert "gcscache serve" in result.stderr


def test_wait_outlasts_the_start_of_the_daemon(gcscache, stopped, tmp_path):
    command = gcscache.command("run", "--wait", "60s", "--require", "--daemon", stopped.url, "--", "env")
    log = tmp_path / "run.log"
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, env=gcscache.environment(), stdout=subprocess.PIPE, stderr=stderr, text=True) as job,
    ):
        wait_until(lambda: "waiting for the daemon" in log.read_text(), "the job waits")
        stopped.start()
        output, _ = job.communicate()

    assert job.returncode == 0
    assert ours_for_a_job(output, stopped) == redirections(stopped.url)


def test_job_meant_for_an_emulator_is_not_sent_to_gcs(gcscache, gcs):
    gcs.inject(Status(404), times=None)
    result = gcscache.run("run", "--", "env", environment={"STORAGE_EMULATOR_HOST": gcs.url})

    assert "is not gcscache" in result.stderr
    assert ours(result.stdout) == {"STORAGE_EMULATOR_HOST": gcs.url}
    assert [request.method for request in gcs.requests()] == ["GET"]


def test_except_leaves_libraries_out_even_in_a_shell_that_is_set_up(cache):
    flags = ["--except", "pyarrow,rclone", "--except=tensorstore"]
    result = cache.command("run", *flags, "--", "env", environment=redirections(cache.url))

    left_out = redirections(cache.url).keys() - ours(result.stdout).keys()
    assert left_out == {"CLOUD_STORAGE_EMULATOR_ENDPOINT", "RCLONE_GCS_ENDPOINT", "TENSORSTORE_GCS_HTTP_URL"}


@pytest.mark.unsanitized
@pytest.mark.parametrize("library", ["gcsfs", "google-cloud-storage"])
def test_except_parts_the_two_libraries_that_share_a_variable(cache, library):
    where = """
import gcsfs, os
from google.cloud import storage
print(os.environ["TENSORSTORE_GCS_HTTP_URL"])
print(gcsfs.GCSFileSystem(token="anon").base, storage.Client.create_anonymous_client().api_endpoint)
"""
    result = cache.command("run", "--except", library, "--", sys.executable, "-c", where)

    google = "https://storage.googleapis.com"
    own, *used = result.stdout.split()
    of_gcsfs, of_storage = (google, own) if library == "gcsfs" else (own, google)
    assert used == [f"{of_gcsfs}/storage/v1/", of_storage], result.stderr


def test_proxy_is_bypassed_for_the_daemon_and_the_users_list_stays_text(gcscache, cache, make_origin):
    proxy = make_origin()
    mine = "a.invalid,$(false)`false`'\"\\"
    environment = {"http_proxy": proxy.url, "no_proxy": f"{mine}\n"}

    script = cache.command("env", environment=environment).stdout
    unit = cache.command("env", "--format=systemd", environment=environment).stdout

    assert f"no_proxy={mine},127.0.0.1" in evaluated(script, gcscache.environment(environment)).splitlines()
    assert r"""no_proxy="a.invalid,\$(false)\`false\`'\"\\,127.0.0.1""" + '"' in unit.splitlines()
    assert not proxy.requests()


def rewritten(rules, url):
    """What WebDataset makes of a URL."""
    results = (re.sub(f"^{pattern}", new, url) for pattern, new in (rule.split("=", 1) for rule in rules.split(";")))
    return next((result for result in results if result != url), url)


def test_webdataset_gets_a_rule_after_the_users_own_and_loses_it_with_the_daemon(cache, stopped):
    def rules(daemon, *flags, **variables):
        return daemon.command("run", *flags, "printenv", "GOPEN_REWRITE", environment=variables).stdout.strip()

    mine = "gs://data/mine/=/mnt/mine/"
    both = rules(cache, GOPEN_REWRITE=f"{mine};")

    assert rewritten(both, "gs://data/mine/0.tar") == "/mnt/mine/0.tar"
    job_url = both.rpartition("=")[2].removesuffix("/")
    assert DaemonClient(job_url).status()["jobs"][0]["started"] == cache.status()["jobs"][0]["started"]
    assert rewritten(both, "gs://data/split=a+é/0.tar") == f"{job_url}/data/split=a+é/0.tar"
    for name in ["a%20b", "a b", "a#1", "a?", "*.tar", "[ab]", "{a}", "a/../b", "./a"]:
        assert rewritten(both, f"gs://data/{name}") == f"gs://data/{name}"

    assert rules(cache, GOPEN_REWRITE=both) == both
    assert rules(cache, "--except=webdataset", GOPEN_REWRITE=both) == rules(stopped, GOPEN_REWRITE=both) == mine
    assert cache.command("run", "printenv", "GOPEN_REWRITE", environment={"WDS_SECURE": "1"}).returncode == 1


def test_grpc_clients_are_redirected_only_on_request(gcscache, cache):
    def endpoints(output):
        variables = dict(line.partition("=")[::2] for line in output.splitlines())
        names = ["STORAGE_EMULATOR_HOST_GRPC", "CLOUD_STORAGE_EXPERIMENTAL_GRPC_TESTBENCH_ENDPOINT"]
        return {name: variables[name] for name in names if name in variables}, variables.get("STORAGE_EMULATOR_HOST")

    assert endpoints(cache.command("run", "--", "env").stdout)[0] == {}
    in_shell = evaluated(cache.command("env", "--grpc").stdout, gcscache.environment())
    for found, url in (endpoints(cache.command("run", "--grpc", "--", "env").stdout), endpoints(in_shell)):
        assert list(found.values()) == [url.removeprefix("http://")] * 2

    inherited = cache.command("run", "--", "env", environment=endpoints(in_shell)[0])
    assert endpoints(inherited.stdout)[0] == endpoints(in_shell)[0]

    cache.stop()
    assert endpoints(cache.command("run", "--", "env", environment=endpoints(in_shell)[0]).stdout)[0] == {}
