"""Both container files, built by buildah on a minimal Debian 12. Their images run in a chroot."""

import json
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from tests.service.roots import inside, instead_of_binary
from tests.support import HIT, MIB, MISS
from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(2400)]

PREPARED = ROOT / "build/container"
# The base's apt looks for its packages in /mnt.
BUILD = """
    buildah() { command buildah --root "$PWD/storage" --runroot "$PWD/run" "$@"; }
    base=$(buildah from scratch)
    buildah add --quiet "$base" "$1/base" /
    buildah commit --quiet --rm "$base" localhost/base
    buildah build --isolation chroot --pull-never --volume "$1/repository:/mnt:ro" \
        --build-arg BASE=localhost/base --tag localhost/built --file "$2" "$3"
    buildah inspect --type image localhost/built >image.json
    cp -a "$(buildah mount "$(buildah from --pull-never localhost/built)")" root
"""
READ_TWICE = r"""
    for read in 1 2; do
        exec 3<>"/dev/tcp/127.0.0.1/${STORAGE_EMULATOR_HOST##*:}"
        printf 'GET /data/sample HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3
        tr -d '\r' <&3 | grep -E '^(Cache-Status|cat)'
    done
"""


def build(file, scratch):
    assert (PREPARED / "made").exists(), "build/container is missing: run tests/service/make-image as root"
    arguments = [PREPARED, ROOT / "containers" / file, ROOT]
    subprocess.run(["unshare", "--mount", "bash", "-ec", BUILD, "bash", *arguments], cwd=scratch, check=True)
    config = json.loads((scratch / "image.json").read_text())["OCIv1"]["config"]
    return SimpleNamespace(
        root=scratch / "root", config=config, variables=dict(pair.split("=", 1) for pair in config["Env"])
    )


def test_daemons_image_serves_a_miss_and_a_hit_and_has_the_probes_command(gcs, gcscache, make_cache, tmp_path):
    image = build("Dockerfile", tmp_path)
    enter = inside(image.root, image.config["User"])
    version = gcs.put_synthetic("data/shard", 3 * MIB)
    assert image.config["Cmd"] == ["serve"]
    wrapper = instead_of_binary(*enter, *image.config["Entrypoint"])

    cache = make_cache(wrapper=wrapper, environment=image.variables, cache_dir=None, state_dir=None)

    assert [cache.verify(version), cache.verify(version)] == [MISS, HIT]
    cache.wait_for_disk()
    assert (image.root / "var/cache/gcscache/data.mdb").stat().st_uid == 7427
    assert (image.root / "etc/ssl/certs/ca-certificates.crt").stat().st_size > 0

    documents = yaml.safe_load_all((ROOT / "containers/kubernetes/daemonset.yaml").read_text())
    [pod] = [document["spec"]["template"]["spec"] for document in documents if document["kind"] == "DaemonSet"]
    probe = [*enter, *pod["containers"][0]["readinessProbe"]["exec"]["command"]]
    variables = gcscache.environment(image.variables | {"STORAGE_EMULATOR_HOST": cache.url})
    assert subprocess.run(probe, env=variables).returncode == 0
    cache.stop()
    assert subprocess.run(probe, env=variables).returncode == 1


def test_vertex_image_serves_its_job_a_miss_and_a_hit(gcs, gcscache, tmp_path):
    image = build("Dockerfile.vertex", tmp_path)
    gcs.put("data/sample", b"cat")
    variables = gcscache.environment(image.variables | {"GCSCACHE_UPSTREAM": gcs.url, "GCSCACHE_CACHE_SIZE": "128M"})
    command = [*inside(image.root), *image.config["Entrypoint"], "bash", "-ec", READ_TWICE]

    printed = subprocess.check_output(command, env=variables, text=True)

    assert printed.splitlines() == [f"Cache-Status: {MISS}", "cat", f"Cache-Status: {HIT}", "cat"]
    assert gcs.data_bytes_sent("data/sample") == len("cat")
