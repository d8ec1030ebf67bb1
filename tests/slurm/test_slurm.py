"""Jobs of an ordinary user on three nodes, with a cache of their own and with the cluster's."""

import contextlib
import hashlib
import re
import shutil

import pytest

from tests.slurm.partition import Partition
from tests.support import MIB, wait_until
from tests.support.network import ROUTER, SUBNET, Network
from tests.support.own_network import ran_in_own_network
from tests.support.program import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(300)]

# A task, which finds its daemon as a GCS client does.
LOAD_MODEL = """sh -c 'echo "$(hostname) $(curl -fsS "$STORAGE_EMULATOR_HOST/data/model" | sha256sum)"'"""


@contextlib.contextmanager
def slurm_with_origin(make_origin):
    with Network() as network:
        gcs = make_origin(host=ROUTER)
        yield Partition(network, {"GCSCACHE_UPSTREAM": gcs.url, **gcs.tokens.environment}), gcs


def run_batch(slurm, script):
    """Runs two tasks on each node. Returns the job's status and output."""
    options = ["--wait", "--nodes=3", "--ntasks-per-node=2", "--output=job.out"]
    result = slurm.run("sbatch", *options, stdin=f"#!/bin/sh\n{script}\n")
    return result.returncode, (slurm.home / "job.out").read_text()


def tasks_that_got(version, output):
    return sorted(re.findall(rf"^(\S+) {hashlib.sha256(version.read(0, version.size)).hexdigest()}", output, re.M))


def test_job_without_root_fetches_a_model_once_and_leaves_it_for_the_next(request, make_origin):
    if ran_in_own_network(request):
        return

    with slurm_with_origin(make_origin) as (slurm, gcs):
        model = gcs.put_synthetic("data/model", 64 * MIB)
        scratch = slurm.add_local_directory()
        script = f"with-gcscache --cache-dir {scratch}/cache --cache-size 256M --hedge=no -- srun {LOAD_MODEL}"

        status, output = run_batch(slurm, script)
        assert (status, tasks_that_got(model, output)) == (0, sorted(["gpu-1", "gpu-2", "gpu-3"] * 2)), output
        assert gcs.data_bytes_sent() <= 1.1 * model.size
        assert "warning" not in output

        # From the login node, which has no daemon.
        gcs.log.clear()
        second = slurm.run("salloc", "--nodes=3", "--ntasks-per-node=2", "sh", "-c", script)
        assert (second.returncode, len(tasks_that_got(model, second.stdout))) == (0, 6), second.stderr
        assert gcs.data_bytes_sent() <= 0.1 * model.size


def test_jobs_cache_outlasts_a_warning_signal_and_leaves_only_the_jobs_status(request, make_origin):
    if ran_in_own_network(request):
        return

    with slurm_with_origin(make_origin) as (slurm, gcs):
        model = gcs.put_synthetic("data/model", MIB)
        (slurm.home / "tmp").mkdir()
        shutil.chown(slurm.home / "tmp", "nobody")
        (slurm.home / "job").write_text(f"scancel --signal=USR1 $SLURM_JOB_ID && srun {LOAD_MODEL}; exit 7")

        status, output = run_batch(slurm, "TMPDIR=$HOME/tmp with-gcscache --cache-size 64M -- sh job")
        assert (status, len(tasks_that_got(model, output))) == (7, 6), output
        assert list((slurm.home / "tmp").iterdir()) == []

        status, output = run_batch(slurm, "with-gcscache --cache-sise 64M -- touch ran")
        assert (status, "cache-size" in output, (slurm.home / "ran").exists()) == (2, True, False)
        assert "inside sbatch" in slurm.run("with-gcscache", "--", "true").stderr


def test_clusters_daemons_share_a_model_among_jobs(request, make_origin, make_cache):
    if ran_in_own_network(request):
        return

    with slurm_with_origin(make_origin) as (slurm, gcs), contextlib.ExitStack() as closing:
        model = gcs.put_synthetic("data/model", 64 * MIB)
        assert slurm.run("scontrol", "update", "node=gpu-3", "state=drain", "reason=test", as_root=True).returncode == 0
        daemons = []
        for node in slurm.nodes:
            settings = {"listen": [f"{node.address}:7427", "127.0.0.1:7427"], "allow_from": SUBNET, "memory": "256M"}
            config = (ROOT / "slurm/gcscache.conf").read_text()
            daemon = make_cache(gcs, start=False, wrapper=node.enter, config=config, **settings)
            (daemon.directory / "peer-secret").write_text("the-same-on-every-node\n")
            assert slurm.run("update-peers", "gpu", daemon.directory / "peers", as_root=True).returncode == 0
            daemon.start()
            closing.callback(daemon.stop)
            daemons.append(daemon)
        wait_until(lambda: [daemon.metric("peer_members_up") for daemon in daemons] == [3, 3, 3], "all have met")

        first = slurm.run("sh", "-c", f"srun --nodelist=gpu-1 gcscache run --require -- {LOAD_MODEL}")
        slurm.run("scontrol", "update", "node=gpu-3", "state=resume", as_root=True)
        second = slurm.run("sh", "-c", f"srun --nodes=3 gcscache run --require -- {LOAD_MODEL}")

        assert tasks_that_got(model, first.stdout) == ["gpu-1"], first.stderr
        assert tasks_that_got(model, second.stdout) == ["gpu-1", "gpu-2", "gpu-3"], second.stderr
        assert gcs.data_bytes_sent() <= 1.1 * model.size
