"""accelerate, resuming from its last whole checkpoint."""

from pathlib import Path

import torch
from accelerate import Accelerator

torch.manual_seed(0)
inputs = torch.randn(640, 4)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
accelerator = Accelerator()
model = torch.nn.Linear(4, 1)
model, optimizer, loader = accelerator.prepare(
    model, torch.optim.SGD(model.parameters(), lr=0.1), torch.utils.data.DataLoader(data, 8)
)

done = max((int(mark.parent.name) for mark in Path("checkpoints").glob("*/whole")), default=0)
if done:
    accelerator.load_state(f"checkpoints/{done}")
for step, (features, targets) in enumerate(accelerator.skip_first_batches(loader, done), done + 1):
    optimizer.zero_grad()
    accelerator.backward(torch.nn.functional.mse_loss(model(features), targets))
    optimizer.step()
    if step % 10 == 0:
        accelerator.save_state(f"checkpoints/{step}")
        accelerator.wait_for_everyone()
        Path(f"checkpoints/{step}/whole").touch()
accelerator.end_training()
