"""LitData, whose two kinds of dataset fetch with different clients."""

import tempfile

import litdata


def write_chunks(url, count):
    litdata.optimize(abs, list(range(int(count))), url, chunk_size=100, num_workers=1)


def read_chunks(url):
    return list(litdata.StreamingDataset(url, cache_dir=tempfile.mkdtemp()))


def read_raw_files(url):
    dataset = litdata.StreamingRawDataset(url, cache_dir=tempfile.mkdtemp())
    return sorted(dataset[number].decode() for number in range(len(dataset)))
