"""SageMaker's MPI and parameter-server runners: jobs on two hosts, beside the toolkit's code."""

import json
import sys

import pytest
from conftest import WORKERS, needs
from network import built_network  # noqa: F401
from sagemaker_job import Job, venv

HOSTS = ["ash", "birch"]

# Prints the command line that the toolkit's runner would start on the first host.
ASK_TOOLKIT = """
import json, sys
from sagemaker_training import runner
chosen = runner.get(runner.RunnerType[sys.argv[1]])
print("COMMAND", json.dumps(chosen._create_command()))
"""

# Prints the TF_CONFIG that the TensorFlow container would give the script, and the parameter server
# that it would start. Nothing is started, so the container needs no TensorFlow.
ASK_CONTAINER = """
import json, sys
from unittest import mock
tf = sys.modules["tensorflow"] = mock.Mock(**{"train.ClusterSpec": dict})
from sagemaker_tensorflow_container import training
from sagemaker_training import environment
training.entry_point = training.multiprocessing = training._wait_until_master_is_down = mock.Mock()
training.train(environment.Environment(), [])
config = json.loads(training.entry_point.run.call_args.kwargs["env_vars"]["TF_CONFIG"])
servers = [
    [call.args[0], call.kwargs["job_name"], call.kwargs["task_index"]]
    for call in tf.distribute.Server.call_args_list
]
print("ANSWER", json.dumps([config, servers]))
"""


def make_job(base, host, script, hyperparameters, prefix, hosts=HOSTS, kind="ml.c5.xlarge"):
    resources = {"current_host": host, "hosts": hosts, "network_interface_name": "eth0"}
    resources["current_instance_type"] = kind
    hyperparameters = {"sagemaker_program": "train.py", **hyperparameters}
    job = Job(base / host, hyperparameters, resources=resources, prefix=prefix)
    job.write("code/train.py", (WORKERS / script).read_text())
    return job


def train(network, script, hyperparameters, prefix):
    jobs = [make_job(network.directory, host, script, hyperparameters, prefix) for host in HOSTS]
    members = [network.muster(node, env=job.env, action="train") for node, job in enumerate(jobs)]
    return jobs, members


@pytest.mark.parametrize(
    ("switch", "environment"),
    [("mpi", "sagemaker"), ("mpi", "clusters"), ("distributed_dataparallel", "sagemaker")],
    ids=["mpi-open-mpi-4", "mpi-open-mpi-5", "dataparallel"],
)
def test_an_mpi4py_program_finishes_on_two_hosts(network, switch, environment):
    switches = {f"sagemaker_{switch}_enabled": "true", "sagemaker_mpi_num_of_processes_per_host": 2}
    jobs, (first, second) = train(network, "mpi_sum.py", switches, venv(environment))
    rows = first.ends(0).results
    second.ends(0)
    assert [(row["rank"], row["world"], row["sum"]) for row in rows] == [
        (n, 4, 10) for n in range(4)
    ]
    places = [(row["host"], row["current_host"]) for row in rows]
    assert places == [(host, host) for host in HOSTS for _ in range(2)]
    assert all((job.base / "output/success").exists() for job in jobs)


def test_an_exception_in_one_rank_fails_every_host(network):
    hyperparameters = {"sagemaker_mpi_enabled": "true", "fail": "1"}
    jobs, members = train(network, "mpi_sum.py", hyperparameters, venv("sagemaker"))
    members[0].ends(1, "a bad batch")
    members[1].ends(1)
    assert all(job.failure for job in jobs)


@needs("tensorflow")
def test_a_parameter_server_job_finishes_on_two_hosts(network):
    switches = {"sagemaker_parameter_server_enabled": "true"}
    _, (first, second) = train(network, "tf_parameter_server.py", switches, sys.prefix)
    assert first.ends(0).results[0]["counts"] == {"task:0": 5, "task:1": 5}
    second.ends(0, "chief has finished")


@needs("tensorflow")
def test_a_parameter_server_outlasts_the_worker_beside_it(network):
    switches = {"sagemaker_parameter_server_enabled": "true"}
    for member in train(network, "tf_early_worker.py", switches, sys.prefix)[1]:
        member.ends(0)


@pytest.mark.parametrize("switch", ["parameter_server", "multi_worker_mirrored_strategy"])
@pytest.mark.parametrize("host", ["ash", "birch", "cedar"])
def test_tf_config_is_the_tensorflow_containers(muster, tmp_path, switch, host):
    switches, hosts = {f"sagemaker_{switch}_enabled": "true"}, ["birch", "cedar", "ash"]
    job = make_job(tmp_path, host, "tf_parameter_server.py", switches, venv("sagemaker"), hosts)
    asked = job.run("python3", "-c", ASK_CONTAINER).exited(0).stdout
    config, servers = json.loads(asked.partition("ANSWER ")[2])
    plan = json.loads(muster("plan", "--json", env=job.env).exited(0).stdout)
    assert [json.loads(worker["env"]["TF_CONFIG"]) for worker in plan["workers"]] == [config]
    own = [json.loads(service["argv"][-1]) for service in plan.get("services", [])]
    assert [[it["cluster"], it["task"]["type"], it["task"]["index"]] for it in own] == servers
    assert not [warning for warning in plan["warnings"] if "MirroredStrategy" in warning]


def mpirun_settings(words):
    """The variables that a command line exports, and its MCA parameters and switches."""
    exported, options, words = {}, {}, iter(words)
    for word in words:
        name = word.lstrip("-")
        if name == "x":
            variable, is_set, value = next(words).partition("=")
            exported.update({variable: value} if is_set else {})
        elif name == "mca":
            parameter = next(words)
            options[parameter] = next(words)
        elif name in ("host", "np", "bind-to", "map-by"):
            options[name] = next(words)
        elif word.startswith("-") and name:
            options[name] = True
        else:
            return exported, options


@pytest.mark.parametrize("kind", ["ml.c5.xlarge", "ml.g5.48xlarge", "ml.p4d.24xlarge"])
@pytest.mark.parametrize(
    ("switch", "runner", "hosts"),
    [
        ("mpi", "MPI", HOSTS),
        ("pytorch_ddp", "SMDataParallel", HOSTS),
        ("distributed_dataparallel", "SMDataParallel", HOSTS[:1]),
    ],
)
def test_mpirun_gets_the_toolkits_options_and_variables(
    muster, tmp_path, switch, runner, hosts, kind
):
    custom = "-verbose --NCCL_DEBUG WARN -x OMP_NUM_THREADS=2"
    hyperparameters = {
        f"sagemaker_{switch}_enabled": "true",
        "sagemaker_mpi_num_of_processes_per_host": 2,
        "sagemaker_mpi_num_processes": 3,
        "sagemaker_mpi_custom_mpi_options": custom,
        "sagemaker_distributed_dataparallel_custom_mpi_options": "-x A=b",
    }
    job = make_job(tmp_path, "ash", "mpi_sum.py", hyperparameters, venv("sagemaker"), hosts, kind)
    asked = job.run("python3", "-c", ASK_TOOLKIT, runner).exited(0).stdout
    exported, options = mpirun_settings([*json.loads(asked.partition("COMMAND ")[2])[1:], "end"])
    (worker,) = json.loads(muster("plan", "--json", env=job.env).exited(0).stdout)["workers"]
    own_exported, own_options = mpirun_settings(worker["argv"][worker["argv"].index("--host") :])

    # These three serve ssh, or mend the host name for it.
    del exported["LD_PRELOAD"], options["plm_rsh_no_tree_spawn"]
    options.pop("plm_rsh_num_concurrent", None)
    options["host"] = options["host"].replace("ash", "localhost").removesuffix(":2") + ":2"
    assert own_options == options
    assert {name: (worker["env"] | own_exported).get(name) for name in exported} == exported
    assert worker["argv"][-3:] == ["-m", "mpi4py", "train.py"]
