"""Trains a small network with PyTorch's DistributedDataParallel, on GPUs or on the CPU.

muster run -n 2 examples/ddp.py
"""

import argparse
import hashlib
import json
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def join() -> torch.device:
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def train(model: nn.Module, device: torch.device, steps: int) -> "list[float]":
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    losses = []
    for step in range(steps):
        inputs = torch.randn(64, 4, device=device)
        targets = inputs.sum(dim=1, keepdim=True).tanh()
        loss = nn.functional.mse_loss(model(inputs), targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if step % 20 == 0 and dist.get_rank() == 0:
            print(f"step {step} loss {losses[-1]:.4f}")
    return losses


def fingerprint(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    return hashlib.sha256(repr(weights).encode()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    device = join()
    # Each rank draws its own data, so only the all-reduce can keep the replicas equal.
    torch.manual_seed(dist.get_rank())
    network = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
    losses = train(DistributedDataParallel(network), device, steps)
    result = {
        "rank": dist.get_rank(),
        "world": dist.get_world_size(),
        "first_loss": losses[0],
        "last_loss": losses[-1],
        "weights": fingerprint(network),
    }
    print("RESULT", json.dumps(result))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
