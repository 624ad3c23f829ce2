//! No framework: for a program that drives all of a node's devices, or starts processes of its
//! own, and that a launcher's variables would mislead.

use muster_sdk::{
    Effects, Framework, Launch, Layout, Preferences, Refusal, Request, Surroundings, Topology,
    Worker,
};

struct NoFramework;

muster_sdk::framework!(NoFramework);

impl Framework for NoFramework {
    fn prefer(_: &dyn Surroundings, _: &Request, _: &Topology) -> Result<Preferences, Refusal> {
        // No variable tells a worker which devices are its own, so it sees no others.
        Ok(Preferences { isolate_devices: true, ..Preferences::worker_per_node() })
    }

    fn plan(_: &dyn Surroundings, _: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        Ok(Launch::new(layout, Effects::default(), |_| Worker::new([])))
    }
}
