"""A DDP job with AdamW, checkpoints and steps of a fixed length. It knows no launcher.

Its arguments are the step's length and the collectives' time-out, in seconds. With a length of 0
the steps are all computation. Each rank notes each step in the file `steps`.
"""

from __future__ import annotations

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

CHECKPOINT = Path("checkpoint.pt")
STEPS_BETWEEN_CHECKPOINTS = 10


def main() -> None:
    length, timeout = map(float, sys.argv[1:])
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    network = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 1))
    optimiser = torch.optim.AdamW(network.parameters())
    step = 0
    if CHECKPOINT.exists():
        step, weights, moments = torch.load(CHECKPOINT)
        network.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    # The short time-out holds only once every rank is through with its imports.
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=timeout))
    model = torch.nn.parallel.DistributedDataParallel(network, process_group=group)
    inputs, trap = torch.ones(16 if length else 4096, 256), Path(f"stick.{os.getpid()}")
    with open("steps", "a", buffering=1) as log:
        due = time.monotonic()
        while True:
            if trap.exists():
                time.sleep(3600)
            optimiser.zero_grad()
            model(inputs).sum().backward()
            optimiser.step()
            step += 1
            log.write(f"{time.time()} {step} {rank} {os.getpid()}\n")
            if rank == 0 and step % STEPS_BETWEEN_CHECKPOINTS == 0:
                torch.save((step, network.state_dict(), optimiser.state_dict()), "draft.pt")
                Path("draft.pt").replace(CHECKPOINT)
            due = max(due + length, time.monotonic())
            time.sleep(max(0, due - time.monotonic()))


if __name__ == "__main__":
    main()
