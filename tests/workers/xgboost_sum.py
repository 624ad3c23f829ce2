"""Rank r adds r + 1, and all train one model from a share of the data each."""

import json
import os

import numpy
import xgboost
from xgboost import collective

with collective.CommunicatorContext():
    rank, world = collective.get_rank(), collective.get_world_size()
    assert rank == int(os.environ["MUSTER_RANK"])
    total = collective.allreduce(numpy.array([rank + 1]), collective.Op.SUM)[0]
    share = xgboost.DMatrix(numpy.ones((8, 1)), label=numpy.full(8, rank))
    mean = xgboost.train({"nthread": 1}, share, 2).predict(share)[0]
    assert abs(mean - (world - 1) / 2) < 0.01, mean
print("RESULT", json.dumps({"rank": rank, "world": world, "sum": int(total)}), flush=True)
