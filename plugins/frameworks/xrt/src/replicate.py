"""Runs a script in one XRT worker, doing around it what xmp.spawn would.

    python replicate.py [--serve=PORT] [--linger] [--module] -- TARGET [ARGUMENT...]

It runs on the Python versions of XRT's day, from 3.7.
"""

from __future__ import annotations

import argparse
import fcntl
import os
import runpy
import subprocess
import sys
import time
from importlib import import_module
from typing import Any

# How long rank 0 stays for the workers whose exit it cannot see.
LINGER_SECONDS = 2


def start_server(port: str) -> None:
    """On a pod, torch_xla expects each host's server to be a process of its own."""
    command = [sys.executable, "-m", "torch_xla.core.xrt_run_server", "--port", port]
    if subprocess.call(command) != 0:
        sys.exit("muster: torch_xla could not start this host's XRT server.")


def join_hosts() -> None:
    """Hosts that XLA cannot reduce between do it over torch.distributed."""
    kind = os.environ["XRT_MULTI_PROCESSING_DEVICE"].partition(":")[0]
    if kind != "GPU" and "XRT_HOST_ORDINAL" in os.environ:
        import_module("torch.distributed").init_process_group(
            os.environ.get("XRT_TORCH_DIST_METHOD", "gloo"),
            init_method="tcp://" + os.environ["XRT_TORCH_DIST_ROOT"],
            rank=int(os.environ["XRT_HOST_ORDINAL"]),
            world_size=int(os.environ["XRT_HOST_WORLD_SIZE"]),
        )


def replicate(xm: Any) -> None:
    device = xm.xla_device()
    # muster removed this variable, so a torch_xla without XRT has chosen a device by itself.
    if "PJRT_DEVICE" in os.environ:
        sys.exit(
            "muster: this torch_xla has no XRT runtime, so each worker would train alone. "
            "Use --framework xla, or torch_xla 2.0 or older."
        )
    join_hosts()
    xm.set_replication(device, [device])


def run(target: str, arguments: list[str], is_module: bool) -> None:
    """Runs the target as Python itself would. Only a failure raises."""
    sys.argv = [target, *arguments]
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise


def main() -> None:
    split = sys.argv.index("--")
    target, *arguments = sys.argv[split + 1 :]
    parser = argparse.ArgumentParser()
    parser.add_argument("--serve")
    parser.add_argument("--linger", action="store_true")
    parser.add_argument("--module", action="store_true")
    options = parser.parse_args(sys.argv[1:split])

    here = os.path.dirname(os.path.realpath(__file__))
    home = os.getcwd() if options.module else os.path.dirname(os.path.realpath(target))
    sys.path[:] = [home if os.path.realpath(entry) == here else entry for entry in sys.path]
    if os.environ["XRT_SHARD_WORLD_SIZE"] == "1":
        run(target, arguments, options.module)
        return

    # Each worker holds a share of this lock until the kernel releases it, at the very end.
    presence = os.open(os.path.join(here, "presence"), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.lockf(presence, fcntl.LOCK_SH)
    if options.serve and os.environ["XRT_SHARD_LOCAL_ORDINAL"] == "0":
        start_server(options.serve)
    xm = import_module("torch_xla.core.xla_model")
    replicate(xm)

    # A worker that fails skips the rendezvous, where it would wait for others still training.
    run(target, arguments, options.module)
    xm.rendezvous("muster.finished")
    if os.environ["XRT_SHARD_ORDINAL"] == "0":
        # The mesh service lives in this process, and the others fail if it goes first.
        fcntl.lockf(presence, fcntl.LOCK_EX)
        if options.linger:
            time.sleep(LINGER_SECONDS)


if __name__ == "__main__":
    main()
