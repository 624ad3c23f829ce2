"""Trains on the same batches at any world size, with a checkpoint in the working directory.

Step N runs only once the file `allowed` holds a number above N, so that a test can put its faults
between steps. Each attempt links `trained.ATTEMPT.RANK.of.SIZE` to its host's name after a step.
"""

import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CHECKPOINT = Path("checkpoint.pt")
STEPS = 60
BATCH = 24

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)).double()
optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
first_step = 0
if CHECKPOINT.exists():
    first_step, weights, momenta = torch.load(CHECKPOINT)
    network.load_state_dict(weights)
    optimiser.load_state_dict(momenta)
model = nn.parallel.DistributedDataParallel(network)

for step in range(first_step, STEPS):
    while step >= int(Path("allowed").read_text() or 0):
        time.sleep(0.05)
    torch.manual_seed(step)
    inputs = torch.randn(BATCH, 4, dtype=torch.double)[rank::size]
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 4 == 3 and rank == 0:
        torch.save((step + 1, network.state_dict(), optimiser.state_dict()), "draft.pt")
        Path("draft.pt").replace(CHECKPOINT)
    if step == first_step:
        # A link appears with its content, as a file does not.
        os.symlink(os.uname().nodename, f"trained.{os.environ['MUSTER_ATTEMPT']}.{rank}.of.{size}")

weights = nn.utils.parameters_to_vector(network.parameters()).tolist()
print("RESULT", json.dumps({"rank": rank, "first_step": first_step, "weights": weights}))
dist.barrier()
dist.destroy_process_group()
