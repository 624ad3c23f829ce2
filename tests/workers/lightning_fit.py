"""An ordinary Lightning script, which knows nothing of its launcher."""

import json
import os

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        inputs, targets = batch
        return torch.nn.functional.mse_loss(self.layer(inputs), targets)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)


torch.manual_seed(0)
inputs = torch.linspace(-1, 1, 64).unsqueeze(1)
model = Line()
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=10)
trainer.fit(model, DataLoader(TensorDataset(inputs, 3 * inputs), batch_size=8))
result = {
    "rank": trainer.global_rank,
    "world": trainer.world_size,
    "slope": model.layer.weight.item(),
    "parent": os.getppid(),
}
print("\nRESULT", json.dumps(result))
