"""A framework that wants a worker for each device, told its rank and where rank 0 is."""

import muster_sdk as sdk
import wit_world
from wit_world.imports.framework_types import Launch, Layout, Preferences
from wit_world.imports.types import Request, Topology


class WitWorld(wit_world.WitWorld):
    @sdk.export
    def prefer(self, request: Request, topology: Topology) -> Preferences:
        sdk.require_rank(topology, "example")
        return sdk.worker_per_device(sdk.devices().count)

    @sdk.export
    def plan(self, request: Request, layout: Layout) -> Launch:
        shared = [
            sdk.set_variable("WORLD_SIZE", layout.world_size, "the workers of the whole job"),
            sdk.set_variable("MASTER_ADDR", layout.coordinator_host, "the host of rank 0"),
            sdk.set_variable("MASTER_PORT", layout.coordinator_port, "where rank 0 may listen"),
        ]
        each = [
            [
                sdk.set_variable("RANK", slot.rank, "this worker's place in the job"),
                sdk.set_variable("LOCAL_RANK", slot.local_rank, "this worker's place on its node"),
            ]
            for slot in layout.slots
        ]
        return sdk.launch(shared, each)
