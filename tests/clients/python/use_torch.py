"""PyTorch, which reaches GCS through other libraries."""

import hashlib
import os
from functools import cache

import fsspec
import torch
import torch.distributed.checkpoint as distributed_checkpoint
from google.cloud import storage
from torch.distributed.checkpoint._fsspec_filesystem import FsspecReader, FsspecWriter
from torch.utils.data import DataLoader, Dataset


@cache
def _bucket_of_worker(_worker_id):
    return storage.Client().bucket("data")


class Samples(Dataset):
    def __init__(self, prefix):
        self.names = [blob.name for blob in storage.Client().list_blobs("data", prefix=prefix)]

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        blob = _bucket_of_worker(torch.utils.data.get_worker_info().id).blob(self.names[index])
        return blob.name, torch.frombuffer(bytearray(blob.download_as_bytes()), dtype=torch.uint8)


def epoch(prefix):
    """The SHA-256 of each sample, by name."""
    loader = DataLoader(Samples(prefix), batch_size=8, shuffle=True, num_workers=4, multiprocessing_context="fork")
    return {
        name: hashlib.sha256(sample.numpy()).hexdigest()
        for names, batch in loader
        for name, sample in zip(names, batch, strict=True)
    }


def _weights(seed):
    torch.manual_seed(int(seed))
    return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(6))).state_dict()


def _equal(left, right):
    return left.keys() == right.keys() and all(torch.equal(left[name], right[name]) for name in left)


def save(url, seed):
    with fsspec.open(url, "wb") as file:
        torch.save(_weights(seed), file)


def loads_as(url, seed):
    with fsspec.open(url, "rb") as file:
        return _equal(torch.load(file), _weights(seed))


def join_ranks(meeting_file, rank, rank_count):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{meeting_file}", rank=int(rank), world_size=int(rank_count))


def prune(url):
    fsspec.filesystem("gs").rm(url, recursive=True)


def save_distributed(url, seed):
    distributed_checkpoint.save(_weights(seed), storage_writer=FsspecWriter(url, sync_files=False))


def distributed_loads_as(url, seed):
    loaded = _weights(0)
    distributed_checkpoint.load(loaded, storage_reader=FsspecReader(url))
    return _equal(loaded, _weights(seed))
