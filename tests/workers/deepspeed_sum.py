"""Rank r adds r + 1 through DeepSpeed's own collectives."""

import json
import os
import sys

import deepspeed
import torch

assert sys.argv[1:] == [f"--local_rank={os.environ['LOCAL_RANK']}"]
# DeepSpeed would spend a minute compiling an all-reduce through shared memory.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
deepspeed.init_distributed("gloo")
rank, world = deepspeed.comm.get_rank(), deepspeed.comm.get_world_size()
total = torch.tensor([rank + 1])
deepspeed.comm.all_reduce(total)
print("RESULT", json.dumps({"rank": rank, "world": world, "sum": int(total)}), flush=True)
deepspeed.comm.destroy_process_group()
