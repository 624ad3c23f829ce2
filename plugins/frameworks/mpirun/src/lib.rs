//! Open MPI: the first node's worker is `mpirun`, and each other node's is one of its daemons.
//!
//! `mpirun` would start those daemons over ssh. `relay.py` takes the place of ssh, so the image needs
//! no server or keys, and the ranks are descendants of a worker, with their own node's variables.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use muster_sdk::{
    Command, CommandKind, Effects, File, Framework, Launch, Layout, Moment, Preferences, Refusal,
    Request, Surroundings, Topology, Worker, parse_number,
};
use serde_json::Value;

struct Mpirun;

muster_sdk::framework!(Mpirun);

const LOCATION: &str = "framework mpirun";
const RANKS_PER_NODE: &str = "mpirun.ranks-per-node";
/// The name under which a platform hands over a JSON object with any of the fields of [`Settings`].
const NATIVE_FORMAT: &str = "mpirun";

struct Settings {
    ranks_per_node: u32,
    ranks: u32,
    /// Further options for `mpirun`.
    options: Vec<String>,
    /// A program that starts each rank, if it is installed.
    wrapper: String,
}

impl Framework for Mpirun {
    fn prefer(
        _: &dyn Surroundings,
        _: &Request,
        topology: &Topology,
    ) -> Result<Preferences, Refusal> {
        topology.require_rank("mpirun")?;
        let preferences =
            Preferences { needs_peers: true, spare_ports: 1, ..Preferences::worker_per_node() };
        let reason = "mpirun runs on the first node, with a list of the others";
        Ok(preferences.with_fixed_size(Some(reason)).ending_with_chief(false))
    }

    fn plan(
        node: &dyn Surroundings,
        request: &Request,
        layout: &Layout,
    ) -> Result<Launch, Refusal> {
        let hosts = hosts(layout)?;
        let settings = Settings::read(node, request, layout)?;
        let directory = format!("{}/mpirun", layout.scratch_directory);
        let script = format!("{directory}/relay.py");
        let relay = |words: &[&str]| -> Vec<String> {
            [&request.python, "-u", &script].iter().chain(words).map(|&word| word.into()).collect()
        };
        let port = layout.spare_ports.first().unwrap_or(&layout.coordinator_port).to_string();
        let round = layout.round().to_string();

        let mut effects = Effects::default();
        effects.files.push(File::new(Moment::Start, &script, include_str!("relay.py")));
        let argv = if layout.node_rank == 0 {
            if hosts.len() > 1 {
                effects.add_service("relay", relay(&["serve", &port]), &[]);
            }
            let mut argv = relay(&["launch", &round, &settings.wrapper]);
            argv.extend(settings.mpirun_options(&hosts));
            argv.push("--".into());
            argv.extend(request.command.iter().flat_map(|it| rank_argv(it, &request.python)));
            argv
        } else {
            let own = hosts.get(layout.node_rank as usize).copied().unwrap_or_default();
            relay(&["join", &round, &layout.coordinator_host, &port, own])
        };
        let launch = Launch::new(layout, effects, |_| Worker {
            argv: Some(argv.clone()),
            ..Worker::new([])
        });
        Ok(Launch { world_size: Some(settings.ranks), ..launch })
    }
}

impl Settings {
    fn read(node: &dyn Surroundings, request: &Request, layout: &Layout) -> Result<Self, Refusal> {
        let native = layout.topology.native(NATIVE_FORMAT).unwrap_or_default();
        let native: Value = serde_json::from_str(native).unwrap_or_default();
        let number = |key: &str| native[key].as_u64().and_then(|count| count.try_into().ok());
        let asked = request.setting(RANKS_PER_NODE);
        let asked: Option<NonZeroU32> =
            asked.map(|text| parse_number(&format!("--set {RANKS_PER_NODE}"), text)).transpose()?;
        let ranks_per_node =
            match (asked.map(u32::from).or(number("ranks_per_node")), &layout.imbalance) {
                (Some(count), _) => count,
                (None, None) => node.devices()?.count.max(1),
                (None, Some(imbalance)) => {
                    return Err(Refusal::new(
                        LOCATION,
                        format!("every node runs the same number of ranks, but {imbalance}"),
                        format!("Use nodes of one kind, or pass --set {RANKS_PER_NODE}=N."),
                    ));
                }
            };
        let options = native["options"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let options = match native.is_object() {
            true => options.map(Into::into).collect(),
            // Open MPI would confine each rank, with its data loaders, to one core.
            false => ["--oversubscribe", "--bind-to", "none"].map(Into::into).into(),
        };
        Ok(Self {
            ranks_per_node,
            ranks: number("ranks").unwrap_or(ranks_per_node.saturating_mul(layout.node_count)),
            options,
            wrapper: native["wrapper"].as_str().unwrap_or_default().into(),
        })
    }

    fn mpirun_options(&self, hosts: &[&str]) -> Vec<String> {
        // The first node need not know itself by the name that the others call it.
        let hosts = ["localhost"].iter().chain(hosts.iter().skip(1));
        let slots = Vec::from_iter(hosts.map(|host| format!("{host}:{}", self.ranks_per_node)));
        let own =
            ["--host", &slots.join(","), "-np", &self.ranks.to_string(), "--allow-run-as-root"];
        own.map(String::from).into_iter().chain(self.options.iter().cloned()).collect()
    }
}

/// Each node's host, in the order of the ranks.
fn hosts(layout: &Layout) -> Result<Vec<&str>, Refusal> {
    if layout.world_size != layout.node_count {
        return Err(Refusal::new(
            LOCATION,
            "it starts the ranks itself, so each node needs exactly one worker",
            format!(
                "Start one muster a node, with --set {RANKS_PER_NODE}=N in place of --nproc-per-node."
            ),
        ));
    }
    let hosts = Vec::from_iter(layout.peers.iter().map(|peer| peer.host.as_str()));
    let mut seen = BTreeSet::new();
    let refuse = |cause: String| {
        Err(Refusal::new(LOCATION, cause, "Give each node a host name of its own."))
    };
    match hosts.iter().find(|host| !seen.insert(**host) || hosts.len() > 1 && host.contains(':')) {
        Some(host) if host.contains(':') => {
            refuse(format!("mpirun cannot be given the IPv6 address {host}"))
        }
        Some(host) => refuse(format!("two nodes are on {host}, which mpirun would take for one")),
        None => Ok(hosts),
    }
}

/// Under `-m mpi4py` an exception aborts the job. It would otherwise leave the other ranks waiting.
fn rank_argv(command: &Command, python: &str) -> Vec<String> {
    let mut argv = command.argv(python);
    if command.kind != CommandKind::Program {
        argv.splice(2..2, ["-m".into(), "mpi4py".into()]);
    }
    argv
}
