"""What the Helm chart renders."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from tests.clients.driver import running
from tests.kubernetes.control_plane import CHART, Tools
from tests.support import wait_until
from tests.support.mount import is_mounted
from tests.support.program import BINARY, ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized]

IMAGE = "--set=image.repository=registry.example/gcscache"


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path, namespace="storage")


@pytest.fixture
def render(tools):
    def objects(*flags, **values):
        text = tools.run("helm", "template", "cache", CHART, IMAGE, "--values=-", *flags, stdin=json.dumps(values))
        return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}

    return objects


def pod_of(objects):
    return objects["DaemonSet", "cache"]["spec"]["template"]["spec"]


def settings_of(objects):
    return objects["ConfigMap", "cache"]["data"]["gcscache.conf"]


@pytest.mark.parametrize(
    "flag", ["peers.enabled=true", "peers.enabled=false,mount.enabled=true", "maxUnavailable=10%,image.tag=7"]
)
def test_objects_follow_the_schemas_of_kubernetes(render, tmp_path, flag):
    objects = render(f"--set={flag}")
    (tmp_path / "chart.yaml").write_text(yaml.safe_dump_all(objects.values()))

    validate = [sys.executable, "-m", "kubernetes_validate", "--strict", tmp_path / "chart.yaml"]
    report = subprocess.run(validate, capture_output=True, text=True)

    assert (report.returncode, report.stdout.count(" passed for ")) == (0, len(objects)), report.stdout


def test_chart_passes_lint_and_has_the_programs_version(tools, gcscache):
    tools.run("helm", "lint", "--strict", CHART, IMAGE)

    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] in gcscache.run("--version").stdout


def test_daemon_takes_settings_and_rules_as_they_were_written(render, gcs, make_cache):
    settings = {"read-only": True, "price-get": 0.5, "memory": 134217728, "allow-bucket": ["data", "other"]}
    rules = {"logs": {"prefix": "gs://data/logs #1/", "cache": False}}
    objects = render(peers={"enabled": False}, settings=settings | {"workers": None}, rules=rules)
    cache = make_cache(config=settings_of(objects), memory=None)
    gcs.put("data/logs #1/a", b"line")
    gcs.put("data/logs b", b"line")

    assert "bypass" in cache.get("data/logs #1/a").cache_status
    assert "miss" in cache.get("data/logs b", headers={"Host": "cache.storage.svc:7427"}).cache_status
    assert [cache.put("data/new", b"").status, cache.get("third/a").status] == [403, 403]


def test_only_members_reach_the_peers_port_and_only_clients_the_other(render):
    objects = render(monitoring={"system": "gke", "namespace": "gmp-system"})
    policy = objects["NetworkPolicy", "cache"]["spec"]
    sources = {port["port"]: rule["from"] for rule in policy["ingress"] for port in rule["ports"]}

    assert policy["podSelector"] == objects["DaemonSet", "cache"]["spec"]["selector"]
    assert sources[7428] == [{"podSelector": policy["podSelector"]}]
    assert [source["namespaceSelector"]["matchLabels"] for source in sources[7427]] == [
        {"gcscache-client": "true"},
        {"kubernetes.io/metadata.name": "gmp-system"},
    ]


def test_secret_is_random_or_the_users_own(render):
    own = render(peers={"existingSecret": "mine"})

    assert render()["Secret", "cache-peers"]["data"] != render()["Secret", "cache-peers"]["data"]
    assert ("Secret", "cache-peers") not in own
    assert [volume["secret"]["secretName"] for volume in pod_of(own)["volumes"] if "secret" in volume] == ["mine"]


def test_nothing_of_peers_is_left_when_they_are_off(render):
    assert not re.search("peer|7428", json.dumps(list(render(peers={"enabled": False}).values())))


def test_mounts_pod_may_reach_the_daemon_and_its_command_mounts_the_url(render, gcs, gcscache, cache, tmp_path):
    objects = render(mount={"enabled": True, "url": "gs://data/a b #1"})
    pod = objects["DaemonSet", "cache-mount"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    clients = objects["NetworkPolicy", "cache"]["spec"]["ingress"][0]["from"]
    assert {"podSelector": {"matchLabels": pod["metadata"]["labels"]}} in clients
    assert pod["metadata"]["labels"] != objects["Service", "cache"]["spec"]["selector"]
    assert pod["spec"]["nodeSelector"] == pod_of(objects)["nodeSelector"]

    gcs.put("data/a b #1/sample", b"cat")
    [volume] = container["volumeMounts"]
    command = [
        word.replace(volume["mountPath"], str(tmp_path)).replace("http://cache.storage.svc:7427", cache.url)
        for word in container["command"] + container["args"]
    ]
    with running(command, gcscache.environment({"PATH": f"{BINARY.parent}:{os.environ['PATH']}"})) as mount:
        wait_until(lambda: is_mounted(tmp_path / "gcs"), "it is mounted")
        assert (tmp_path / "gcs/sample").read_bytes() == b"cat"
        mount.terminate()
        assert mount.wait() == 0


def test_node_selector_can_be_replaced(render):
    selector = {"cloud.google.com/gke-ephemeral-storage-local-ssd": None, "has-ssd": True}

    assert pod_of(render(nodeSelector=selector))["nodeSelector"] == {"has-ssd": "true"}


@pytest.mark.parametrize(
    ("system", "monitor", "endpoints", "rules"),
    [
        ("gke", "PodMonitoring", "endpoints", "Rules"),
        ("prometheus-operator", "PodMonitor", "podMetricsEndpoints", "PrometheusRule"),
    ],
)
def test_monitoring_has_the_daemons_route_and_our_alerts_and_dashboard(
    render, cache, system, monitor, endpoints, rules
):
    alerts, dashboard = ROOT / "monitoring/alerts.yml", ROOT / "monitoring/dashboard.json"
    files = f"--set-file=monitoring.alerts={alerts},monitoring.dashboard={dashboard}"

    objects = render(files, monitoring={"system": system, "namespace": "scrapers", "labels": {"release": "main"}})

    [endpoint] = objects[monitor, "cache"]["spec"][endpoints]
    assert b"gcscache_requests_total" in cache.request("GET", endpoint["path"]).body
    assert endpoint["port"] in [port["name"] for port in pod_of(objects)["containers"][0]["ports"]]
    assert objects[rules, "cache"]["spec"] == yaml.safe_load(alerts.read_text().replace('"gcscache"', '"cache"'))
    assert objects[rules, "cache"]["metadata"]["labels"]["release"] == "main"
    assert objects["ConfigMap", "cache-dashboard"]["data"] == {"gcscache.json": dashboard.read_text()}


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--set=image.repository=", "set image.repository"),
        ("--set=peer.enabled=false", "peer"),
        ("--set=monitoring.system=gke", "set monitoring.namespace"),
        ("--set=monitoring.alerts=x", "needs monitoring.system"),
        ("--set=rules.logs.cache=no", "prefix"),
        ("--set=mount.url=data", "url"),
        ("--set=hostPath=ssd", "hostPath"),
        ("--set-json=networkPolicy.clients=[]", "clients"),  # An empty `from` would let in everyone.
    ],
)
def test_mistake_in_the_values_is_named(tools, flag, cause):
    result = tools.attempt("helm", "template", "cache", CHART, IMAGE, flag)

    assert result.returncode != 0
    assert cause in result.stderr
