"""Rank r adds r + 1 over MLX's ring."""

import json

import mlx.core as mx

group = mx.distributed.init()
rank, world = group.rank(), group.size()
total = mx.distributed.all_sum(mx.array(rank + 1)).item()
print("RESULT", json.dumps({"rank": rank, "world": world, "sum": int(total)}), flush=True)
