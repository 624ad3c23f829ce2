//! A framework that wants a worker for each device, told its rank and where rank 0 is.

use muster_sdk::{
    Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Surroundings,
    Topology, Worker,
};

struct Trainer;

muster_sdk::framework!(Trainer);

impl Framework for Trainer {
    fn prefer(
        node: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("example")?;
        Ok(Preferences::worker_per_device(node.devices()?.count))
    }

    fn plan(_: &dyn Surroundings, _: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let env = vec![
            EnvChange::set("WORLD_SIZE", layout.world_size, "the workers of the whole job"),
            EnvChange::set("MASTER_ADDR", &layout.coordinator_host, "the host of rank 0"),
            EnvChange::set("MASTER_PORT", layout.coordinator_port, "where rank 0 may listen"),
        ];
        Ok(Launch::new(layout, Effects { env, ..Effects::default() }, |slot| {
            Worker::new([
                EnvChange::set("RANK", slot.rank, "this worker's place in the job"),
                EnvChange::set("LOCAL_RANK", slot.local_rank, "this worker's place on its node"),
            ])
        }))
    }
}
