"""DeepSpeed with ZeRO stage 1, resuming from its last checkpoint."""

import itertools

import deepspeed
import torch

torch.manual_seed(0)
inputs = torch.randn(640, 4)
data = torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True))
model = torch.nn.Linear(4, 1)
engine, _, loader, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters(), lr=0.1),
    training_data=data,
    config={"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 1}},
)

# DeepSpeed marks a checkpoint as the latest once every rank has written its part.
engine.load_checkpoint("checkpoints")
for features, targets in itertools.islice(loader, engine.global_steps, None):
    outputs = engine(features.to(engine.device))
    engine.backward(torch.nn.functional.mse_loss(outputs, targets.to(engine.device)))
    engine.step()
    if engine.global_steps % 10 == 0:
        engine.save_checkpoint("checkpoints")
