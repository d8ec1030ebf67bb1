"""Writes a model, or loads one with a real library and its default options.

    model_client.py write FILE BYTES

Without arguments it answers each line, a JSON list of the arguments of `load`, with JSON. Each load has a process of
its own, which is forked to save importing PyTorch again.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from runai_model_streamer import SafetensorsStreamer
from safetensors import safe_open
from safetensors.torch import save_file

# A layer of a decoder with 2,048 dimensions in 16 bits: two norms, the MLP and attention.
_LAYER_KIB = [4, 22528, 22528, 22528, 4, 1024, 8192, 8192, 1024]


def write(path: str, size: int) -> None:
    tensors: dict[str, Any] = {}
    while size > 0:
        tensor_size = min(size, _LAYER_KIB[len(tensors) % len(_LAYER_KIB)] * 1024)
        tensors[f"{len(tensors):04}"] = torch.empty(tensor_size // 8, dtype=torch.int64).random_()
        size -= tensor_size
    save_file(tensors, path)


def by_safetensors(path: str) -> Iterator[tuple[str, Any]]:
    """A model asks for its tensors in its own order, which is not the file's."""
    with safe_open(path, framework="pt") as file:
        names = file.keys()
        for name in random.Random(0).sample(names, len(names)):
            yield name, file.get_tensor(name)


def by_runai(path: str) -> Iterator[tuple[str, Any]]:
    with SafetensorsStreamer() as streamer:
        streamer.stream_file(path)
        yield from streamer.get_tensors()


def load(library: str, path: str, endpoint: str = "") -> None:
    """Summing a tensor stands for copying it to a GPU, and checks its bytes."""
    os.environ.update(STORAGE_EMULATOR_HOST=endpoint, CLOUD_STORAGE_EMULATOR_ENDPOINT=endpoint)
    os.environ["RUNAI_STREAMER_GCS_USE_ANONYMOUS_CREDENTIALS"] = "true"
    signal.alarm(120)  # The streamer retries for ever.
    started = time.monotonic()
    tensors = {"safetensors": by_safetensors, "runai": by_runai}[library](path)
    sums = {name: int(tensor.sum()) for name, tensor in tensors}
    print(json.dumps({"seconds": time.monotonic() - started, "sums": sums}), flush=True)


def main() -> None:
    if sys.argv[1:2] == ["write"]:
        write(sys.argv[2], int(sys.argv[3]))
        return
    for line in sys.stdin:
        loader = multiprocessing.get_context("fork").Process(target=load, args=json.loads(line))
        loader.start()
        loader.join()
        if loader.exitcode:
            sys.exit(1)


if __name__ == "__main__":
    main()
