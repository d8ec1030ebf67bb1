"""Orbax, which writes arrays through TensorStore and all else through gcsfs."""

import sys

# With this package, Orbax asks Google itself for the bucket's type, over gRPC. Without it, it asks the daemon.
sys.modules["google.cloud.storage_control_v2"] = None

import jax  # noqa: E402
import numpy as np  # noqa: E402
import orbax.checkpoint as ocp  # noqa: E402


def _weights(seed):
    random = np.random.default_rng(int(seed))
    shapes = {"embedding": (5000, 1024), "bias": (1024,)}
    return {name: jax.numpy.asarray(random.random(shape, np.float32)) for name, shape in shapes.items()}


def _manager(url):
    return ocp.CheckpointManager(url, options=ocp.CheckpointManagerOptions(max_to_keep=2))


def save(url, step, seed):
    with _manager(url) as manager:
        return manager.save(int(step), args=ocp.args.StandardSave(_weights(seed)))


def delete(url, step):
    with _manager(url) as manager:
        manager.delete(int(step))


def steps(url):
    with _manager(url) as manager:
        return list(manager.all_steps())


def restores_as(url, step, seed):
    with _manager(url) as manager:
        restored = manager.restore(int(step), args=ocp.args.StandardRestore(_weights(0)))
    return all(np.array_equal(restored[name], wanted) for name, wanted in _weights(seed).items())
