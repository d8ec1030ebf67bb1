"""The chart and the plain manifests in a cluster, with real daemons as the pods. It needs root."""

import contextlib
import json
import os

import pytest

from tests.kubernetes.control_plane import CHART, Tools, start_control_plane
from tests.kubernetes.kubelet import Kubelet
from tests.support import HIT, KIB, MIB, MISS, put_unnumbered, wait_until
from tests.support.network import ROUTER, Network
from tests.support.own_network import ran_in_own_network
from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(600)]

LOCAL_SSD = {"cloud.google.com/gke-ephemeral-storage-local-ssd": "true"}
SMALL_DAEMON = {"GCSCACHE_CACHE_SIZE": "256M", "GCSCACHE_MEMORY": "128M", "GCSCACHE_WORKERS": "2"}


@contextlib.contextmanager
def cluster(make_origin, directory):
    assert os.geteuid() == 0, "the pods run as a user of their own, which takes root"
    with Network() as network:
        gcs = make_origin(host=ROUTER)
        tools = Tools(directory, namespace="gcscache")
        start_control_plane(tools, network)
        variables = {"GCSCACHE_UPSTREAM": gcs.url, **gcs.tokens.environment, **SMALL_DAEMON}
        kubelet = network.enter_context(contextlib.closing(Kubelet(tools, network, variables)))
        for number in range(3):
            kubelet.add_node(f"gpu-{number}", LOCAL_SSD)
        kubelet.add_node("system", {})
        yield gcs, tools, kubelet


def install(tools, **settings):
    countable = {"dataset-prefetch": "no", "hedge": False}
    values = {"image": {"repository": "registry.example/gcscache"}, "settings": countable | settings}
    command = ["helm", "upgrade", "--install", "gcscache", CHART, "--create-namespace", "--values=-"]
    tools.run(*command, stdin=json.dumps(values))


def wait_for_rollout(tools, kubelet, size):
    def is_rolled_out():
        kubelet.sync()
        daemonset = tools.get("daemonset", "gcscache")
        counts = [daemonset["status"].get(count) for count in ("updatedNumberScheduled", "numberAvailable")]
        is_current = daemonset["status"].get("observedGeneration") == daemonset["metadata"]["generation"]
        return is_current and counts == [size, size] and len(kubelet.pods) == size

    wait_until(is_rolled_out, "the rollout is over", 300)


def wait_for_group(tools, kubelet, size):
    def sees_all(pod):
        return pod.metric("peer_members") == pod.metric("peer_members_up") == size

    wait_for_rollout(tools, kubelet, size)
    wait_until(lambda: all(map(sees_all, kubelet.pods)), f"each pod sees {size} members", 60)


def test_group_follows_the_nodes_and_keeps_its_cache_through_a_rollout(request, make_origin, tmp_path):
    if ran_in_own_network(request):
        return

    with cluster(make_origin, tmp_path) as (gcs, tools, kubelet):
        dataset = [*put_unnumbered(gcs, 60, 100 * KIB), gcs.put_synthetic("data/model", 40 * MIB)]
        install(tools)
        wait_for_group(tools, kubelet, 3)
        before, secret = kubelet.pods, tools.get("secret", "gcscache-peers")["data"]
        assert [pod.node for pod in before] == ["gpu-0", "gpu-1", "gpu-2"]
        assert before[0].execute("gcscache", "doctor").returncode == 0

        # Only one node reads, so the other two get no copies, and hold only what they own.
        for version in dataset:
            before[0].verify(version)
        for pod in before:
            pod.wait_for_disk()
            assert pod.metric("disk_written_bytes_total") > 0
        members = before[0].metric("peer_list_hash")

        install(tools, **{"metadata-ttl": "10m"})
        wait_for_group(tools, kubelet, 3)
        after = kubelet.pods
        assert not {pod.url for pod in before} & {pod.url for pod in after}
        assert tools.get("secret", "gcscache-peers")["data"] == secret
        assert {pod.metric("peer_list_hash") for pod in after} == {members}

        gcs.log.clear()
        for pod in after[1:]:
            for version in dataset:
                pod.verify(version)
            assert pod.metric("served_peer_bytes_total") > 0
        assert gcs.data_bytes_sent() == 0

        kubelet.add_node("gpu-3", LOCAL_SSD)
        wait_for_group(tools, kubelet, 4)
        tools.run("kubectl", "label", "node", "gpu-0", *(f"{label}-" for label in LOCAL_SSD))
        wait_for_group(tools, kubelet, 3)
        for version in dataset:
            kubelet.pods[-1].verify(version)


def test_plain_manifests_give_each_node_with_local_ssd_a_cache(request, make_origin, tmp_path):
    if ran_in_own_network(request):
        return

    with cluster(make_origin, tmp_path) as (gcs, tools, kubelet):
        labels = gcs.put("data/labels", b"cat")
        tools.run("kubectl", "apply", "--filename", ROOT / "containers/kubernetes")
        wait_for_rollout(tools, kubelet, 3)

        assert [pod.node for pod in kubelet.pods] == ["gpu-0", "gpu-1", "gpu-2"]
        for pod in kubelet.pods:
            assert [pod.verify(labels), pod.verify(labels)] == [MISS, HIT]
