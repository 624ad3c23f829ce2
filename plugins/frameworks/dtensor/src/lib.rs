//! DTensor: each worker is a client, and its rank is its client id.

use muster_sdk::{
    Effects, EnvChange, Framework, Launch, Layout, Preferences, Refusal, Request, Surroundings,
    Topology, Worker,
};

struct DTensor;

muster_sdk::framework!(DTensor);

impl Framework for DTensor {
    fn prefer(
        _: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("dtensor")?;
        Ok(Preferences {
            needs_peers: true,
            isolate_devices: true,
            ..Preferences::worker_per_node()
        })
    }

    fn plan(node: &dyn Surroundings, _: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let clients = layout.world_size;
        let devices = devices_per_client(node, layout)?;
        let jobs: Vec<_> = layout.peers.iter().map(ToString::to_string).collect();
        let effects = Effects {
            env: vec![
                EnvChange::set(
                    "DTENSOR_JOBS",
                    jobs.join(","),
                    "every client's address, by client id",
                ),
                EnvChange::set("DTENSOR_NUM_CLIENTS", clients, "the workers of the whole job"),
                EnvChange::set("DTENSOR_JOB_NAME", "worker", "all clients form one job"),
            ],
            notes: vec![format!(
                "DTensor mesh: batch={} ({} × {})",
                u64::from(clients) * u64::from(devices),
                counted(clients, "client"),
                counted(devices, "device"),
            )],
            ..Effects::default()
        };
        Ok(Launch::new(layout, effects, |slot| {
            Worker::new([EnvChange::set(
                "DTENSOR_CLIENT_ID",
                slot.rank,
                "this client's place in DTENSOR_JOBS",
            )])
        }))
    }
}

fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A client with no accelerator has one CPU device.
fn devices_per_client(node: &dyn Surroundings, layout: &Layout) -> Result<u32, Refusal> {
    const RULE: &str = "DTensor needs the same number of devices in every client";
    if let Some(imbalance) = &layout.imbalance {
        let remedy = "Use nodes that are alike, or hide the surplus with CUDA_VISIBLE_DEVICES.";
        return Err(Refusal::new(
            &layout.topology.source,
            format!("{RULE}, but {imbalance}"),
            remedy,
        ));
    }
    let (visible, clients) = (node.devices()?.count, layout.local_world_size);
    let own = layout.slots.first().map_or(0, |slot| slot.devices.len() as u32);
    let private = layout.topology.position().is_some_and(|at| at.local_count > 1) && own == visible;
    if !private && visible > clients && visible % clients != 0 {
        return Err(Refusal::new(
            "--nproc-per-node",
            format!("{RULE}, but {clients} clients cannot share {visible} devices equally"),
            format!("Start a number of clients that divides {visible}."),
        ));
    }
    Ok(own.max(1))
}

#[cfg(test)]
mod tests {
    use muster_sdk::DeviceKind;
    use muster_sdk::testing::{self, Snapshot};

    use super::*;

    #[test]
    fn the_mesh_spans_every_client_and_device() {
        let mut layout = testing::layout(Topology::of_count("test", None, 3, 0), 1);
        layout.slots[0].devices = vec![0, 1, 2, 3];
        let node = Snapshot::new("n").with_devices(DeviceKind::Cuda, 4);
        let launch = DTensor::plan(&node, &Request::default(), &layout).unwrap();
        assert_eq!(launch.effects.notes, ["DTensor mesh: batch=12 (3 clients × 4 devices)"]);
    }

    #[test]
    fn unequal_nodes_are_refused() {
        let imbalance = Some("a has 4 and b has 1".into());
        let layout =
            Layout { imbalance, ..testing::layout(Topology::of_count("test", None, 2, 0), 1) };
        let refusal = DTensor::plan(&Snapshot::new("a"), &Request::default(), &layout).unwrap_err();
        assert!(refusal.cause.ends_with("a has 4 and b has 1"), "{refusal}");
    }
}
