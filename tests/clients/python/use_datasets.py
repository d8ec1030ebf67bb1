"""Hugging Face datasets, which reads through gcsfs."""

import os

# Or else it reports each load to Hugging Face. The flag is read on import.
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "false"
os.environ["HF_HUB_OFFLINE"] = "1"

import datasets


def stream(file_format, pattern):
    return list(datasets.load_dataset(file_format, data_files=pattern, split="train", streaming=True))
