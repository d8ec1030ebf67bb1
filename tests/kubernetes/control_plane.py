"""A real API server, scheduler, controller manager and CoreDNS, and the commands that talk to them."""

import contextlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from tests.support import wait_until
from tests.support.network import ROUTER
from tests.support.program import ROOT
from tests.support.servers import serving

CHART = ROOT / "containers/helm/gcscache"
PROGRAMS = ROOT / "build/kubernetes/bin"

_KUBECONFIG = """
current-context: test
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: test}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: %s}}]
"""
_COREFILE = """
cluster.local:53 {
    bind %s
    kubernetes cluster.local {
        kubeconfig kubeconfig test
    }
}
"""


class Tools:
    """helm and kubectl, which know of no cluster but the test's own."""

    def __init__(self, directory: Path, namespace: str) -> None:
        assert PROGRAMS.exists(), "run scripts/install-deps kubernetes"
        self.directory = directory
        self.environment = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(directory),
            "KUBECONFIG": str(directory / "kubeconfig"),
        }
        (directory / "kubeconfig").touch(mode=0o600)
        (directory / "kubeconfig").write_text(_KUBECONFIG % namespace)

    def attempt(self, *command: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
        words = [str(word) for word in command]
        return subprocess.run(words, input=stdin, capture_output=True, text=True, env=self.environment)

    def run(self, *command: object, stdin: str = "") -> str:
        result = self.attempt(*command, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, *what: str) -> Any:
        return json.loads(self.run("kubectl", "get", *what, "--output=json"))

    def set_status(self, kind: str, name: str, status: object) -> None:
        self.run("kubectl", "patch", kind, name, "--subresource=status", "--patch", json.dumps({"status": status}))


def start_control_plane(tools: Tools, closing: contextlib.ExitStack) -> None:
    """It takes the usual ports, so it needs a network namespace to itself."""
    directory = tools.directory

    def serve(*command: str) -> None:
        closing.enter_context(serving(command, directory / f"{command[0]}.log", tools.environment))

    tools.run("openssl", "genrsa", "-out", directory / "accounts.key", 2048)
    (directory / "tokens.csv").write_text("test,admin,1,system:masters\n")
    (directory / "Corefile").write_text(_COREFILE % ROUTER)

    serve("etcd", "--data-dir=etcd")
    serve(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--cert-dir=certificates",
        "--bind-address=127.0.0.1",
        f"--advertise-address={ROUTER}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        "--service-account-issuer=https://127.0.0.1",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
    )
    wait_until(lambda: tools.attempt("kubectl", "get", "--raw=/readyz").returncode == 0, "the API server is ready", 180)

    alone = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
    serve("kube-controller-manager", *alone, "--controllers=daemonset,endpointslice,serviceaccount")
    serve("kube-scheduler", *alone)
    serve("coredns")
