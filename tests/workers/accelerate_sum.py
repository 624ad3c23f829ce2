"""Rank r adds r + 1 through accelerate."""

import json

import torch
from accelerate import Accelerator

accelerator = Accelerator()
rank, world = accelerator.process_index, accelerator.num_processes
total = accelerator.reduce(torch.tensor(rank + 1), "sum")
print("RESULT", json.dumps({"rank": rank, "world": world, "sum": int(total)}), flush=True)
accelerator.end_training()
