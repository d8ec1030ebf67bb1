"""A Lightning job that keeps its checkpoints in GCS, through gcsfs."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

WIDTH = 1024


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(WIDTH, WIDTH)

    def training_step(self, batch):
        return (self.layer(batch) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def train(directory, epochs, checkpoint=None):
    """Trains up to that epoch, and returns how many steps this call took and the sum of the weights."""
    torch.manual_seed(0)
    samples, model = torch.rand(8, WIDTH), Model()
    steps = []
    model.layer.register_forward_hook(lambda *_: steps.append(None))
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saver = ModelCheckpoint(directory, "{epoch}", save_last=True)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=int(epochs), callbacks=[saver], **quiet)
    trainer.fit(model, DataLoader(samples, batch_size=4), ckpt_path=checkpoint)
    return {"steps": len(steps), "weights": model.layer.weight.double().sum().item()}
