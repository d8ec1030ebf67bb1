"""Several processes, on one node or on two, share a checkpoint."""

import pytest

from tests.clients import story
from tests.support import MIB

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

RULE = """
[rule checkpoints]
prefix = gs://data/ruled/
metadata-ttl = 0s
parallel-upload = yes
"""


@pytest.fixture
def nodes(make_cache):
    return [make_cache(config=RULE, metadata_ttl="1h", memory="256M", cache_size="512M") for _ in range(2)]


def before_restoring(url, nodes):
    """Under the rule, the same job may restore. Without it, a node is sure to be current only once a job starts."""
    if "/ruled/" not in url:
        for node in nodes:
            assert node.command("run", "--require", "--", "true").returncode == 0


def test_eight_ranks_download_a_cold_checkpoint_once(job, gcs, cache, background):
    size = 64 * MIB
    version = gcs.put_synthetic("data/run/model", size)
    ranks = [job.library(name) for name in ["gcsfs", "go", "go", "go"] * 2]
    # Half of them read it all, and the others their own tensors.
    spans = [(0, size)] * 4 + [(number * size // 4 + 13, (number + 1) * size // 4) for number in range(4)]

    reads = [background(story.read, rank, job, "run/model", *span) for rank, span in zip(ranks, spans, strict=True)]

    for read, span in zip(reads, spans, strict=True):
        assert read.result() == version.read(*span)
    cache.wait_for_upstream()
    assert gcs.data_bytes_sent() <= size * 1.1


def test_torch_distributed_checkpoint_across_two_nodes(nodes, make_job, gcs, background, tmp_path):
    ranks = [make_job(node).python_with_extras("torch", by_run=True) for node in nodes]

    def together(call, *arguments):
        return [done.result() for done in [background(getattr(rank, call), *arguments) for rank in ranks]]

    for joined in [background(rank.join_ranks, tmp_path / "meeting", number, 2) for number, rank in enumerate(ranks)]:
        joined.result()

    for run in ("ruled", "plain"):
        url = f"gs://data/{run}/step-100"
        together("save_distributed", url, 1)
        assert len(gcs.paths(f"data/{run}/")) == 3, "a file for each rank, and the metadata"
        assert together("distributed_loads_as", url, 1) == [True, True]

        ranks[0].prune(url)
        assert gcs.paths(f"data/{run}/") == []
        together("save_distributed", url, 2)

        before_restoring(url, nodes)
        for node in nodes:
            node.wait_for_disk()
        gcs.log.clear()
        assert together("distributed_loads_as", url, 2) == [True, True]
        saved_bytes = sum(gcs.object(path).size for path in gcs.paths(f"data/{run}/"))
        assert gcs.data_bytes_sent() <= saved_bytes * 1.1, "each node fetches only what the other one wrote"


def test_orbax_across_two_nodes(nodes, make_job, gcs):
    saver, other = (make_job(node).python_with_extras("orbax", by_run=True) for node in nodes)

    for run in ("ruled", "plain"):
        url = f"gs://data/{run}/"
        for step in (1, 2, 3):
            assert saver.save(url, step, step)
        assert other.steps(url) == [2, 3]
        assert gcs.paths(f"data/{run}/1/") == []
        assert other.restores_as(url, 3, 3)

        saver.delete(url, 3)
        assert saver.save(url, 3, 33)

        before_restoring(url, nodes)
        assert other.restores_as(url, 3, 33)
        with story.served_from_cache(gcs, nodes[0]):
            assert saver.restores_as(url, 3, 33)
