"""Plays every node's kubelet. A pod gets a new address, and its containers are this machine's programs in a chroot."""

import base64
import datetime
import json
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tests.kubernetes.control_plane import Tools
from tests.support import wait_until
from tests.support.daemon import DaemonClient
from tests.support.network import ROUTER, Host, Network
from tests.support.program import BINARY

# From containers/Dockerfile.
_IMAGE_USER = 7427
_ENTRY_POINT = ["gcscache"]

_RESOLV_CONF = f"nameserver {ROUTER}\nsearch svc.cluster.local cluster.local\noptions ndots:5\n"


class Pod(DaemonClient):
    def __init__(self, tools: Tools, host: Host, spec: Any, variables: Mapping[str, str]) -> None:
        super().__init__(f"http://{host.address}:7427")
        self.host = host
        self.node = spec["nodeName"]
        self.log_file = tools.directory / f"{host.name}.log"
        self._tools = tools
        self._spec = spec
        self._variables = variables
        self._directory = tools.directory / host.name
        self._group = spec["securityContext"].get("fsGroup", _IMAGE_USER)
        self._volumes = {volume["name"]: self._make_volume(volume) for volume in spec["volumes"]}
        [self._container] = spec["containers"]

        for container in spec.get("initContainers", []):
            subprocess.run(self._command(container, container["command"]), check=True)
        with self.log_file.open("w") as log:
            command = self._command(self._container, _ENTRY_POINT + self._container["args"])
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def execute(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self._command(self._container, list(words)), capture_output=True, text=True)

    def passes_probe(self) -> bool:
        assert self._process.poll() is None, self.log_file.read_text()
        return self.execute(*self._container["readinessProbe"]["exec"]["command"]).returncode == 0

    def stop(self) -> None:
        self._process.terminate()
        status = self._process.wait(self._spec["terminationGracePeriodSeconds"])
        self.host.remove()
        assert status == 0, self.log_file.read_text()

    def _make_volume(self, volume: Any) -> Path:
        if "hostPath" in volume:
            directory = Path(f"{self._tools.directory}/{self.node}{volume['hostPath']['path']}")
            directory.mkdir(mode=0o755, parents=True, exist_ok=True)
            return directory

        directory = self._directory / "volumes" / str(volume["name"])
        directory.mkdir(parents=True)
        if "emptyDir" in volume:
            directory.chmod(0o777)
            return directory

        if source := volume.get("configMap"):
            files = self._tools.get("configmap", source["name"])["data"]
        else:
            source = volume["secret"]
            encoded = self._tools.get("secret", source["secretName"])["data"]
            files = {name: base64.b64decode(text).decode() for name, text in encoded.items()}
        for name, text in files.items():
            (directory / name).write_text(text)
            (directory / name).chmod(source["defaultMode"])
        subprocess.run(["chgrp", "-R", str(self._group), directory], check=True)
        return directory

    def _command(self, container: Any, words: list[str]) -> list[str]:
        """With the container's volumes, variables, user and capabilities, on a root that only root could write to."""
        root = self._directory / container["name"]
        (root / "etc").mkdir(parents=True, exist_ok=True)
        (root / "etc/resolv.conf").write_text(_RESOLV_CONF)

        mounts = {path: Path(path) for path in ("/usr", "/lib", "/lib64", "/dev", "/proc", "/sys", "/etc/ssl")}
        mounts["/opt"] = BINARY.parent
        mounts |= {mount["mountPath"]: self._volumes[mount["name"]] for mount in container["volumeMounts"]}
        steps = [
            ["mount", "--mkdir", "--rbind", str(at), f"{root}{path}"] for path, at in mounts.items() if at.exists()
        ]

        security = container["securityContext"]
        user = security.get("runAsUser", _IMAGE_USER)
        added = "".join(f",+{name.lower()}" for name in security["capabilities"].get("add", []))
        identity = [f"--reuid={user}", f"--regid={user}", f"--groups={self._group}"]
        variables = {"PATH": "/opt:/usr/bin", **self._variables}
        for variable in container.get("env", []):
            field = variable["valueFrom"]["fieldRef"]["fieldPath"]
            variables[variable["name"]] = self._spec[field.removeprefix("spec.")]
        steps.append(
            [
                *["exec", "chroot", str(root), "setpriv", *identity, f"--bounding-set=-all{added}"],
                *["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *words],
            ]
        )
        return [*self.host.enter, "unshare", "--mount", "sh", "-ec", "\n".join(map(shlex.join, steps))]


class Kubelet:
    def __init__(self, tools: Tools, network: Network, variables: Mapping[str, str]) -> None:
        """Every container gets the variables, which name the test's origin and metadata server."""
        self._tools = tools
        self._network = network
        self._variables = variables
        self._pods: dict[str, Pod] = {}

    @property
    def pods(self) -> list[Pod]:
        return sorted(self._pods.values(), key=lambda pod: pod.node)

    def add_node(self, name: str, labels: Mapping[str, str]) -> None:
        """It has the taint of a GPU node."""
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}
        self._tools.run("kubectl", "create", "--filename=-", stdin=json.dumps(node))
        room = {"cpu": "96", "memory": "1Ti", "ephemeral-storage": "6Ti", "pods": "110"}
        self._tools.set_status("node", name, {"allocatable": room})
        taints = ["node.kubernetes.io/not-ready-", "nvidia.com/gpu=present:NoSchedule"]
        self._tools.run("kubectl", "taint", "node", name, *taints)

    def sync(self) -> None:
        """Stops the pods that are being deleted, and starts those that have been scheduled."""
        for pod in self._tools.get("pods")["items"]:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                self._pods.pop(name).stop()
                self._tools.run("kubectl", "delete", "pod", name, "--force", "--grace-period=0")
            elif "nodeName" in pod["spec"] and name not in self._pods:
                self._start(name, pod["spec"])

    def close(self) -> None:
        for pod in self.pods:
            pod.stop()

    def _start(self, name: str, spec: Any) -> None:
        self._pods[name] = pod = Pod(self._tools, self._network.add_host(name), spec, self._variables)
        wait_until(pod.passes_probe, f"{name} is ready")
        self._tools.set_status("pod", name, {"podIP": pod.host.address, "podIPs": [{"ip": pod.host.address}]})
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": now}
        self._tools.set_status("pod", name, {"phase": "Running", "conditions": [ready]})
