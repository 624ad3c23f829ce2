"""Fits a line with DistributedDataParallel, as an ordinary SageMaker training script would.

Hyperparameters arrive as arguments. Each rank trains on its share of the `train` channel's
points.csv, whose rows are `x,y`, and rank 0 saves the model.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--learning-rate", type=float, default=0.1)
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    elif int(os.environ["SM_NUM_GPUS"]) > 0:
        raise RuntimeError(
            f"torch {torch.__version__} sees none of this instance's GPUs. "
            "Install a build of torch for a CUDA that the host's driver supports."
        )
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank = dist.get_rank()

    rows = Path(os.environ["SM_CHANNEL_TRAIN"], "points.csv").read_text().split()
    share = [
        [float(cell) for cell in row.split(",")] for row in rows[rank :: dist.get_world_size()]
    ]
    x, y = torch.tensor(share, device=device).chunk(2, dim=1)

    line = torch.nn.Linear(1, 1).to(device)
    model = DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=options.learning_rate)
    for _ in range(options.epochs):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        torch.autograd.backward(loss)
        optimizer.step()

    if rank == 0:
        print(f"loss={loss.item():.6f}")
        torch.save(line.state_dict(), Path(os.environ["SM_MODEL_DIR"], "model.pt"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
