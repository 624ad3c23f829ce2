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

pub fn empty_node() -> Result<Sample, Refusal> {
    sample("an empty node", Snapshot::new(HOSTS[1].into(), 4), &[])
}

fn sample(label: &str, node: Snapshot, options: &[&str]) -> Result<Sample, Refusal> {
    let args: Vec<_> = options.iter().chain(&["--", "train.py"]).map(|&word| word.into()).collect();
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
        _ if has(&["ADDR", "MASTER", "LEADER", "COORDINATOR"]) => HOSTS[0].into(),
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
                let mut node = Snapshot::new(HOSTS[topology.likely_node_rank() as usize].into(), 4);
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

fn shapes() -> [(&'static str, Vec<Topology>); 7] {
    let alone = Topology::alone("a made-up platform", HOSTS[0]);
    let members = |hosts: &[&str], each: u32| -> Vec<Topology> {
        let node = |(rank, host): (u32, &&str)| Node {
            rank,
            address: Endpoint::new(host, None),
            member_count: each,
            extra: Vec::new(),
        };
        let count = hosts.len() as u32;
        let member = |index| Topology {
            member_count: count * each,
            node_count: Some(count),
            nodes: (0..).zip(hosts).map(node).collect(),
            coordinator: Some(Endpoint::new(hosts[0], None)),
            place: Place::Member(Position {
                index,
                node_rank: Some(index / each),
                local_index: index % each,
                local_count: each,
                ..alone.position()
            }),
            ..alone.clone()
        };
        (0..count * each).map(member).collect()
    };
    let unlisted = |topology| Topology { nodes: Vec::new(), ..topology };
    let first_as = |place| vec![Topology { place, ..members(&HOSTS, 1).remove(0) }];
    let role = Role {
        name: "helper".into(),
        index: 0,
        reason: "it only watches".into(),
        extra: Vec::new(),
    };
    [
        ("one node", vec![alone.clone()]),
        ("three known nodes", members(&HOSTS, 1)),
        ("two IPv6 nodes", members(&["fd00::1", "fd00::2"], 1)),
        (
            "only a coordinator and a count",
            members(&HOSTS[..2], 1).into_iter().map(unlisted).collect(),
        ),
        ("two members on each of two nodes", members(&HOSTS[..2], 2)),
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
