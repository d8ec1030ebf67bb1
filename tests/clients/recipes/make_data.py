"""make_data.py FORMAT DIRECTORY writes the samples in a format that only its own library can write."""

import sys

SAMPLES = [f"sample {number}" for number in range(40)]


def mds(directory):
    from streaming import MDSWriter

    with MDSWriter(out=directory, columns={"text": "str"}, size_limit=400) as writer:
        for sample in SAMPLES:
            writer.write({"text": sample})


def records(directory):
    from array_record.python.array_record_module import ArrayRecordWriter

    for shard in range(4):
        writer = ArrayRecordWriter(f"{directory}/{shard}.array_record", "group_size:1")
        for sample in SAMPLES[shard::4]:
            writer.write(sample.encode())
        writer.close()


def safetensors(directory):
    import numpy
    from safetensors.numpy import save_file

    for name, size in [("small", 7), ("large", 1_000_000)]:
        save_file({name: numpy.arange(size)}, f"{directory}/{name}.safetensors")


globals()[sys.argv[1]](sys.argv[2])
