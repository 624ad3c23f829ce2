//! TensorFlow: a `TF_CONFIG` for each worker.

mod native;

use muster_sdk::{
    Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Surroundings,
    Topology, Worker,
};
use serde_json::Value;

struct TensorFlow;

muster_sdk::framework!(TensorFlow);

/// The name under which a platform hands over a `TF_CONFIG` of its own.
const NATIVE_FORMAT: &str = "tf-config";

impl Framework for TensorFlow {
    fn prefer(
        _: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        let needs_peers = topology.native(NATIVE_FORMAT).is_none();
        if needs_peers {
            topology.require_rank("tensorflow")?;
        }
        // A process claims the memory of every GPU that it sees.
        Ok(Preferences { needs_peers, isolate_devices: true, ..Preferences::worker_per_node() })
    }

    fn plan(_: &dyn Surroundings, request: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let master_as_chief = request.switch(native::MASTER_AS_CHIEF)?;
        match layout.topology.native(NATIVE_FORMAT) {
            Some(text) => native::pass_on(text, layout, master_as_chief),
            None => Ok(describe_workers(layout)),
        }
    }
}

fn describe_workers(layout: &Layout) -> Launch {
    let addresses: Value = layout.peers.iter().map(ToString::to_string).collect();
    let cluster = format!(r#"{{"worker":{addresses}}}"#);
    Launch::new(layout, Effects::default(), |slot| {
        let config =
            format!(r#"{{"cluster":{cluster},"task":{{"type":"worker","index":{}}}}}"#, slot.rank);
        Worker::new([EnvChange::set(
            "TF_CONFIG",
            config,
            "every worker's address, and which one this is",
        )])
    })
}
