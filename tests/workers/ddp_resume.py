"""Trains with checkpoints in the working directory, and resumes from the last one.

With an argument, rank 1 is killed in the middle of that step of the first attempt.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

CHECKPOINT = Path("checkpoint.pt")
STEPS = 30

dist.init_process_group("gloo")
rank = dist.get_rank()
is_doomed = rank == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
fatal_step = int(sys.argv[1]) if is_doomed and len(sys.argv) > 1 else None

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
first_step = 0
if CHECKPOINT.exists():
    first_step, weights, momenta = torch.load(CHECKPOINT)
    network.load_state_dict(weights)
    optimiser.load_state_dict(momenta)
model = nn.parallel.DistributedDataParallel(network)

for step in range(first_step, STEPS):
    torch.manual_seed(2 * step + rank)
    inputs = torch.randn(16, 4)
    loss = nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
    if step == fatal_step:
        os.kill(os.getpid(), signal.SIGKILL)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 10 == 9 and rank == 0:
        torch.save((step + 1, network.state_dict(), optimiser.state_dict()), "draft.pt")
        Path("draft.pt").replace(CHECKPOINT)

weights = nn.utils.parameters_to_vector(network.parameters()).tolist()
print("RESULT", json.dumps({"rank": rank, "first_step": first_step, "weights": weights}))
dist.barrier()
dist.destroy_process_group()
