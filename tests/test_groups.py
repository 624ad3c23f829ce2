"""Lines and variables that must become one job, although they seem to say otherwise."""

import pytest
from network import SAY_RANK, built_network  # noqa: F401

C10D = "--nnodes 3 --rdzv_backend c10d --rdzv_endpoint birch:7000"
ON_ASH = "--nnodes 3 --rdzv_backend c10d --rdzv_endpoint ash"
STEP = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=ash,birch,cedar SLURM_LOCALID=0"
POD = "KUBERNETES_SERVICE_HOST=192.0.2.9"


@pytest.mark.parametrize(
    ("line", "ranks"),
    [
        ("WORLD_SIZE=3 RANK={node} MASTER_ADDR=ash", [0, 1, 2]),
        ("COLAB_RELEASE_TAG=release NNODES=3 NODE_RANK={node} MASTER_ADDR=ash", [0, 1, 2]),
        ("AZUREML_RUN_ID=run WORLD_SIZE=3 RANK={node} AZ_BATCH_MASTER_NODE=ash:6000", [0, 1, 2]),
        (f"{STEP} SLURM_STEP_TASKS_PER_NODE=1(x3) --master_addr 127.0.0.1", [0, 1, 2]),
        (f"{C10D} --node_rank 0 --master_addr localhost", [1, 0, 2]),
        (f"{C10D} --node_rank {{node}}", [1, 0, 2]),
        (f"{POD} PET_NNODES=3:3 PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=birch:7000", [1, 0, 2]),
        (f"{POD} WORLD_SIZE=24 RANK={{node}} {ON_ASH} --rdzv_id 5 --node_rank {{node}}", [0, 1, 2]),
    ],
)
def test_three_nodes_form_one_job(network, line, ranks):
    members = []
    for node in range(3):
        words = line.format(node=node).split()
        env = dict(word.split("=") for word in words if "=" in word)
        flags = [word for word in words if "=" not in word]
        members.append(network.muster(node, *flags, "sh", "-c", SAY_RANK, env=env))
    said = [member.ends(0).stdout for member in members]
    assert said == [f"[{rank}] {rank} of 3\n" for rank in ranks]


def test_a_node_that_waits_in_vain_names_the_variables_that_it_believed(network):
    env = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "ash"}
    member = network.muster(0, "--join-timeout", "1s", "true", env=env)
    member.ends(125, "WORLD_SIZE", "--nnodes 1")
