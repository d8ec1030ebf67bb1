"""scripts/demo, on its bundled origin and on a named bucket."""

import re
import subprocess

import pytest

from bench.demo import choose_samples
from bench.suite.loaders import Sample
from tests.support import MIB
from tests.support.program import BINARY, ROOT

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def demo(gcscache, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()

    def run(*arguments, **variables):
        command = [ROOT / "scripts/demo", "--binary", BINARY, *arguments]
        environment = gcscache.environment({"TMPDIR": str(scratch), **variables})
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
        assert "Traceback" not in result.stderr
        assert list(scratch.iterdir()) == []
        return result

    return run


def mebibytes_from_origin(result):
    assert result.returncode == 0, result.stderr
    lines = re.findall(r"^(\w.*?) +[\d.]+ s +[\d.]+ MB/s +[\d.]+x +([\d.]+) MiB$", result.stdout, re.MULTILINE)
    assert [title for title, _ in lines] == ["Direct", "Epoch 1, cold", "Epoch 2, warm"]
    return [float(amount) for _, amount in lines]


def test_bundled_origin_is_not_read_in_the_second_epoch(demo):
    result = demo("--limit", "16")

    direct, cold, warm = mebibytes_from_origin(result)
    assert (direct, warm) == (16, 0)
    assert cold >= 16
    assert "4 processes read 16 objects" in result.stdout


def test_named_bucket_is_read_twice_and_only_under_its_prefix(demo, gcs):
    for name in ("plain", "with space", "ünï/cödé", "100%?#"):
        gcs.put_synthetic(f"data/train/{name}", MIB)
    gcs.put("data/train/folder/", b"")
    gcs.put("data/private", b"not asked for")

    # A variable that points at the user's own daemon must not redirect the direct epoch.
    result = demo("gs://data/train/", "--upstream", gcs.url, STORAGE_EMULATOR_HOST="http://127.0.0.1:1")

    assert mebibytes_from_origin(result) == [4, 4, 0]
    assert gcs.data_bytes_sent("data/train/*") == 2 * 4 * MIB
    assert gcs.data_bytes_sent("data/private") == 0
    assert {request.method for request in gcs.requests()} <= {"GET", "HEAD"}


def test_limit_holds_within_a_huge_object(demo, gcs):
    gcs.put_synthetic("data/huge", 1 << 40)

    result = demo("gs://data", "--upstream", gcs.url, "--limit", "3")

    assert mebibytes_from_origin(result)[0] == 3
    assert "the same 3.0 MiB" in result.stdout


def test_samples_end_exactly_at_the_budget():
    samples = list(choose_samples([("small", 10), ("empty", 0), ("huge", 1 << 40), ("beyond", 10)], 2048 * MIB))

    assert samples[0] == Sample("small")
    assert {sample.name for sample in samples[1:]} == {"huge"}
    assert sum(last + 1 - first for first, last in (sample.bounds for sample in samples[1:])) == 2048 * MIB - 10


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["gs://data/nothing/"], 1, "there is no data under gs://data/nothing/"),
        (["gs://absent/"], 1, "cannot list gs://absent/"),
        (["s3://data/"], 2, "is not of the form gs://BUCKET/PREFIX"),
        (["gs://data/", "--limit", "2049"], 2, "--limit must be from 1 to 2048"),
    ],
)
def test_bad_input_is_named(demo, gcs, arguments, status, complaint):
    result = demo(*arguments, "--upstream", gcs.url)

    assert result.returncode == status
    assert complaint in result.stderr
