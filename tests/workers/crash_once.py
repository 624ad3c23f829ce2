"""Runs a script and counts its steps. In the first attempt, the last rank dies after 25 of them.

With --sigterm it gets that signal instead.
"""

import json
import os
import runpy
import signal
import sys

from torch.optim.optimizer import register_optimizer_step_post_hook

rank, attempt = int(os.environ["RANK"]), int(os.environ["MUSTER_ATTEMPT"])
steps, innermost = [], []


def count(optimizer, *_):
    # A library's wrapper around an optimizer takes the same step.
    innermost[:] = innermost or [optimizer]
    steps.extend([1] if optimizer is innermost[0] else [])
    if (len(steps), attempt, rank + 1) == (25, 0, int(os.environ["WORLD_SIZE"])):
        if "--sigterm" not in sys.argv:
            os._exit(1)
        signal.raise_signal(signal.SIGTERM)


if "deepspeed" in sys.argv[-1]:
    import deepspeed

    # DeepSpeed would spend a minute compiling an all-reduce through shared memory.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
register_optimizer_step_post_hook(count)
runpy.run_path(sys.argv[-1], run_name="__main__")
print("\nRESULT", json.dumps({"rank": rank, "attempt": attempt, "steps": len(steps)}), flush=True)
