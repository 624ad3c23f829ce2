"""Naming the rank that a real PyTorch job waits for."""

import os
import time

import pytest
from conftest import WORKERS, needs
from python_job import program
from watching import ask, report_of, status_when

pytestmark = needs("torch")

# One import serves all the ranks.
FORKED = ["--start-method", "fork", "--preload", "torch"]


def start(muster, scenario, *flags):
    return muster.start(
        "run", "-n", 3, "--report", "report.json", *flags, WORKERS / "stuck.py", scenario
    )


@pytest.mark.parametrize(
    ("scenario", "awaited", "phrases"),
    [
        ("chain", [2], ["rank 0 waited", "rank 1 waited", "of group", "in load_batch"]),
        ("receive", [2], ["recv from rank 2", "in load_batch"]),
        ("mismatch", [2], ["called a different collective", "broadcast(4)", "all_reduce(4)"]),
        ("deadlock", [0, 1, 2], ["wait for each other", "recv from rank 0"]),
        ("gil", [2], ["holds the GIL", "in hold_the_gil"]),
        ("stopped", [2], ["is stopped by a signal"]),
    ],
)
def test_a_stall_names_the_awaited_rank(muster, scenario, awaited, phrases):
    job = start(muster, scenario, *FORKED, "--stall-timeout", 6).finish().exited(124)
    account = job.stderr.partition("the job hung")[2]
    assert report_of(muster)["attempts"][0]["awaited"] == awaited, account
    assert all(phrase in account for phrase in phrases), account
    assert "_muster" not in account


def test_the_frameworks_own_timeout_blames_the_awaited_rank_and_not_the_messenger(muster):
    script = f"python3 -c pass; python3 {WORKERS / 'stuck.py'} timeout; exit $?"
    job = muster("run", "-n", 3, "--report", "report.json", "sh", "-c", script).exited(1)
    report = report_of(muster)
    assert report["attempts"][0]["awaited"] == [2]
    assert report["cause"].startswith(f"the others wait for rank 2 on {os.uname().nodename}")
    first_stack = job.stderr.split("innermost call first:")[1]
    assert "in load_batch" in first_stack
    assert report["goodput"]["seconds_by_phase"]["stalled"] >= 4


def test_only_progress_lines_reset_the_hang_timeout(muster):
    flags = ["--hang-timeout", 4, "--progress", "^step", "--start-timeout", 8]
    job = start(muster, "asleep", *FORKED, *flags).finish().exited(124)
    assert "--start-timeout of 8s" in job.stderr and "monitor: all is well" in job.stdout
    assert report_of(muster)["attempts"][0]["awaited"] == [2]


def test_an_awaited_rank_is_shown_and_the_job_goes_on(muster):
    job = start(muster, "asleep", *FORKED)
    status = status_when(muster, job, lambda it: it["awaited"])
    assert (status["awaited"], status["stragglers"], status["phase"]) == ([2], [], "training")
    assert [worker["state"] for worker in status["workers"]] == ["waiting", "waiting", "running"]
    assert status["workers"][0]["calls"][0]["waited_seconds"] >= 4
    odd, usual = ask(muster, job, "stacks")["groups"]
    assert (odd["ranks"], usual["ranks"]) == ([2], [0, 1]) and "load_batch" in odd["frames"][0]
    assert "running, AWAITED" in muster("status", "--pid", job.process.pid).stdout
    (muster.directory / "resume").touch()
    job.finish().exited(0)
    assert report_of(muster)["attempts"][0]["awaited"] == []


def test_a_debuggers_prompt_is_no_hang(muster):
    os.mkfifo(muster.directory / "prompt")
    keyboard = os.open(muster.directory / "prompt", os.O_RDWR)
    job = start(muster, "debugger", *FORKED, "--stall-timeout", 3, "--hang-timeout", 5)
    status_when(muster, job, lambda it: [w["state"] for w in it["workers"]][2:] == ["debugged"])
    time.sleep(7)
    os.write(keyboard, b"continue\n")
    job.finish().exited(0)
    os.close(keyboard)


def test_a_torch_without_the_private_calls_still_gives_stacks(muster):
    source = """
        import torch, torch.distributed as dist
        native = torch._C._distributed_c10d
        del native._dump_fr_trace_json
        native._dump_nccl_trace_json = lambda *_: 1 / 0
        dist.init_process_group("gloo")
        touch(f"up.{dist.get_rank()}")
        dist.get_rank() and wait_for("end")
        dist.barrier()
        dist.destroy_process_group()
    """
    job = muster.start("run", "-q", "-n", 2, *FORKED, program(muster, source))
    status_when(muster, job, lambda _: len(list(muster.directory.glob("up.?"))) == 2)
    time.sleep(1)
    assert ask(muster, job, "stacks")["without_stack"] == []
    (muster.directory / "end").touch()
    assert job.finish().exited(0).stderr == ""


def test_a_straggler_is_named(muster):
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        is_over = torch.zeros(1)
        while not is_over:
            time.sleep(0.15 if dist.get_rank() == 1 else 0.1)
            is_over += os.path.exists("end")
            dist.all_reduce(is_over)
        dist.destroy_process_group()
    """
    job = muster.start("run", "-n", 3, *FORKED, program(muster, source))
    status = status_when(muster, job, lambda it: it["stragglers"])
    assert (status["stragglers"], status["awaited"]) == ([1], [])
    time.sleep(2)
    (muster.directory / "end").touch()
    assert "% slower than most" in job.finish().exited(0).stderr
