"""TensorFlow, which can reach the cache only through files."""

import os

import tensorflow


def write_records(directory):
    os.makedirs(directory)
    for shard in range(4):
        with tensorflow.io.TFRecordWriter(f"{directory}/train-{shard:05}-of-00004.tfrecord") as writer:
            for number in range(100):
                writer.write(f"{shard}/{number} ".encode() * 3000)


def read_records(directory):
    """Each record's first word. TensorFlow checks the CRC of the rest."""
    files = tensorflow.data.Dataset.list_files(f"{directory}/train-*.tfrecord")
    records = files.interleave(tensorflow.data.TFRecordDataset, cycle_length=4, num_parallel_calls=4)
    return sorted(record.split()[0].decode() for record in records.as_numpy_iterator())
