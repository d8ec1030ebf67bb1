"""Stands for the user's own code in docs/recipes.md. It prints what it is given, for the tests to check."""

import os

EPOCHS = int(os.environ.get("EPOCHS", "1"))
INPUTS = list(range(40))


def say(*words):
    os.write(1, f"\nseen {' '.join(map(str, words))}\n".encode())  # In one piece, since ranks share the output.


def step(sample):
    say(sample.decode() if isinstance(sample, bytes) else sample)


def make_sample(number):
    return f"sample {number}"


def set_weight(name, tensor):
    say(name, tensor.tolist() == list(range(len(tensor))), len(tensor))


def make_loader(url):
    import fsspec

    return [float(text) for text in fsspec.filesystem("gs").cat(f"{url}*").values()]


def train(model, url):
    model.total += sum(make_loader(url))
    say("total", int(model.total))


def __getattr__(name):
    """Model is made on demand, since only some environments have Lightning."""
    if name != "Model":
        raise AttributeError(name)
    import lightning
    import torch

    class Model(lightning.LightningModule):
        """Adds up all that it is trained on, so its state tells where it was resumed from."""

        def __init__(self):
            super().__init__()
            self.weights = torch.nn.Parameter(torch.ones(1 << 20))
            self.register_buffer("total", torch.zeros(()))

        def training_step(self, batch):
            self.total += batch
            return self.weights.sum()

        def on_train_epoch_end(self):
            say("total", int(self.total))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    return Model
