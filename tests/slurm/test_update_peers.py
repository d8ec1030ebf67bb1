"""The list of members that comes from sinfo."""

import pytest

from tests.slurm.partition import Partition
from tests.support.network import Network
from tests.support.own_network import ran_in_own_network

pytestmark = [pytest.mark.slow, pytest.mark.unsanitized, pytest.mark.timeout(300)]


def test_list_has_the_partitions_nodes_in_any_state_and_survives_a_mistake(request):
    if ran_in_own_network(request):
        return

    with Network() as network:
        slurm = Partition(network, {})
        assert slurm.run("scontrol", "update", "node=gpu-2", "state=down", "reason=test", as_root=True).returncode == 0

        assert slurm.run("update-peers", "pair", "peers").returncode == 0
        mistaken = slurm.run("update-peers", "pear", "peers")

        assert (mistaken.returncode, "pear has no nodes" in mistaken.stderr) == (1, True)
        assert [(file.name, file.read_text()) for file in slurm.home.iterdir()] == [("peers", "gpu-1\ngpu-2\n")]
