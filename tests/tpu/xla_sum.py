"""Computes on an XLA device, and sums the workers' values over gloo."""

import json

import torch
import torch.distributed as dist
import torch_xla
import torch_xla.runtime as xr


def main(index):
    dist.init_process_group("gloo")
    value = torch.ones(1, device="xla") * (dist.get_rank() + 1)
    # 257 is the first whole number that bfloat16 cannot hold.
    rounded = torch.full((1,), 256.0, device="xla") + 1
    torch_xla.sync()
    total = value.cpu()
    dist.all_reduce(total)
    result = {
        "rank": dist.get_rank(),
        "index": index,
        "local_ordinal": xr.local_ordinal(),
        "local_count": xr.local_process_count(),
        "sum": total.item(),
        "rounded": rounded.item(),
    }
    print("RESULT", json.dumps(result))
    dist.destroy_process_group()


if __name__ == "__main__":
    torch_xla.launch(main)
