"""Three ranks that train a little, and then get stuck in the way that the argument names."""

import ctypes
import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

scenario = sys.argv[1]
dist.init_process_group("gloo")
rank, tensor = dist.get_rank(), torch.ones(4)
left, right = dist.new_group([0, 1]), dist.new_group([1, 2])
impatient = dist.new_group(timeout=timedelta(seconds=4))
for _ in range(10):
    dist.all_reduce(tensor)
    time.sleep(0.1)


def load_batch():
    while not os.path.exists("resume"):
        print("monitor: all is well")
        time.sleep(0.2)


def hold_the_gil():
    ctypes.PyDLL(None).sleep(1000)


if scenario == "chain":
    dist.all_reduce(tensor, group=[left, right][rank]) if rank < 2 else load_batch()
elif scenario == "receive":
    [lambda: dist.recv(tensor, 2), dist.barrier, load_batch][rank]()
elif scenario == "mismatch":
    dist.broadcast(tensor, 0) if rank == 2 else dist.all_reduce(tensor)
elif scenario == "deadlock":
    dist.recv(tensor, (rank + 1) % 3)
elif rank < 2:
    dist.all_reduce(tensor, group=impatient if scenario == "timeout" else None)
else:
    if scenario == "gil":
        hold_the_gil()
    elif scenario == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif scenario == "debugger":
        import pdb

        with open("prompt") as keyboard:
            pdb.Pdb(stdin=keyboard, stdout=sys.stdout).set_trace()
            rank = 2
    else:
        load_batch()
    dist.all_reduce(tensor)
dist.barrier()
dist.destroy_process_group()
