"""torchvision and transformers, which open files."""

import hashlib
from pathlib import Path

import numpy
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel


def write_images(directory):
    pixels = numpy.random.default_rng(1).integers(256, size=(60, 64, 64, 3), dtype=numpy.uint8)
    for number, image in enumerate(pixels):
        path = Path(directory, f"class {number % 5}", f"{number}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def read_images(directory):
    """Each image's class and SHA-256, from a shuffled epoch."""
    images = ImageFolder(directory, transform=PILToTensor())
    loader = DataLoader(images, batch_size=8, shuffle=True, num_workers=2, multiprocessing_context="fork")
    return sorted(
        (images.classes[label], hashlib.sha256(image.contiguous().numpy()).hexdigest())
        for batch, labels in loader
        for image, label in zip(batch, labels, strict=True)
    )


def write_model(directory):
    """In several files, with an index."""
    model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=4000))
    model.save_pretrained(directory, max_shard_size="10MB")


def predict(directory):
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(directory)(torch.arange(20)[None]).logits[0, -1].tolist()
