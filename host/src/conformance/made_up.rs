//! Inputs that the laws can use when there are no cases.

use std::hash::{DefaultHasher, Hash, Hasher};

use muster_engine::devices::{DeviceKind, Devices};

use super::Sample;
use crate::contract::{Answer, Effects, Endpoint, Node, Place, Position, Role, Topology};
use crate::plugin::{Catalog, Kind, Manifest, Plugin, expand_path};
use crate::refusal::Refusal;
use crate::surroundings::Snapshot;

const HOSTS: [&str; 3] = ["node-0", "node-1", "node-2"];
const SCRAMBLED_NODES: u32 = 24;
/// Those of each made-up command.
pub const ARGUMENTS: [&str; 3] = ["--name", "two words", "it's"];
/// The words by which the name of a variable speaks of the node that the others come to.
pub const LEADER_WORDS: [&str; 7] =
    ["MASTER", "MAIN", "LEADER", "COORDINATOR", "CHIEF", "HEAD", "ROOT"];

pub fn empty_node() -> Result<Sample, Refusal> {
    sample("an empty node", Snapshot::new(HOSTS[1].into(), 4), &[])
}

fn sample(label: &str, node: Snapshot, options: &[&str]) -> Result<Sample, Refusal> {
    let args: Vec<_> = options
        .iter()
        .chain(&["--", "train.py"])
        .chain(&ARGUMENTS)
        .map(|&word| word.into())
        .collect();
    Sample::new(label.into(), node, &args)
}

/// The second of three nodes, with each declared variable guessed from its name.
pub fn likely_nodes(manifest: &Manifest) -> Result<Vec<Sample>, Refusal> {
    let node = |separator| filled(manifest, |name| Some(guess(name, separator)));
    [",", " "].into_iter().map(|separator| described(node(separator))).collect()
}

/// The same with some variables missing or mixed up, in the same way on every run.
pub fn scrambled_nodes(manifest: &Manifest) -> Result<Vec<Sample>, Refusal> {
    let value = |round: u32, name: &str| {
        let mut dice = DefaultHasher::new();
        (round, name).hash(&mut dice);
        match dice.finish() % 10 {
            0..3 => None,
            3 => Some(guess("HOSTS", ",")),
            4 => Some((round % 5).to_string()),
            _ => Some(guess(name, ",")),
        }
    };
    (0..SCRAMBLED_NODES)
        .map(|round| described(filled(manifest, |name| value(round, name))))
        .collect()
}

fn described(node: Snapshot) -> Result<Sample, Refusal> {
    let variables: Vec<_> =
        node.env.iter().map(|(name, value)| format!(" {name}={value:?}")).collect();
    sample(&format!("a made-up node ({}{})", node.hostname, variables.concat()), node, &[])
}

fn filled(manifest: &Manifest, value: impl Fn(&str) -> Option<String>) -> Snapshot {
    let mut node = Snapshot::new(HOSTS[1].into(), 4);
    for pattern in manifest.detection.variables.iter().chain(&manifest.reads.variables) {
        let name = pattern.replace('*', "X");
        let is_path =
            manifest.reads.paths.iter().any(|path| path.starts_with(&format!("${{{name}}}")));
        let value = value(&name).map(|value| if is_path { format!("/job/{name}") } else { value });
        node.env.extend(value.map(|value| (name, value)));
    }
    for pattern in manifest.detection.paths.iter().chain(&manifest.reads.paths) {
        let path = expand_path(pattern, &node).filter(|path| !path.contains('*'));
        node.files.extend(path.map(|path| (path, HOSTS.join("\n") + "\n")));
    }
    for key in manifest.reads.metadata.iter().filter(|key| !key.contains('*')) {
        node.metadata.extend(value(key).map(|value| (key.clone(), value)));
    }
    if manifest.reads.addresses {
        node.addresses.push([192, 0, 2, 1].into());
    }
    if let Some(&kind) = manifest.detection.devices.first() {
        node.devices = Devices { kind, count: 4, ..Devices::default() };
    }
    node
}

fn guess(name: &str, separator: &str) -> String {
    let name = name.to_uppercase();
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let is_count = has(&["SIZE", "NUM", "COUNT", "NNODES", "TOTAL"]);
    match name {
        _ if has(&["PORT"]) => "29500".into(),
        _ if has(&["LOCAL", "PER_"]) => u8::from(is_count || has(&["PER_"])).to_string(),
        _ if is_count => HOSTS.len().to_string(),
        _ if has(&["HOSTS", "HOSTNAMES", "NODES", "LIST", "PEERS"]) => HOSTS.join(separator),
        _ if has(&LEADER_WORDS) && has(&["INDEX", "RANK"]) => "0".into(),
        _ if has(&LEADER_WORDS) || has(&["ADDR"]) => HOSTS[0].into(),
        _ if has(&["HOST", "NAME"]) => HOSTS[1].into(),
        _ => "1".into(),
    }
}

/// Every shape of job that the contract can describe, for a framework to accept or refuse.
/// The members of one job share their `job`.
pub fn jobs(framework: &Plugin, catalog: &Catalog) -> Result<Vec<Sample>, Refusal> {
    let Some(platform) = catalog.of_kind(Kind::Platform).last() else { return Ok(Vec::new()) };
    let mut samples = Vec::new();
    for (gpus, options) in [(0, &[][..]), (0, &["-n", "2"]), (2, &[])] {
        for (shape, members) in shapes() {
            let job = format!(
                "a made-up job ({shape}; {gpus} GPUs{})",
                options.iter().flat_map(|word| [" ", word]).collect::<String>()
            );
            for topology in members {
                let rank = topology.likely_node_rank();
                let host = topology.node(rank).map_or(HOSTS[rank as usize], |it| &it.address.host);
                let mut node = Snapshot::new(host.into(), 4);
                let kind = if gpus > 0 { DeviceKind::Cuda } else { DeviceKind::None };
                node.devices = Devices { kind, count: gpus, ..Devices::default() };
                let label = format!("member {} of {job}", topology.position().index);
                let options = [options, &["--framework", framework.name()]].concat();
                samples.push(Sample {
                    job: Some(job.clone()),
                    answer: Some((platform.clone(), answer(topology))),
                    ..sample(&label, node, &options)?
                });
            }
        }
    }
    Ok(samples)
}

fn shapes() -> [(&'static str, Vec<Topology>); 9] {
    let alone = Topology::alone("a made-up platform", HOSTS[0]);
    let members = |hosts: &[&str], counts: &[u32]| -> Vec<Topology> {
        let node = |(rank, (host, &member_count)): (u32, (&&str, _))| Node {
            rank,
            address: Endpoint::new(host, None),
            member_count,
            extra: Vec::new(),
        };
        let nodes = Vec::from_iter((0..).zip(hosts.iter().zip(counts)).map(node));
        let places =
            nodes.iter().flat_map(|node| (0..node.member_count).map(move |local| (node, local)));
        let member = |(index, (node, local_index)): (u32, (&Node, u32))| Topology {
            member_count: counts.iter().sum(),
            node_count: Some(hosts.len() as u32),
            nodes: nodes.clone(),
            coordinator: Some(Endpoint::new(hosts[0], None)),
            place: Place::Member(Position {
                index,
                node_rank: Some(node.rank),
                local_index,
                local_count: node.member_count,
                ..alone.position()
            }),
            ..alone.clone()
        };
        (0..).zip(places).map(member).collect()
    };
    let unlisted = |topology| Topology { nodes: Vec::new(), ..topology };
    let with_port = |topology: Topology| {
        let coordinator =
            topology.nodes.first().map(|first| Endpoint::new(&first.address.host, 23_456));
        Topology { coordinator, ..topology }
    };
    let first_as = |place| vec![Topology { place, ..members(&HOSTS, &[1; 3]).remove(0) }];
    let role = Role {
        name: "helper".into(),
        index: 0,
        reason: "it only watches".into(),
        extra: Vec::new(),
    };
    [
        ("one node", vec![alone.clone()]),
        ("three known nodes", members(&HOSTS, &[1; 3])),
        ("two IPv6 nodes", members(&["fd00::1", "fd00::2"], &[1; 2])),
        (
            "only a coordinator and a count",
            members(&HOSTS[..2], &[1; 2]).into_iter().map(unlisted).collect(),
        ),
        ("two members on each of two nodes", members(&HOSTS[..2], &[2; 2])),
        ("two members on one node and one on another", members(&HOSTS[..2], &[2, 1])),
        (
            "hosts out of order, and a port",
            members(&["south", "north", "west"], &[1; 3]).into_iter().map(with_port).collect(),
        ),
        ("a member without a rank", first_as(Place::Unranked).into_iter().map(unlisted).collect()),
        ("a task outside the group", first_as(Place::Outsider(role))),
    ]
}

fn answer(topology: Topology) -> Answer {
    Answer {
        topology,
        effects: Effects::default(),
        options: Vec::new(),
        command: None,
        arguments: Vec::new(),
        working_directory: None,
    }
}
