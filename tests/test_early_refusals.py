"""A node that refuses to start tells the others, whenever it can work out where they are."""

import pytest
from network import built_network  # noqa: F401


@pytest.mark.parametrize(
    "flags, words",
    [
        ("--framework tortch", "tortch"),
        ("--platform slurn", "slurn"),
        ("--set nonsense.key=1", "nonsense"),
        ("--plugin missing.wasm", "missing.wasm"),
        ("--config broken.toml", "broken.toml"),
        ("--node-rank 7", "7"),
    ],
)
def test_the_others_exit_with_the_reason(network, flags, words):
    (network.directory / "broken.toml").write_text("[options\n")
    first, second = network.start(0, "ready", size=2), network.start(1, "ready", flags, size=2)
    second.ends(125, words)
    assert words in first.ends(125, "(birch) cannot take part").stderr.partition("take part")[2]
    assert not (network.directory / "ready.0").exists()


def test_a_first_node_with_an_impossible_rank_is_heard_too(network):
    first, second = network.start(0, "ready", "--node-rank 7", 2), network.start(1, "ready", size=2)
    first.ends(125)
    second.ends(125, "(ash) cannot take part")


def test_a_rank_from_the_environment_may_be_the_impossible_one(network):
    def pod(node, rank):
        env = {"PET_NNODES": "2", "PET_NODE_RANK": str(rank), "PET_MASTER_ADDR": "ash"}
        return network.muster(node, "true", env={**env, "KUBERNETES_SERVICE_HOST": "127.0.0.1"})

    first, second = pod(0, 0), pod(1, 2)
    second.ends(125, "PET_NODE_RANK")
    first.ends(125, "(birch) cannot take part", "PET_NODE_RANK")
