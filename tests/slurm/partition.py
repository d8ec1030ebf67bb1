"""A real Slurm, whose nodes are hosts with their own networks. It takes root, and namespaces to itself."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tests.support import wait_until
from tests.support.network import ROUTER, Network
from tests.support.program import BINARY, ROOT
from tests.support.servers import serving

_UNPACKED = ROOT / "build/slurm"
_AS_USER = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
_SETTINGS = """
ClusterName=test
SlurmctldHost=controller
SlurmUser=root
AuthInfo=socket={0}/munge.socket
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool-%n
SlurmctldPidFile={0}/controller.pid
SlurmdPidFile={0}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
NodeName=gpu-[1-3] CPUs=2
PartitionName=gpu Nodes=ALL Default=YES State=UP
PartitionName=pair Nodes=gpu-[1-2] State=UP
"""


class Partition:
    """`home` is the user's, which all nodes share. gcscache and the files of slurm/ are on the PATH."""

    def __init__(self, network: Network, variables: Mapping[str, str]) -> None:
        assert _UNPACKED.exists(), "run scripts/install-deps slurm"
        self._network = network
        # Not among pytest's directories, which only root may enter.
        self._directory = directory = Path(self._network.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        directory.chmod(0o755)
        self.home = directory / "home"
        self.home.mkdir()
        shutil.chown(self.home, "nobody")
        shutil.copytree(ROOT / "slurm", directory / "bin")
        shutil.copy(BINARY, directory / "bin")
        self._environment = {
            "PATH": f"{directory}/bin:/usr/bin:/usr/sbin",
            "HOME": str(self.home),
            "SLURM_CONF": str(directory / "slurm.conf"),
            **variables,
        }
        self._start()

    def add_local_directory(self) -> Path:
        """Returns a path at which each node has a directory of its own, as on its Local SSD."""
        path = self._directory / "local"
        path.mkdir()
        for node in self.nodes:
            own = Path(tempfile.mkdtemp(dir=self._directory))
            shutil.chown(own, "nobody")
            subprocess.run([*node.enter, "mount", "--bind", own, path], check=True)
        return path

    def _start(self) -> None:
        directory = self._directory
        (directory / "slurm.conf").write_text(_SETTINGS.format(directory))
        (directory / "state").mkdir()
        (directory / "hosts").touch()
        subprocess.run(["mount", "-t", "overlay", "-o", f"lowerdir={_UNPACKED}/usr:/usr", "slurm", "/usr"], check=True)
        subprocess.run(["mount", "--bind", directory / "hosts", "/etc/hosts"], check=True)

        controller = self._network.add_host("controller")
        self.nodes = [self._network.add_host(f"gpu-{number}") for number in (1, 2, 3)]
        names = [f"{host.address} {host.name}\n" for host in self._network.hosts]
        (directory / "hosts").write_text("".join(["127.0.0.1 localhost\n", f"{ROUTER} login\n", *names]))

        (directory / "munge.key").touch(mode=0o600)
        (directory / "munge.key").write_bytes(os.urandom(128))
        places = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
        self._serve("munged", "munged", "-Ff", *(f"--{flag}={directory}/munge.{end}" for flag, end in places.items()))
        wait_until((directory / "munge.socket").exists, "munged listens")
        self._serve("slurmctld", *controller.enter, "slurmctld", "-D")
        for node in self.nodes:
            self._serve(node.name, *node.enter, "slurmd", "-D")
        idle = ["sinfo", "--noheader", "--partition=gpu", "--states=idle", "--format=%D"]
        wait_until(lambda: self.run(*idle).stdout == "3\n", "the nodes are idle", 120)

    def run(self, *command: object, stdin: str = "", as_root: bool = False) -> subprocess.CompletedProcess[str]:
        """On the login node."""
        words = [*([] if as_root else _AS_USER), *map(str, command)]
        return subprocess.run(words, input=stdin, capture_output=True, text=True, cwd=self.home, env=self._environment)

    def _serve(self, name: str, *command: str) -> None:
        self._network.enter_context(serving(command, self._directory / f"{name}.log", self._environment))
