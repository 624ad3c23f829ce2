"""A parameter-server job ends when its chief has finished, although its servers never would."""

import json
import time

from conftest import WORKERS, free_ports, needs, wait_until

RUN = ("run", "--framework", "tensorflow")


def task_starter(muster, arguments, jobs):
    cluster = {job: [f"127.0.0.1:{port}"] for job, port in zip(jobs, free_ports(len(jobs)))}

    def start(job):
        config = json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}})
        return muster.start(*RUN, *arguments, env={"TF_CONFIG": config, "JOB": job})

    return start


def start_tasks(muster, arguments, jobs=("ps", "worker", "chief")):
    return list(map(task_starter(muster, arguments, jobs), jobs))


def shell(chief, others="exec sleep 1000"):
    """Like a real chief, this one cannot finish before the server and the worker are up."""
    script = f"""
        touch "$JOB.up"
        if [ "$JOB" = chief ]; then
            until [ -e ps.up ] && [ -e worker.up ]; do sleep 0.1; done
            sleep 1; {chief}
        else
            {others}
        fi
    """
    return ["sh", "-c", script]


@needs("tensorflow")
def test_every_task_of_a_real_job_ends(muster):
    ps, worker, chief = start_tasks(muster, [WORKERS / "tf_parameter_server.py"])
    assert chief.finish().exited(0).results[0]["counts"] == {"task:0": 5}
    for task in (ps, worker):
        assert "chief has finished" in task.finish().exited(0).stderr
    assert "ignor" not in chief.finish().stderr


def test_a_server_that_dials_during_the_roll_call_is_not_called_a_stranger(muster):
    start = task_starter(muster, shell("true"), ("ps", "worker", "chief"))
    ps, chief = start("ps"), start("chief")
    wait_until(lambda: "is missing" in chief.stderr.read_text())
    wait_until((muster.directory / "ps.up").exists)
    # The server dials once a second, and the roll call stays open until the worker comes.
    time.sleep(2)
    start("worker").finish().exited(0)
    ps.finish().exited(0)
    assert "stranger" not in chief.finish().exited(0).stderr


def test_every_task_ends_without_a_roll_call_while_an_evaluator_goes_on(muster):
    jobs = ("evaluator", "ps", "worker", "chief")
    evaluator, *tasks = start_tasks(muster, ["--no-roll-call", *shell("true")], jobs)
    for task in tasks:
        task.finish().exited(0)
    assert evaluator.process.poll() is None


def test_a_failed_chief_ends_its_workers_and_leaves_the_servers_for_its_successor(muster):
    ps, worker, chief = start_tasks(muster, shell("exit 3"))
    chief.finish().exited(3)
    worker.finish().exited(3)
    ps.process.terminate()
    assert "chief has finished" not in ps.finish().exited(143).stderr


def test_a_worker_that_finishes_just_after_its_chief_is_not_cut_short(muster):
    late = "until [ -e done ]; do sleep 0.1; done; sleep 1; echo saved"
    _, worker, chief = start_tasks(muster, shell("touch done", late))
    assert worker.finish().exited(0).stdout.endswith("saved\n")
    chief.finish().exited(0)


def test_a_worker_that_finishes_first_still_answers_a_stop_signal(muster):
    _, worker, chief = start_tasks(muster, shell("exec sleep 1000", "touch $JOB.done"))
    wait_until((muster.directory / "worker.done").exists)
    worker.process.terminate()
    worker.finish().exited(143)
    chief.finish().exited(143)
