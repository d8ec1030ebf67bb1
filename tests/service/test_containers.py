"""Jobs in containers. These need no container engine and no cluster; test_images.py builds the images."""

import contextlib
import json
import os
import re
import subprocess
import sys
from http.client import HTTPConnection

import pytest
import yaml

from tests.support import wait_until
from tests.support.own_network import ran_in_own_network
from tests.support.program import ROOT

pytestmark = pytest.mark.unsanitized

MANIFESTS = sorted((ROOT / "containers/kubernetes").glob("*.yaml"))
JOB = """if True:
    from google.cloud import storage
    print(storage.Client().bucket("data").blob("sample").download_as_text())
"""


def manifest(file, kind):
    documents = yaml.safe_load_all((ROOT / "containers/kubernetes" / file).read_text())
    return next(document for document in documents if document["kind"] == kind)


def pod_of(file, kind):
    return manifest(file, kind)["spec"]["template"]["spec"]


def daemonsets_settings():
    return manifest("daemonset.yaml", "ConfigMap")["data"]["gcscache.conf"]


def docker_variables(cache, url):
    printed = cache.command("env", "--require", "--format", "docker", "--daemon", url)
    assert printed.returncode == 0, printed.stderr
    return dict(line.split("=", 1) for line in printed.stdout.splitlines())


def test_job_in_another_network_namespace_needs_one_setting(request, gcs, gcscache, make_cache):
    if ran_in_own_network(request):
        return

    gcs.put("data/sample", b"cat")
    cache = make_cache(container_bridge="172.17.0.1/16")  # before the bridge exists, as at boot
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as container:
        wait_until(lambda: os.readlink(f"/proc/{container.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        inside = ["nsenter", f"--target={container.pid}", "--net"]
        outer = f"link add docker0 up type veth peer eth0 netns {container.pid}\naddr add 172.17.0.1/16 dev docker0"
        subprocess.run(["ip", "-batch", "-"], input=outer, text=True, check=True)
        inner = "addr add 172.17.0.2/16 dev eth0\nlink set eth0 up"
        subprocess.run([*inside, "ip", "-batch", "-"], input=inner, text=True, check=True)

        variables = gcscache.environment(docker_variables(cache, f"http://172.17.0.1:{cache.address[1]}"))
        assert subprocess.check_output([*inside, sys.executable, "-c", JOB], env=variables) == b"cat\n"


@pytest.mark.parametrize("value", ["172.17.0.0/16", "172.17.0.1", "fd00::1/64"])
def test_bridge_must_be_an_address_with_its_prefix(make_cache, value):
    cache = make_cache(container_bridge=value, start=False)
    cache.launch()

    assert cache.wait() == 2
    assert "172.17.0.1/16" in cache.log


def test_manifests_follow_the_schemas_of_kubernetes():
    validate = [sys.executable, "-m", "kubernetes_validate", "--strict", *MANIFESTS]

    report = subprocess.run(validate, capture_output=True, text=True)

    assert report.returncode == 0, report.stdout
    assert report.stdout.count(" passed for ") == sum(file.read_text().count("\nkind: ") for file in MANIFESTS)


def test_daemon_takes_the_daemonsets_settings_and_answers_to_the_services_name(gcs, make_cache):
    cache = make_cache(config=daemonsets_settings())
    command = pod_of("job.yaml", "Job")["containers"][0]["command"]
    host = command[command.index("--daemon") + 1].removeprefix("http://")
    gcs.put("data/sample", b"cat")

    in_full = "gcscache.gcscache.svc.cluster.local"
    for name in (host, "gcscache:7427", "gcscache.gcscache:7427", f"{in_full}:7427", f"{in_full}.:7427"):
        assert cache.get("data/sample", headers={"Host": name}).body == b"cat", name
    assert cache.get("data/sample", headers={"Host": "gcscache.example:7427"}).status == 403


def test_daemonset_serves_pods_of_every_private_range(request, make_cache):
    if ran_in_own_network(request):
        return
    pods = ["10.4.0.7", "172.20.0.7", "192.168.0.7", "100.64.0.7", "198.18.0.7", "240.0.0.7"]
    stranger = "203.0.113.7"
    addresses = "".join(f"addr add {address}/32 dev lo\n" for address in [*pods, stranger])
    subprocess.run(["ip", "-batch", "-"], input=addresses, text=True, check=True)
    cache = make_cache(config=daemonsets_settings())

    def health_from(address):
        with contextlib.closing(HTTPConnection(*cache.address, source_address=(address, 0))) as connection:
            connection.request("GET", "/_gcscache/healthz")
            return connection.getresponse().status

    assert [health_from(address) for address in pods] == [200] * len(pods)
    with pytest.raises(ConnectionError):
        health_from(stranger)


def test_daemonsets_probes_run_in_the_pod_and_tell_whether_the_daemon_answers(make_cache):
    """An HTTP probe comes from outside, on GKE Dataplane V2 from 169.254.4.6, which allow-from refuses."""
    cache = make_cache(config=daemonsets_settings(), start=False)
    [container] = pod_of("daemonset.yaml", "DaemonSet")["containers"]
    probes = [container[probe]["exec"]["command"] for probe in ("readinessProbe", "livenessProbe")]

    assert [command[0] for command in probes] == ["gcscache"] * 2
    assert [cache.command(*command[1:]).returncode for command in probes] == [1, 1]
    cache.start()
    assert [cache.command(*command[1:]).returncode for command in probes] == [0, 0]


def test_daemonset_tolerates_every_taint():
    """The Service stays on its node, so a job on a node without a daemon would have no cache."""
    assert {"operator": "Exists"} in pod_of("daemonset.yaml", "DaemonSet")["tolerations"]


def test_sidecar_limits_the_cache_and_not_the_jobs_own_files():
    """The kubelet holds a whole pod to the sum of those ephemeral-storage limits that its containers have."""
    pod = pod_of("sidecar.yaml", "Job")
    [sidecar], [volume] = pod["initContainers"], pod["volumes"]
    [cache_size] = re.findall(r"--cache-size=(\d+)G", " ".join(sidecar["args"]))

    assert "ephemeral-storage" not in sidecar["resources"]["limits"]
    assert volume["emptyDir"]["sizeLimit"] == sidecar["resources"]["requests"]["ephemeral-storage"]
    assert int(cache_size) < int(volume["emptyDir"]["sizeLimit"].removesuffix("Gi"))


def test_sidecars_arguments_start_a_daemon_and_its_probe_tells_when(make_cache):
    [sidecar] = pod_of("sidecar.yaml", "Job")["initContainers"]
    flags = dict(argument.removeprefix("--").split("=") for argument in sidecar["args"][1:])
    probe = sidecar["startupProbe"]["exec"]["command"][1:]
    # The paths and the size of the disk are the pod's.
    assert flags.keys() == {"cache-dir", "state-dir", "cache-size", "memory"}
    cache = make_cache(memory=flags["memory"], start=False)

    assert cache.command(*probe).returncode == 1
    cache.start()
    assert cache.command(*probe).returncode == 0


def test_entry_point_for_vertex_ai_runs_a_job_on_its_own_daemon(gcs, gcscache, tmp_path):
    recipe = dict(re.findall(r"^(ENV|ENTRYPOINT) (.*)", (ROOT / "containers/Dockerfile.vertex").read_text(), re.M))
    variables = dict(pair.split("=") for pair in recipe["ENV"].split())
    variables |= {"GCSCACHE_CACHE_DIR": str(tmp_path / "cache"), "GCSCACHE_UPSTREAM": gcs.url}
    gcs.put("data/sample", b"cat")

    # With --require, the job never runs without its daemon.
    _, command, *flags = json.loads(recipe["ENTRYPOINT"])
    result = gcscache.run(command, "--require", *flags, sys.executable, "-c", JOB, environment=variables)

    assert (result.returncode, result.stdout) == (0, "cat\n")
    assert "the job read 3 B" in result.stderr


def test_sidecars_variables_are_those_of_env(cache):
    printed = docker_variables(cache, cache.url)

    expected = {name: value.replace(cache.url, "http://127.0.0.1:7427") for name, value in printed.items()}
    assert manifest("sidecar.yaml", "ConfigMap")["data"] == expected
