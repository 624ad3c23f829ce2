"""`muster status`, `--events`, `--metrics-listen`, and what the logs and the report say of time."""

import json
import os
import pty
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest
from conftest import DEADLINE, MUSTER, free_ports, wait_until
from python_job import program, touched
from watching import ask, report_of, says, status_when, validated

FAILS_ONCE = """
    for step in range(4):
        print(f"step {step} loss {4 - step}")
    if os.environ["MUSTER_ATTEMPT"] == "0":
        time.sleep(0.3)
        sys.exit(3)
    touch("up." + os.environ["RANK"])
    wait_for("end")
"""
FLAGS = ["-n", 2, "--max-restarts", 1, "--metric", r"loss=loss (\S+)", "--report", "report.json"]
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def running_job(muster, *flags):
    job = muster.start("run", *FLAGS, *flags, program(muster, FAILS_ONCE))
    return job, touched(muster, "up.0", "up.1")


def finish(muster, job):
    (muster.directory / "end").touch()
    return job.finish().exited(0)


def test_status_shows_a_healthy_job_and_the_report_what_its_restart_cost(muster):
    job, pids = running_job(muster)
    status = status_when(muster, job, lambda it: it["phase"] == "training")
    host = os.uname().nodename
    assert [(it["rank"], it["host"], it["pid"]) for it in status["workers"]] == [
        (0, host, pids[0]),
        (1, host, pids[1]),
    ]
    assert [status[key] for key in ("attempt", "world_size", "awaited", "stragglers")] == [
        1,
        2,
        [],
        [],
    ]
    screen = muster("status", "--pid", job.process.pid).exited(0).stdout
    assert "attempt 1 is training: 2 ranks on 1 node" in screen and "loss  1  █▆▃▁█▆▃▁" in screen
    assert re.search(r"goodput \S+% of .*restarts cost \S+ \(failed\)", finish(muster, job).stderr)
    report = report_of(muster)
    goodput = report["goodput"]
    assert sum(goodput["seconds_by_phase"].values()) == pytest.approx(
        report["duration_seconds"], abs=1
    )
    assert [(it["attempt"], it["cause"]) for it in goodput["restarts"]] == [(0, "failed")]
    assert goodput["lost_seconds_by_cause"]["failed"] == goodput["restarts"][0]["lost_seconds"] > 0


def test_the_musters_of_one_job_on_a_node_count_as_one(muster):
    job = ["run", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", *free_ports(1)]
    nodes = [muster.start(*job, "--node-rank", rank, "sleep", 1000) for rank in (0, 1)]
    lone = muster.start("run", "sleep", 1000)
    for node in (*nodes, lone):
        status_when(muster, node, lambda it: it["workers"])
    # Other tests may be running jobs too, so only the list of jobs can be checked.
    refusal = muster("status").exited(125).stderr
    assert sum(f"--pid {node.process.pid}  run" in refusal for node in nodes) == 1


def test_a_job_can_be_asked_while_its_workers_are_being_started(muster):
    ask_at_once = f"test $MUSTER_RANK -gt 7 || {MUSTER} status --pid $PPID"
    for _ in range(3):
        muster("run", "-n", 40, "sh", "-c", ask_at_once).exited(0)


def test_with_no_job_or_several_it_says_what_to_do(muster):
    assert "is not a running job" in muster("status", "--pid", 1 << 30).exited(125).stderr
    jobs = [muster.start("run", "--env", "API_KEY=hunter2hunter2", "sleep", 1000) for _ in range(2)]
    for job in jobs:
        status_when(muster, job, lambda _: True)
    refusal = muster("stacks").exited(125).stderr
    assert (
        all(f"--pid {job.process.pid}  run" in refusal for job in jobs) and "hunter2" not in refusal
    )


def test_another_user_finds_nothing(muster):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    job = muster.start("run", "sleep", 1000)
    status_when(muster, job, lambda _: True)
    with open(MUSTER, "rb") as binary:
        stranger = subprocess.run(
            [f"/proc/self/fd/{binary.fileno()}", "status", "--pid", str(job.process.pid)],
            user=65534,
            pass_fds=[binary.fileno()],
            cwd="/",
            capture_output=True,
            text=True,
            check=False,
        )
    assert stranger.returncode == 125 and "not a running job of this user's" in stranger.stderr


def test_watch_redraws_a_terminal_until_the_job_ends(muster):
    job, _ = running_job(muster)
    screen, terminal = pty.openpty()
    command = [MUSTER, "status", "--watch", "--pid", str(job.process.pid)]
    muster.started.append(subprocess.Popen(command, stdout=terminal, stderr=terminal))
    seen = b""
    while seen.count(b"\x1b[Hattempt 1 is") < 2:
        seen += os.read(screen, 4096)
    finish(muster, job)
    assert muster.started[-1].wait(DEADLINE) == 0
    os.close(screen)
    os.close(terminal)


def test_events_fit_their_schema_and_tell_the_job_in_order(muster):
    finish(muster, running_job(muster, "--events", "events-${node_rank}.jsonl")[0])
    lines = (muster.directory / "events-0.jsonl").read_text().splitlines()
    events = [validated("event", json.loads(line)) for line in lines]
    attempt = ["attempt_started", "training", "attempt_ended"]
    told = [(it["event"], it["attempt"]) for it in events if it["event"] != "worker_exited"]
    assert told == [
        *((name, 0) for name in ["job_started", *attempt, "restarting"]),
        *((name, 1) for name in [*attempt, "job_ended"]),
    ]
    ended = next(it for it in events if it["event"] == "attempt_ended")
    assert (ended["status"], ended["restart_cause"]) == (3, "failed")


def test_a_refusal_is_an_event_too(muster):
    muster("run", "--events", "e", "--no-probe", "--stall-timeout", 1, "true").exited(125)
    last = json.loads((muster.directory / "e").read_text().splitlines()[-1])
    assert (last["event"], last["status"]) == ("job_ended", 125) and "--no-probe" in last["message"]


def test_a_full_disk_or_a_pipe_that_nobody_reads_holds_nothing_up(muster):
    assert "the job goes on" in muster("run", "--events", "/dev/full", "true").exited(0).stderr
    os.mkfifo(muster.directory / "unread")
    muster("run", "--events", "unread", "true").exited(0)


def test_prometheus_scrapes_the_job_beside_a_scraper_that_hangs(muster):
    if not shutil.which("prometheus"):
        pytest.skip("needs the packages in tests/requirements/debian.txt")
    own, prometheus = free_ports(2)
    job, _ = running_job(muster, "--metrics-listen", f"127.0.0.1:{own}")
    says(job, "metrics are at")
    target = {"job_name": "muster", "static_configs": [{"targets": [f"127.0.0.1:{own}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [target]}
    (muster.directory / "prometheus.yml").write_text(json.dumps(config))
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{prometheus}",
    ]
    muster.started.append(
        subprocess.Popen(["prometheus", *flags], cwd=muster.directory, env=muster.env)
    )

    def query(expression):
        url = f"http://127.0.0.1:{prometheus}/api/v1/query?query={urllib.parse.quote(expression)}"
        try:
            with NO_PROXY.open(url) as answer:
                return [it["value"][1] for it in json.load(answer)["data"]["result"]]
        except OSError:
            return []

    with socket.create_connection(("127.0.0.1", own)) as slow:
        slow.sendall(b"GET /metr")
        wait_until(lambda: query("muster_world_size") == ["2"])
        assert query('muster_restarts_total{cause="failed"}') == ["1"]
        assert query('muster_metric{name="loss"}') == ["1"]
        assert query("count(muster_phase_seconds)") == ["6"]
        assert query("muster_awaited_ranks + muster_slow_ranks") == ["0"]
        with NO_PROXY.open(f"http://127.0.0.1:{own}/metrics") as page:
            subprocess.run(["promtool", "check", "metrics"], input=page.read(), check=True)
        assert ask(muster, job)["attempt"] == 1
        finish(muster, job)


def test_an_address_that_is_taken_costs_only_the_metrics(muster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        job = muster("run", "--metrics-listen", address, "sleep", 0.5).exited(0)
    assert f"cannot listen on {address}" in job.stderr


def test_tags_carry_the_time_and_logs_can_go_straight_into_their_directory(muster):
    flags = [
        "--log-line-prefix-template",
        "${time} ${rank}| ",
        "--log-dir",
        "logs",
        "--flat-log-dir",
    ]
    job = muster("run", *flags, "sh", "-c", "echo a; sleep 0.1; echo b").exited(0)
    first, second = re.findall(r"^(\d{4}-\d\d-\d\dT[\d:.]+Z) 0\| [ab]$", job.stdout, re.M)
    assert first < second
    assert (muster.directory / "logs/attempt_0/0/stdout.log").read_text() == "a\nb\n"
