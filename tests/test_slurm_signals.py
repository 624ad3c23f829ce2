"""Signals under the real Slurm, which sends each to every process of a step."""

import json

import pytest
from conftest import wait_until
from slurm import cluster  # noqa: F401

# Notes each signal. It saves once it has had one and the file `go` exists.
TRAINER = """
import os, pathlib, signal, time
rank, heard = os.environ["RANK"], []
for name in "SIGTERM", "SIGINT", "SIGUSR1":
    signal.signal(signal.Signals[name], lambda number, _: heard.append(signal.Signals(number).name))
pathlib.Path(f"ready.{rank}").write_text(str(os.getppid()))
while not heard:
    time.sleep(0.01)
pathlib.Path(f"heard.{rank}").touch()
while not os.path.exists("go"):
    time.sleep(0.01)
pathlib.Path(f"saved.{rank}").write_text(" ".join(heard))
"""


def submit(slurm, command, flags=""):
    (slurm.directory / "train.py").write_text(TRAINER)
    line = f"srun muster run --report 'report.${{node_rank}}.json' {flags} {command}"
    (slurm.directory / "job.sh").write_text(f"#!/bin/sh\n{line}\n")
    job = slurm.submit("-N2 job.sh")
    wait_for(slurm, "ready")
    return job


def wait_for(slurm, name):
    wait_until(lambda: all((slurm.directory / f"{name}.{rank}").exists() for rank in range(2)))


def wait_for_words(slurm, words):
    wait_until(lambda: (slurm.directory / "err").read_text().count(words) == 2)


def saves(slurm):
    return [(slurm.directory / f"saved.{rank}").read_text() for rank in range(2)]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.parametrize("command", ["train.py", "bash -c 'python3 train.py; sleep 1000'"])
def test_a_stop_reaches_each_trainer_once_and_it_has_longer_than_the_usual_grace(
    slurm, name, command
):
    job = submit(slurm, command, "--stopped-status 75")
    slurm(f"scancel --signal={name} {job}").exited(0)
    wait_for_words(slurm, "waiting up to 9m5")
    (slurm.directory / "go").touch()
    if name == "SIGINT" and command != "train.py":
        # bash goes on after a command that handled Ctrl-C, so only the save can be judged.
        wait_for(slurm, "saved")
        slurm(f"scancel --signal=KILL {job}").exited(0)
    else:
        slurm.finish(job).exited(75 if command == "train.py" else 143)
    assert saves(slurm) == [name, name]


def test_a_user_signal_reaches_each_trainer_once(slurm):
    job = submit(slurm, "train.py")
    slurm(f"scancel --signal=USR1 {job}").exited(0)
    wait_for(slurm, "heard")
    # By the time that muster has waited for this stop, it would have repeated the first signal.
    slurm(f"scancel --signal=TERM {job}").exited(0)
    wait_for_words(slurm, "waiting up to")
    (slurm.directory / "go").touch()
    assert "a stopped job exits 0" in slurm.finish(job).exited(0).stderr
    assert saves(slurm) == ["SIGUSR1 SIGTERM"] * 2


def test_a_signal_to_one_muster_alone_still_reaches_every_trainer(slurm):
    job = submit(slurm, "train.py", "--shutdown-timeout 100")
    slurm(f"kill -TERM {(slurm.directory / 'ready.1').read_text()}").exited(0)
    wait_for_words(slurm, "waiting up to 1m3")
    (slurm.directory / "go").touch()
    slurm.finish(job).exited(0)
    assert saves(slurm) == ["SIGTERM"] * 2


def test_scancel_is_a_stop_and_no_workers_failure(slurm):
    for _ in range(4):
        for old in [*slurm.directory.glob("ready.*"), *slurm.directory.glob("report.?.json")]:
            old.unlink()
        job = submit(slurm, "sh -c ': > ready.$RANK; exec sleep 1000'")
        slurm(f"scancel {job}").exited(0)
        slurm.finish(job)
        for rank in range(2):
            report = json.loads((slurm.directory / f"report.{rank}.json").read_text())
            assert (report["ending"], report["attempts"][0]["failure"]) == ("stopped", None)
