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
/// The name under which it hands over that of a parameter server to run beside the worker.
const SERVICES_FORMAT: &str = "tf-config-ps";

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
        let preferences =
            Preferences { needs_peers, isolate_devices: true, ..Preferences::worker_per_node() };
        Ok(match topology.native(NATIVE_FORMAT) {
            // Where the topology has no outsiders, the parameter servers are the members' services.
            Some(text) if native::serves_chief(text) => {
                preferences.ending_with_chief(topology.native(SERVICES_FORMAT).is_none())
            }
            _ => preferences,
        })
    }

    fn plan(_: &dyn Surroundings, request: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let master_as_chief = request.switch(native::MASTER_AS_CHIEF)?;
        match layout.topology.native(NATIVE_FORMAT) {
            Some(text) => {
                let mut launch = native::pass_on(text, layout, master_as_chief)?;
                if let Some(server) = layout.topology.native(SERVICES_FORMAT) {
                    native::add_parameter_server(request, server, master_as_chief, &mut launch);
                }
                Ok(launch)
            }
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
