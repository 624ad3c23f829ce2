//! MLX's ring backend: a rank, and a file of every rank's address, as `mlx.launch` gives them.

use muster_sdk::{
    Effects, EnvChange, File, Framework, Launch, Layout, Moment, Preferences, Refusal, Request,
    Surroundings, Topology, Worker,
};

struct Mlx;

muster_sdk::framework!(Mlx);

impl Framework for Mlx {
    fn prefer(
        node: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("mlx")?;
        // MLX takes the first GPU that it sees.
        Ok(Preferences {
            needs_peers: true,
            isolate_devices: true,
            ..Preferences::worker_per_device(node.devices()?.count)
        })
    }

    fn plan(_: &dyn Surroundings, _: &Request, layout: &Layout) -> Result<Launch, Refusal> {
        let path = format!("{}/mlx-hosts.json", layout.scratch_directory);
        let effects = Effects {
            env: vec![EnvChange::set("MLX_HOSTFILE", &path, "where each rank listens")],
            files: vec![File::new(Moment::Start, path, host_file(layout)?)],
            ..Effects::default()
        };
        Ok(Launch::new(layout, effects, |slot| {
            Worker::new([EnvChange::set("MLX_RANK", slot.rank, "this worker's place in the ring")])
        }))
    }
}

/// A ring of one is an empty list.
fn host_file(layout: &Layout) -> Result<String, Refusal> {
    let peers = if layout.world_size > 1 { &layout.peers[..] } else { &[] };
    if let Some(peer) = peers.iter().find(|peer| peer.host.contains(':')) {
        return Err(Refusal::new(
            &layout.topology.source,
            format!("{} is an IPv6 address, which MLX's host file cannot hold", peer.host),
            "Give the nodes' names or IPv4 addresses.",
        ));
    }
    let entries: Vec<_> = peers.iter().map(|peer| format!("[\"{peer}\"]")).collect();
    Ok(format!("[{}]", entries.join(",")))
}
