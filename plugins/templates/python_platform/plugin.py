"""A scheduler that lists a job's nodes in one variable, and gives each node its place in another.

The nodes are HOST or HOST:PORT, with commas between them.
"""

import muster_sdk as sdk
import wit_world
from wit_world.imports.platform_types import Detection
from wit_world.imports.types import Request

HOSTS = "EXAMPLE_HOSTS"
RANK = "EXAMPLE_RANK"


class WitWorld(wit_world.WitWorld):
    @sdk.export
    def detect(self, request: Request) -> Detection:
        text = sdk.variable(HOSTS)
        if text is None:
            return sdk.absent(f"{HOSTS} is not set")
        # From here on, bad input is a refusal. "Not here" would make each node train alone.
        hosts = [sdk.parse_endpoint(HOSTS, host.strip()) for host in text.split(",")]
        if len(hosts) > sdk.MAX_MEMBERS:
            raise sdk.Refusal(HOSTS, "it lists too many nodes", "Use fewer.")
        rank = sdk.parse_number(RANK, sdk.variable(RANK) or "")
        if rank >= len(hosts):
            cause = f"it is {rank}, but {HOSTS} lists {len(hosts)} nodes"
            raise sdk.Refusal(RANK, cause, "Count the nodes from 0.")
        return sdk.found(sdk.topology_of_hosts(HOSTS, hosts, rank))
