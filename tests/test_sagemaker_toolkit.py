"""muster against, and underneath, the real sagemaker-training package."""

import json
import os
import random
import shutil
import struct

import pytest
from conftest import MUSTER
from sagemaker_job import Job, venv

SEED = int(os.environ.get("MUSTER_TEST_SEED", "1"))
JOBS = int(os.environ.get("MUSTER_TEST_JOBS", "100"))

# The toolkit fixes its paths when it is imported.
ASK_TOOLKIT = """
import importlib, json, os, sys
from sagemaker_training import environment

answers = []
for base in sys.argv[1:]:
    os.environ["SAGEMAKER_BASE_DIR"] = base
    env = importlib.reload(environment).Environment()
    answers.append({"arguments": env.to_cmd_args(), "variables": env.to_env_vars()})
print(json.dumps(answers))
"""

REPORT = """
import json, os, sys
print("REPORT", json.dumps({"argv": sys.argv, "cwd": os.getcwd(), "env": dict(os.environ)}))
"""

LETTERS = "abZ09 _-.,=:/'\"\\$`*{}[]\t\n\r\x01\x1b\x7f"
LETTERS += "\x85\xa0\xadéß中\u0301\u200b\u2028\ue000😀\U000e0001"
NUMBERS = "0 -0 -0.0 1.10 1E5 1e-4 1e-5 1e15 1e16 1e22 1e999 -1e999 5e-324 NaN Infinity -Infinity"
NEAR_MISSES = 'True None 007 +1 1. .5 1e 1_000 0x10 nan -NaN - tru [1,] [\'a\'] {a:1} "a "\\x" 1,2'
KEYS = "a Z é lr LR batch-size model.depth a10 a2 straße 中 sagemakerish sagemaker_extra"
RESERVED = {
    "sagemaker_program": ['"train.py"', "bin/run.sh", "train"],
    "sagemaker_submit_directory": ['"s3://bucket/sourcedir.tar.gz"', "/somewhere"],
    "sagemaker_container_log_level": ["10", '"DEBUG"'],
    "sagemaker_region": ['"us-west-2"'],
    "sagemaker_job_name": ['"job"'],
    "sagemaker_enable_cloudwatch_metrics": ["false"],
    "sagemaker_s3_output": ['"s3://bucket/output"'],
    "sagemaker_torch_distributed_enabled": ["true", "false", "False", "0", True],
    "sagemaker_multi_worker_mirrored_strategy_enabled": ["true", "false", "[]"],
    "sagemaker_mpi_enabled": ["false", False, "null", '""'],
    "sagemaker_training_compiler_enabled": ["false"],
    "_tuning_objective_metric": ["loss"],
    "default_user_module_name": ["module"],
}


def some(rng, items):
    return rng.sample(list(items), rng.randint(0, len(items)))


def text(rng):
    return "".join(rng.choices(LETTERS, k=rng.randint(0, 8)))


def value(rng, depth=0):
    scalars = [
        lambda: rng.choice([None, True, False]),
        lambda: rng.randint(-(10**30), 10**30) // 10 ** rng.randint(0, 30),
        lambda: struct.unpack("d", rng.randbytes(8))[0],
        lambda: rng.randint(1, 999) * 10.0 ** rng.randint(-9, 18),
        lambda: 2.0 ** rng.randint(-80, 80),
        lambda: text(rng),
    ]
    containers = [
        lambda: [value(rng, depth + 1) for _ in range(rng.randint(0, 4))],
        lambda: {text(rng): value(rng, depth + 1) for _ in range(rng.randint(0, 4))},
    ]
    return rng.choice(scalars + containers * (3 - depth))()


def hyperparameter(rng):
    """As an estimator, a direct caller of the API or a hand-written file would give it."""
    return rng.choice(
        [
            lambda: json.dumps(value(rng)),
            lambda: json.dumps(value(rng), ensure_ascii=False, indent=1),
            lambda: json.dumps(value(rng))[:-1],
            lambda: str(value(rng)),
            lambda: value(rng),
            lambda: rng.choice(["", " ", "\n"]) + rng.choice(f"{NUMBERS} {NEAR_MISSES}".split()),
        ]
    )()


def resources(rng):
    hosts = [f"algo-{number + 1}" for number in range(rng.randint(1, 14))]
    config = {"current_host": rng.choice(hosts), "hosts": rng.choice([hosts, sorted(hosts)])}
    optional = {
        "network_interface_name": "ens5",
        "current_instance_type": rng.choice(
            ["ml.p4d.24xlarge", "ml.g5.xlarge", "ml.trn2.48xlarge"]
        ),
        "topology": rng.choice([None, [], [{"hostName": "algo-1", "capacityUnitId": "u"}]]),
        "unknown": value(rng),
    }
    config.update(some(rng, optional.items()))
    if rng.random() < 0.7:
        groups = {}
        for host in rng.sample(hosts, len(hosts)):
            name = rng.choice(["dnn", "data", "dnn_2"])
            groups.setdefault(name, []).append(host)
            if host == config["current_host"]:
                config["current_group_name"] = name
        config["instance_groups"] = [
            {"instance_group_name": name, "instance_type": "ml.c5.xlarge", "hosts": members}
            for name, members in groups.items()
        ]
    return config


def generate(rng, base):
    config = resources(rng)
    hyperparameters = {key: hyperparameter(rng) for key in some(rng, KEYS.split())}
    hyperparameters.update((key, rng.choice(RESERVED[key])) for key in some(rng, RESERVED))
    if "instance_groups" in config and rng.random() < 0.5:
        names = [group["instance_group_name"] for group in config["instance_groups"]]
        hyperparameters["sagemaker_distribution_instance_groups"] = json.dumps(some(rng, names))
    channels = {name: {"TrainingInputMode": "File"} for name in some(rng, ["train", "a-b.c", "Z"])}
    return Job(base, hyperparameters, resources=config, channels=channels, prefix=venv("sagemaker"))


def comparable(env):
    """The SM_ variables but for the count of CPUs, in which the toolkit ignores affinity."""
    variables = {name: text for name, text in env.items() if name.startswith("SM_")}
    cpus = variables.pop("SM_NUM_CPUS")
    variables["SM_TRAINING_ENV"] = variables["SM_TRAINING_ENV"].replace(f'"num_cpus":{cpus},', "")
    return variables


def test_generated_jobs_get_the_toolkits_arguments_variables_and_ranks(muster, tmp_path):
    rng = random.Random(SEED)
    jobs = [generate(rng, tmp_path / str(index)) for index in range(JOBS)]
    asked = jobs[0].run("python3", "-c", ASK_TOOLKIT, *(job.base for job in jobs)).exited(0)

    for job, toolkit in zip(jobs, json.loads(asked.stdout), strict=True):
        plan = json.loads(muster("plan", "--json", "--", "./program", env=job.env).exited(0).stdout)
        worker = plan["workers"][0]
        assert worker["argv"][1:] == toolkit["arguments"], job.base
        assert comparable(worker["env"]) == comparable(toolkit["variables"]), job.base

        facts = json.loads(toolkit["variables"]["SM_TRAINING_ENV"])
        host, hosts = facts["current_host"], facts["distribution_hosts"] or facts["hosts"]
        hosts = hosts if host in hosts else [host]
        topology = plan["topology"]
        assert (topology["hosts"], topology["node_rank"]) == (hosts, hosts.index(host)), job.base


@pytest.fixture
def job_with(tmp_path):
    def make(program):
        hyperparameters = {"sagemaker_program": program, "note": '"two words"', "batch-size": "8"}
        hyperparameters.update(sagemaker_region="us-west-2", sagemaker_job_name="test-job")
        job = Job(tmp_path, hyperparameters, channels={"train": {}}, prefix=venv("sagemaker"))
        job.write("code/train.py", REPORT)
        (job.base / "output").mkdir()
        return job

    return make


def reports(result):
    lines = (line.partition("REPORT ")[2] for line in result.stdout.splitlines())
    return [json.loads(line) for line in lines if line]


def test_a_script_sees_the_same_under_either_entry_point(muster, job_with):
    job = job_with("train.py")
    [theirs] = reports(job.run("train").exited(0))
    shutil.rmtree(job.base / "output")
    [ours] = reports(muster("train", env=job.env).exited(0))

    assert (ours["argv"], ours["cwd"]) == (theirs["argv"], theirs["cwd"])
    assert comparable(ours["env"]) == comparable(theirs["env"])
    for name in ("CURRENT_HOST", "SAGEMAKER_JOB_NAME", "SAGEMAKER_REGION"):
        assert ours["env"][name] == theirs["env"][name]
    assert ours["env"]["PWD"] == theirs["cwd"]
    assert (job.base / "output/success").exists()


def test_under_the_toolkit_arguments_are_passed_once(muster, job_with):
    job = job_with("launch.sh")
    job.write("code/launch.sh", f'#!/bin/sh\nexec "{MUSTER}" run -n 2 train.py "$@"\n')
    job.env = {**muster.env, **job.env}
    result = job.run("train").exited(0)
    workers = reports(result)

    assert "SIGTERM will not reach the workers" in result.stdout + result.stderr
    assert sorted(worker["env"]["RANK"] for worker in workers) == ["0", "1"]
    for worker in workers:
        assert worker["argv"] == ["train.py", "--batch-size", "8", "--note", "two words"]
