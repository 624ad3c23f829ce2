"""Rank r adds r + 1 through MPI. With --fail, the last rank raises an exception first."""

import json
import os
import socket
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
if "--fail" in sys.argv and world.rank == world.size - 1:
    raise ValueError("a bad batch")
row = {"rank": world.rank, "world": world.size, "sum": world.allreduce(world.rank + 1)}
row.update(host=socket.gethostname(), current_host=os.environ.get("SM_CURRENT_HOST"))
rows = world.gather(row)
for row in rows or []:
    sys.stdout.write(f"RESULT {json.dumps(row)}\n")
