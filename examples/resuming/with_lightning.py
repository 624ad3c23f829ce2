"""Lightning, resuming from its last checkpoint."""

from __future__ import annotations

import os

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
inputs = torch.randn(640, 4)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
trainer = lightning.Trainer(
    strategy="ddp",
    # Lightning needs to be told the job's shape, which a restart may change.
    num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
    devices=int(os.environ["LOCAL_WORLD_SIZE"]),
    max_steps=40,
    callbacks=[ModelCheckpoint("checkpoints", every_n_train_steps=10, save_last=True)],
)
trainer.fit(Model(), torch.utils.data.DataLoader(data, batch_size=8), ckpt_path="last")
