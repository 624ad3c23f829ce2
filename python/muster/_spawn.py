"""Running a function in every worker, from a notebook or a script."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from typing import Any, Callable, Literal, Mapping, TypeVar, cast

from . import _launcher, _options, _storage
from ._errors import JobError
from ._fork import hazards, seeds
from ._task import Folder, Raised, Task

T = TypeVar("T")


def spawn(
    fn: Callable[..., T],
    args: tuple[Any, ...] | list[Any] = (),
    nprocs: int | str | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    start_method: Literal["fork", "spawn"] | None = None,
    seed: int | None = None,
    **options: Any,
) -> T:
    """Calls `fn(*args, **kwargs)` in every worker, as `muster run` would run a script.

    Args:
        fn: The work. It learns its place from `muster.rank()`, or from the framework.
        nprocs: The workers on this node, as for `--nproc-per-node`. By default, one a device.
        start_method: "fork" copies this process, with all that it has defined, and is the default
            in a notebook. "spawn" starts new interpreters, which must be able to import `fn`.
        seed: Seeds `random`, NumPy and PyTorch alike in every worker. By default each worker's
            random state is fresh.
        **options: Any option of `muster run`, such as `max_restarts=2`, `framework="jax"` or
            `env={"NCCL_DEBUG": "INFO"}`.

    Returns:
        What `fn` returned in this node's first worker, with its tensors on the CPU.

    Raises:
        JobError: The job failed. The message holds the traceback of the first rank that did.
        KeyboardInterrupt: This process was interrupted, and the workers have been stopped.
    """
    if not callable(fn):
        raise TypeError(f"spawn takes a function, not a {type(fn).__name__}")
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args is a {type(args).__name__}; give a tuple, such as args=(model,)")
    if start_method not in (None, "fork", "spawn"):
        raise ValueError(f"start_method is {start_method!r}; choose from 'fork' and 'spawn'")
    if seed is not None and not (isinstance(seed, int) and 0 <= seed < 2**32):
        raise ValueError(f"seed is {seed!r}; give a whole number from 0 to 2**32 - 1")
    if "MUSTER_RANK" in os.environ:
        raise JobError(
            "spawn was called in a worker. Start the script with plain `python`, and call spawn "
            'under `if __name__ == "__main__":`.'
        )
    task = Task(fn, tuple(args), dict(kwargs or {}))
    with tempfile.TemporaryDirectory(prefix="muster-spawn-") as path:
        folder = Folder(path)
        defaults = {
            "nproc_per_node": nprocs,
            "python": sys.executable,
            "quiet": not options.get("verbose"),
            "report": folder.report,
        }
        options = {**defaults, **options}
        flags = _options.as_flags(options)
        # The workers plant it themselves, so unlike --seed it holds under both start methods.
        flags += [] if seed is None else [f"--env={seeds.VARIABLE}={seed:d}"]
        flags += [f"--caller-errors={folder.path}"]
        method = start_method or _default_method([*flags, folder.script])
        if method == "fork":
            _prepare_to_fork(flags)
        # The caller shows a traceback, so a worker prints it only where log files want it too.
        keeps_logs = options.get("log_dir") not in (None, os.devnull)
        try:
            with folder.holding(task, is_inherited=method == "fork", prints_errors=keeps_logs):
                ending = _launcher.run([*flags, folder.script], method)
            return cast(T, _conclude(ending, options["report"], folder))
        except (JobError, KeyboardInterrupt) as error:
            if not keeps_logs and getattr(error, "rank", None) is None:
                _print_unclaimed(folder)
            raise


def _default_method(arguments: list[str]) -> str:
    """Fork where nothing else can work, or where the platform suggests it and it is safe."""
    if "ipykernel" in sys.modules or not hasattr(sys.modules["__main__"], "__file__"):
        return "fork"
    command = [_launcher.find_binary(), "plan", "--json", *arguments]
    plan = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    # If there is no plan, the run will say why.
    is_suggested = plan.returncode == 0 and json.loads(plan.stdout)["start_method"] == "fork"
    return "fork" if is_suggested and not hazards.find() else "spawn"


def _prepare_to_fork(flags: list[str]) -> None:
    """This process is the fork server, so it does the preloading."""
    for flag, _, modules in (flag.partition("=") for flag in flags):
        for name in modules.split(",") if flag == "--preload" else ():
            import_module(name.strip())
    started = hazards.find()
    if started:
        raise JobError(
            f"this process has initialised {started}, which a forked worker cannot use. Restart "
            "it and leave that to the function, or import the function from a file and pass "
            'start_method="spawn".'
        )


def _conclude(ending: _launcher.Ending, report_path: str, folder: Folder) -> Any:
    report = _read_report(report_path, ending.status)
    if report is None:
        message = f"muster exited with status {ending.status}:\n{ending.last_words}"
        raise JobError(message.rstrip(), ending.status)
    last = report["attempts"][-1] if report["attempts"] else {}
    if report["ending"] == "succeeded":
        result = folder.result(last["attempt"])
        return _storage.load(result) if os.path.exists(result) else None
    failure = last.get("failure") if report["ending"] == "failed" else None
    if failure is None:
        raise JobError(report["cause"] or "the job was stopped", ending.status)
    errors = folder.read_errors()
    raised = {rank: it for (attempt, rank), it in errors.items() if attempt == last["attempt"]}
    raise _blame(failure, raised, ending.status)


def _print_unclaimed(folder: Folder) -> None:
    """Shows the exceptions of a job that blames no rank, as when one raised and never exited."""
    errors = folder.read_errors()
    latest = max((attempt for attempt, _ in errors), default=0)
    ranks = {it.traceback: rank for (attempt, rank), it in errors.items() if attempt == latest}
    for traceback, rank in ranks.items():
        print(f"rank {rank} had raised:\n{traceback}", end="", file=sys.stderr)


def _read_report(path: str, status: int) -> dict[str, Any] | None:
    try:
        with open(path, encoding="utf-8") as file:
            report: dict[str, Any] = json.load(file)
    except (OSError, ValueError):
        return None
    # A file of the caller's choosing may be left from an earlier job.
    return report if report["status"] == status else None


def _blame(failure: dict[str, Any], raised: dict[int, Raised], status: int) -> JobError:
    recorded = raised.get(failure["rank"])
    traceback = recorded.traceback if recorded else "\n".join(failure["lines"])
    if failure["out_of_memory"]:
        how = "ran out of the host's memory"
    elif failure["signal"]:
        how = f"was killed by {failure['signal']}"
    else:
        how = "failed" if recorded else f"exited with status {failure['status']}"
    message = f"rank {failure['rank']} on {failure['host']} {how}"
    detail = traceback or failure["message"]
    message += f":\n\n{detail.rstrip()}" if detail else ""
    others: dict[str, int] = {}
    for rank, (summary, _) in raised.items():
        if recorded is None or summary != recorded.summary:
            others.setdefault(summary, rank)
    message += "\n" if others else ""
    message += "".join(f"\nrank {rank} also raised {summary}" for summary, rank in others.items())
    return JobError(message, status, failure["rank"], traceback)
