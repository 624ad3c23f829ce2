"""accelerate, DeepSpeed, MLX and XGBoost: real collectives, and their own launchers' variables."""

import base64
import json
import subprocess
import sys

import pytest
from conftest import DEADLINE, MUSTER, WORKERS, Finished, free_ports, needs

SHOW = """
import json, os, sys
env = dict(os.environ)
hosts = json.load(open(env["MLX_HOSTFILE"])) if "MLX_HOSTFILE" in env else None
rank = int(env.get("RANK") or env["MLX_RANK"])
with open(f"{sys.path[0]}/seen{rank}", "w") as file:
    json.dump({"env": env, "argv": sys.argv[1:], "hosts": hosts}, file)
"""


@pytest.fixture
def seen(muster):
    """Runs a launcher's command on a script, and gives what each worker saw."""
    (muster.directory / "show.py").write_text(SHOW)

    def run(*command):
        done = subprocess.run(
            [*map(str, command), muster.directory / "show.py", "--lr", "1"],
            env=muster.env,
            cwd=muster.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=DEADLINE,
        )
        Finished(done.returncode, done.stdout, done.stderr).exited(0)
        files = sorted(muster.directory.glob("seen*"))
        workers = [json.loads(file.read_text()) for file in files]
        for file in files:
            file.unlink()
        return workers

    return run


def own(framework, *options):
    return [MUSTER, "run", "--framework", framework, *options]


def among(prefixes, workers):
    return [{k: v for k, v in it["env"].items() if k.startswith(prefixes)} for it in workers]


@pytest.mark.parametrize(
    "framework",
    [pytest.param(it, marks=needs(it)) for it in ("accelerate", "deepspeed", "mlx", "xgboost")],
)
def test_two_nodes_run_a_collective(muster, framework):
    job = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", *free_ports(1)]
    run = ["run", "--framework", framework, *job]
    script = WORKERS / f"{framework}_sum.py"
    nodes = [muster.start(*run, "--node-rank", rank, script) for rank in (0, 1)]
    rows = [row for node in nodes for row in node.finish().exited(0).results]
    assert [(row["rank"], row["world"], row["sum"]) for row in rows] == [(0, 2, 3), (1, 2, 3)]


@needs("xgboost")
def test_the_tracker_starts_anew_with_the_workers(muster):
    worker = f"python3 {WORKERS}/xgboost_sum.py && test $MUSTER_ATTEMPT = 1"
    run = ["run", "--framework", "xgboost", "-n", 2, "--max-restarts", 1, "sh", "-c", worker]
    finished = muster(*run).exited(0)
    assert finished.results[-1] == {"rank": 1, "world": 2, "sum": 3}


@needs("deepspeed")
def test_deepspeed_workers_get_what_its_launcher_gives(seen):
    world = base64.urlsafe_b64encode(json.dumps({"localhost": [0, 1]}).encode()).decode()
    (port,) = free_ports(1)
    launch = [sys.executable, "-m", "deepspeed.launcher.launch", f"--world_info={world}"]
    theirs = seen(*launch, f"--master_port={port}")
    ours = seen(*own("deepspeed", "-n", 2, "--master-port", port))
    names = ("RANK", "LOCAL_RANK", "LOCAL_SIZE", "WORLD_SIZE", "CROSS_", "MASTER_")
    assert len(theirs) == 2 and among(names, ours) == among(names, theirs)
    assert [it["argv"] for it in ours] == [it["argv"] for it in theirs]


@needs("mlx")
def test_mlx_workers_get_what_its_launcher_gives(seen):
    theirs, ours = seen("mlx.launch", "-n", 2, "--", sys.executable), seen(*own("mlx", "-n", 2))

    def shape(workers):
        hosts = [[[at.rpartition(":")[0] for at in rank] for rank in it["hosts"]] for it in workers]
        return [it["env"]["MLX_RANK"] for it in workers], hosts

    assert len(theirs) == 2 and shape(ours) == shape(theirs)


FILES = {
    "fsdp": """
distributed_type: FSDP
mixed_precision: bf16
debug: true
dynamo_config: {dynamo_backend: inductor}
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_transformer_layer_cls_to_wrap: Block
  fsdp_offload_params: true
parallelism_config: {parallelism_config_dp_shard_size: 2}
""",
    "deepspeed": """
distributed_type: DEEPSPEED
mixed_precision: 'no'
deepspeed_config:
  gradient_accumulation_steps: 4
  gradient_clipping: 1.0
  offload_optimizer_device: cpu
  zero3_init_flag: false
  zero_stage: 2
""",
}


@needs("accelerate", "deepspeed")
@pytest.mark.parametrize("kind", FILES)
def test_accelerate_workers_get_what_its_launcher_makes_of_a_file(muster, seen, kind):
    path = muster.directory / ".cache/huggingface/accelerate/default_config.yaml"
    path.parent.mkdir(parents=True)
    path.write_text(f"compute_environment: LOCAL_MACHINE\nnum_processes: 2{FILES[kind]}")
    theirs = seen("accelerate", "launch", "--main_process_port", *free_ports(1))
    ours = seen(*own("accelerate"))
    # muster adds this, without which the two would each train alone.
    for worker in ours:
        worker["env"].pop("ACCELERATE_USE_CPU", None)
    names = ("ACCELERATE_", "FSDP_", "PARALLELISM_", "RANK", "LOCAL_", "WORLD_SIZE")
    assert len(theirs) == 2 and among(names, ours) == among(names, theirs)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("num_machines: 2\r\nnum_processes: 4\r\n", "finds no other node"),
        ('{"distributed_type": "MEGATRON_LM"}', "does not pass on"),
        ("distributed_type: FSDP2", "`FSDP2`, which accelerate does not know"),
        ("gpu_ids: 2,3", "CUDA_VISIBLE_DEVICES"),
        ("a: [", "accelerate config"),
    ],
)
def test_an_accelerate_file_that_cannot_be_honoured_is_refused(muster, text, phrase):
    (muster.directory / "a.yaml").write_bytes(text.encode())
    setting = f"accelerate.config-file={muster.directory}/a.yaml"
    finished = muster("plan", "--framework", "accelerate", "--set", setting, "train.py")
    assert phrase in finished.exited(125).stderr
