"""The files in monitoring/, checked by promtool and by a real Prometheus that scrapes the daemon."""

import json
import math
import re
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from tests.support import MIB, Client
from tests.support.program import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.unsanitized

MONITORING = ROOT / "monitoring"


def program(name):
    """scripts/install-deps puts it in .venv unless the machine has it."""
    unpacked = ROOT / ".venv/bin" / name
    return unpacked if unpacked.exists() else name


def promtool(*arguments, stdin=None):
    result = subprocess.run([program("promtool"), *arguments], cwd=MONITORING, input=stdin, capture_output=True)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def use(cache, round_number):
    """Moves the counters of uploads, misses, hits and errors."""
    cache.put(f"data/written-{round_number}", b"checkpoint")
    for _ in range(2):
        assert cache.get(f"data/sample-{round_number:05}").status == 200
    assert cache.get("data/absent").status == 404


class Prometheus(Client):
    def values(self, expression):
        reply = self.request("GET", "/api/v1/query?" + urlencode({"query": expression})).json()
        assert reply["status"] == "success", (expression, reply)
        return [float(series["value"][1]) for series in reply["data"]["result"]]


@pytest.fixture
def group(make_group):
    return make_group(2)


@pytest.fixture
def prometheus(group, tmp_path):
    """Scrapes the first member with the example configuration, changed only in its port and its pace."""
    cache = group[0]
    example = (MONITORING / "prometheus.yml").read_text().replace("alerts.yml", str(MONITORING / "alerts.yml"))
    config, log = tmp_path / "prometheus.yml", tmp_path / "prometheus.log"
    config.write_text(example.replace("127.0.0.1:7427", cache.url.removeprefix("http://")).replace("15s", "500ms"))
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/tsdb", "--web.listen-address=127.0.0.1:0"]

    with log.open("w") as output, subprocess.Popen([program("prometheus"), *options], stderr=output) as process:
        try:
            wait_until(lambda: "ready to receive" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Prometheus("http://" + re.findall(r"address=(127\.0\.0\.1:[1-9]\d*)", log.read_text())[0])
        finally:
            process.kill()


def test_alerts_fire_when_they_should():
    promtool("check", "config", "prometheus.yml")
    promtool("test", "rules", "alerts_test.yml")

    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert set(re.findall(r"alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text())) == set(alerts)
    assert re.findall(r"`(Gcscache\w+)`", (ROOT / "docs/monitoring.md").read_text()) == alerts


def test_metrics_pass_promtool(gcs, cache):
    gcs.put_dataset("data/sample-{:05}", 1, MIB)
    use(cache, 0)

    exposition = cache.request("GET", "/_gcscache/metrics").body
    assert b'gcscache_usage_requests_total{bucket="data"' in exposition
    promtool("check", "metrics", stdin=exposition)


def test_ops_agents_scrape_job_is_valid_and_names_the_daemons_route(cache, tmp_path):
    config = yaml.safe_load((MONITORING / "ops-agent.yaml").read_text())["metrics"]["receivers"]["gcscache"]["config"]
    (tmp_path / "scrape.yml").write_text(yaml.safe_dump(config))

    promtool("check", "config", tmp_path / "scrape.yml")
    assert b"gcscache_requests_total" in cache.request("GET", config["scrape_configs"][0]["metrics_path"]).body


def test_every_query_finds_data_in_prometheus(gcs, group, prometheus):
    cache, peer = group
    gcs.put_dataset("data/sample-{:05}", 2, MIB)
    for round_number in range(2):
        use(cache, round_number)
        for asker, owner in ((cache, peer), (peer, cache)):
            asker.verify(gcs.put(group.find_path(owner, prefix=f"data/{round_number}-"), b"shared"))
        # Two scrapes, so that rate() has a value from before the next round and one from after this.
        scrapes = "count_over_time(gcscache_requests_total[5m])"
        wanted = sum(prometheus.values(scrapes)) + 2
        wait_until(lambda scrapes=scrapes, wanted=wanted: sum(prometheus.values(scrapes)) >= wanted)

    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    shown = {}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$instance", ".*").replace("$__rate_interval", "5m")
            shown[panel["title"]] = [value for value in prometheus.values(expression) if math.isfinite(value)]
            assert shown[panel["title"]], expression
    assert 0 < shown["Hit ratio"][0] < 1
    assert max(shown["Uploads by bucket"]) > 0
    assert max(shown["Bytes sent to peers"]) > 0

    # The alerts' own tests make up their series, so they would not notice a renamed metric.
    for file in ("alerts.yml", "dashboard.json"):
        for metric in set(re.findall(r"gcscache_\w+", (MONITORING / file).read_text())):
            assert prometheus.values(metric), metric
