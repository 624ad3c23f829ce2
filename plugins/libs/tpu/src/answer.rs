//! From a slice to a platform's answer.

use std::num::NonZeroU16;

use muster_sdk::{
    Accelerator, Answer, Endpoint, EnvChange, FIXED_SIZE, Node, Refusal, Request, Surroundings,
    Topology, parse_number,
};

use crate::description::{Description, Fact, Hosts};
use crate::model::Model;
use crate::{
    Bounds, Generation, Source, VisibleChips, chosen_chip, local_devices, one_chip_variables, slice,
};

/// A key of an accelerator's `extra`: workers will read the slice from variables, not metadata.
pub const FROM_VARIABLES: &str = "from-variables";
/// A key of an accelerator's `extra`: the metadata lists hosts by name alone.
pub const BARE_ENDPOINTS: &str = "bare-endpoints";
/// A key of an accelerator's `extra`: its `slice_hosts` are containers, several to a host.
pub const SHARED_HOSTS: &str = "shared-hosts";

/// Why a job on TPUs cannot change its size.
const WIRED: &str = "a TPU slice is wired as a whole, and each host has its place in it";

/// The port that JAX itself would choose, and so the one that firewalls are opened for.
const JAX_PORT: u16 = 8482;

/// Describes the job of a host that has TPU chips.
pub fn detect(
    node: &dyn Surroundings,
    request: &Request,
    source: Source,
) -> Result<Answer, Refusal> {
    let chip = chosen_chip(request, local_devices(node)?)?;
    // A list that cannot be read is for the framework to refuse, or to hand to libtpu as it is.
    let visible = VisibleChips::read(node).ok().flatten();
    let visible = visible.as_ref();
    visible.map_or(Ok(()), |visible| visible.require_chip(chip))?;
    let asks_for_one_host = chip.is_some() || request.option("nnodes") == Some("1");
    let isolation = visible.and_then(|visible| visible.isolation(node));
    let wants_one_host = asks_for_one_host || isolation.is_some();
    let described = Description::read(node, source)
        .and_then(|said| slice::check(node, &said).map(|slice| (said, slice)));
    let mut answer = match described {
        Ok((_, slice)) if wants_one_host && host_count(&slice) > 1 => {
            let mut answer = alone(node, slice, visible);
            answer.effects.warnings.extend(isolation.filter(|_| !asks_for_one_host));
            answer
        }
        Ok((said, slice)) => whole_job(node, &said, slice)?,
        Err(refusal) if wants_one_host => {
            let mut answer = alone(node, slice::host_alone(node)?, visible);
            let Refusal { location, cause, .. } = refusal;
            answer.effects.warnings.push(format!("{location}: {cause}. Going by the chips alone."));
            answer
        }
        Err(refusal) => return Err(refusal),
    };
    if let Some(chip) = chip {
        answer.effects.env.extend(one_chip_variables(chip));
        answer.suggest("nproc-per-node", 1);
    }
    // A pinned address is that of the whole slice's coordinator.
    if request.option("framework") == Some("jax") && !wants_one_host {
        answer.topology.coordinator = jax_coordinator(node, &answer.topology)?;
    }
    require_coordinator(request, &answer.topology)?;
    answer.topology.extra.push((FIXED_SIZE.into(), WIRED.into()));
    answer.suggest("framework", "xla");
    Ok(answer)
}

/// The hosts of all the job's slices.
pub fn host_count(slice: &Accelerator) -> u32 {
    slice.slice_count * slice.slice_hosts.len() as u32
}

fn whole_job(
    node: &dyn Surroundings,
    said: &Description,
    mut slice: Accelerator,
) -> Result<Answer, Refusal> {
    let hosts = &said.hosts;
    let first_rank = slice.slice_index * hosts.names.len() as u32;
    let rank = first_rank + slice.host_index;
    let mut topology = Topology::of_count(&hosts.location, None, host_count(&slice), rank);
    let nodes = (first_rank..).zip(&hosts.names);
    topology.nodes = nodes.map(|(rank, host)| Node::new(rank, Endpoint::host(host))).collect();
    if host_count(&slice) > 1 {
        // The address's port is libtpu's own.
        let stated = said.slice_coordinator.as_ref().map(Fact::endpoint).transpose()?;
        let first = (slice.slice_count == 1).then(|| hosts.names[0].clone());
        topology.coordinator = stated.map(|address| address.host).or(first).map(Endpoint::host);
    }
    // Each slice of a multislice job has a name of its own.
    if slice.slice_count == 1 && hosts.names.len() > 1 {
        topology.job_id = said.name.as_ref().map(|name| name.text.clone());
    }
    let flags = [
        (FROM_VARIABLES, said.source == Source::Variables),
        (BARE_ENDPOINTS, hosts.bare),
        (SHARED_HOSTS, hosts.shared),
    ];
    slice.extra.extend(flags.iter().filter(|(_, on)| *on).map(|(key, _)| flag(key)));
    let warnings = [repeated_host(hosts), missing_chips(said, &slice)];
    let env = steer_to_variables(node, said, &slice);
    let mut answer = Answer::new(Topology { accelerator: Some(slice), ..topology });
    answer.effects.env = env;
    answer.effects.warnings.extend(warnings.into_iter().flatten());
    Ok(answer)
}

/// Makes the workers read a slice from variables if muster did. Left to itself, torch_xla asks the
/// metadata service, and fails if that knows no TPU or if no variable gives the type.
fn steer_to_variables(
    node: &dyn Surroundings,
    said: &Description,
    slice: &Accelerator,
) -> Vec<EnvChange> {
    let mut env = Vec::new();
    if said.source == Source::Metadata {
        return env;
    }
    if Source::of(node) == Source::Metadata {
        env.push(EnvChange::set("TPU_SKIP_MDS_QUERY", 1, "only variables describe the slice"));
    }
    if said.model.is_none() && !said.hosts.shared && !slice.generation.is_empty() {
        let chips = slice.chips * slice.slice_hosts.len() as u32;
        let model = Model::with_chips(Generation::new(&slice.generation), chips);
        env.push(EnvChange::set("TPU_ACCELERATOR_TYPE", model, "the type that has these chips"));
    }
    env
}

fn repeated_host(hosts: &Hosts) -> Option<String> {
    let host = hosts.repeated().filter(|_| !hosts.shared)?;
    Some(format!(
        "{} lists {host} twice. On real hardware the job will hang, unless each entry has a port \
         of its own in TPU_PROCESS_ADDRESSES.",
        hosts.location
    ))
}

/// A container may hold part of a host on purpose, so this is no refusal.
fn missing_chips(said: &Description, slice: &Accelerator) -> Option<String> {
    let model = Model::parse(&said.model.as_ref()?.text)?;
    let (named, found) = (model.chips(), slice.chips * slice.slice_hosts.len() as u32);
    (found < named).then(|| format!("A {model} has {named} chips, but this job found {found}."))
}

fn flag(key: &str) -> (String, String) {
    (key.into(), "true".into())
}

/// Cuts this host off from its slice. Unless told so too, libtpu waits for the other hosts.
fn alone(node: &dyn Surroundings, slice: Accelerator, visible: Option<&VisibleChips>) -> Answer {
    let reason = "this host runs without the rest of its slice";
    let mut env = vec![
        EnvChange::set("TPU_SKIP_MDS_QUERY", 1, reason),
        EnvChange::set("TPU_WORKER_ID", 0, reason),
        EnvChange::set("TPU_WORKER_HOSTNAMES", "localhost", reason),
        EnvChange::set("TPU_HOST_BOUNDS", Bounds::ONE, reason),
    ];
    let generation = Generation::new(&slice.generation);
    let of_visible = visible.and_then(|visible| visible.bounds(node, &generation));
    let of_host = Bounds::new(&slice.chip_bounds).or(Bounds::of_chips(slice.chips));
    let chip_bounds = of_visible.or(of_host);
    env.extend(chip_bounds.map(|chips| EnvChange::set("TPU_CHIPS_PER_HOST_BOUNDS", chips, reason)));
    if !slice.generation.is_empty() {
        let model = Model::with_chips(generation, slice.chips);
        env.push(EnvChange::set("TPU_ACCELERATOR_TYPE", model, reason));
    }
    let of_the_slice = [
        "TPU_TOPOLOGY",
        "TPU_PROCESS_BOUNDS",
        "TPU_PROCESS_ADDRESSES",
        "CLOUD_TPU_TASK_ID",
        "MEGASCALE_NUM_SLICES",
        "MEGASCALE_SLICE_ID",
        "MEGASCALE_COORDINATOR_ADDRESS",
    ];
    env.extend(of_the_slice.map(|name| EnvChange::unset(name, reason)));
    env.extend(visible.map(|_| EnvChange::set("TPU_PROCESS_BOUNDS", Bounds::ONE, reason)));
    let accelerator = Accelerator {
        host_bounds: Bounds::ONE.0.into(),
        chip_bounds: of_host.map_or_else(Vec::new, |bounds| bounds.0.into()),
        slice_hosts: vec!["localhost".into()],
        host_index: 0,
        slice_index: 0,
        slice_count: 1,
        extra: vec![flag(FROM_VARIABLES)],
        ..slice
    };
    let topology = Topology::alone("this TPU host", &node.hostname());
    let mut answer = Answer::new(Topology { accelerator: Some(accelerator), ..topology });
    answer.effects.env = env;
    answer.effects.notes.push("This TPU host runs alone, without the rest of its slice.".into());
    answer
}

/// Applies JAX's own overrides. Other frameworks keep off its port, which PJRT may need.
fn jax_coordinator(
    node: &dyn Surroundings,
    topology: &Topology,
) -> Result<Option<Endpoint>, Refusal> {
    let fact = |name| Fact::of_variable(node, name);
    let pinned = fact("JAX_COORDINATOR_ADDRESS").map(|fact| fact.endpoint()).transpose()?;
    let port = fact("JAX_COORDINATOR_PORT")
        .map(|fact| parse_number(&fact.location, &fact.text).map(NonZeroU16::get))
        .transpose()?;
    let loopback = port.filter(|_| topology.member_count == 1).map(|_| Endpoint::host("127.0.0.1"));
    let address = pinned.or(topology.coordinator.clone()).or(loopback);
    Ok(address.map(|at| Endpoint::new(at.host, at.port.or(port).unwrap_or(JAX_PORT))))
}

fn require_coordinator(request: &Request, topology: &Topology) -> Result<(), Refusal> {
    let known = topology.coordinator.is_some() || request.option("master-addr").is_some();
    if known || topology.member_count == 1 {
        return Ok(());
    }
    Err(Refusal::new(
        "MEGASCALE_COORDINATOR_ADDRESS",
        "it is not set, so the slices of this job cannot find each other",
        "Set it on every host to the address of host 0 of slice 0.",
    ))
}
