//! What the metadata service or the variables say about the slice, before any of it is believed.

use std::collections::HashSet;

use muster_sdk::{Endpoint, Refusal, Surroundings, excerpt, is_host_name};

use crate::value;

/// Where a slice is described.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The metadata service, as on a TPU VM.
    Metadata,
    /// `TPU_WORKER_HOSTNAMES` and its siblings, as on GKE and in notebooks.
    Variables,
}

impl Source {
    /// The source that torch_xla would use. For it, any text at all is a yes, `0` included.
    pub fn of(node: &dyn Surroundings) -> Self {
        match node.variable("TPU_SKIP_MDS_QUERY") {
            Some(text) if !text.is_empty() => Self::Variables,
            _ => Self::Metadata,
        }
    }
}

/// A value, and the name of the variable or key that held it.
#[derive(Clone, Debug)]
pub(crate) struct Fact {
    pub location: String,
    pub text: String,
}

impl Fact {
    pub fn of_variable(node: &dyn Surroundings, name: &str) -> Option<Self> {
        value(node, name).map(|text| Self { location: name.into(), text })
    }

    /// Refuses the value, of which `fault` says what is wrong.
    pub fn refuse(&self, fault: &str, remedy: impl Into<String>) -> Refusal {
        Refusal::new(&self.location, format!("{} {fault}", excerpt(&self.text)), remedy)
    }

    pub fn endpoint(&self) -> Result<Endpoint, Refusal> {
        self.text.parse().map_err(|why| {
            self.refuse(&format!("is not an address: {why}"), "Give HOST or HOST:PORT.")
        })
    }
}

/// The hosts of a slice, in worker order.
pub(crate) struct Hosts {
    pub location: String,
    pub names: Vec<String>,
    /// The metadata gave names alone, not `name:id:address`.
    pub bare: bool,
    /// The workers are containers, several to a host, and a host is named once for each.
    pub shared: bool,
}

impl Hosts {
    /// The first name that comes twice.
    pub fn repeated(&self) -> Option<&String> {
        let mut seen = HashSet::new();
        self.names.iter().find(|host| !seen.insert(*host))
    }
}

pub(crate) struct Description {
    pub source: Source,
    pub name: Option<Fact>,
    pub model: Option<Fact>,
    pub hosts: Hosts,
    /// All of these must agree.
    pub worker_ids: Vec<Fact>,
    /// Bounds have two names each, and one of the two may be left over from an earlier process.
    pub host_bounds: Vec<Fact>,
    pub chip_bounds: Vec<Fact>,
    pub topology: Option<Fact>,
    pub slice_count: Option<Fact>,
    pub slice_id: Option<Fact>,
    pub slice_coordinator: Option<Fact>,
}

const ENDPOINTS: &str = "worker-network-endpoints";
const DESCRIBE_BY_HAND: &str = "Set TPU_SKIP_MDS_QUERY=1 and describe the slice in \
    TPU_WORKER_HOSTNAMES and TPU_WORKER_ID, or pass --nnodes 1 to use this host alone.";

impl Description {
    pub fn read(node: &dyn Surroundings, source: Source) -> Result<Self, Refusal> {
        if source == Source::Variables {
            return Self::from_variables(node);
        }
        match attribute(node, ENDPOINTS)? {
            Some(endpoints) => Self::from_metadata(node, &endpoints),
            // GKE's metadata service answers, but knows nothing of TPUs.
            None if value(node, "TPU_WORKER_HOSTNAMES").is_some() => Self::from_variables(node),
            None => Err(Refusal::new(
                format!("metadata {ENDPOINTS}"),
                "it is missing or empty, so this TPU host's peers are unknown",
                DESCRIBE_BY_HAND,
            )),
        }
    }

    fn from_variables(node: &dyn Surroundings) -> Result<Self, Refusal> {
        let fact = |name| Fact::of_variable(node, name);
        let facts = |names: [_; 2]| names.into_iter().filter_map(fact).collect();
        Ok(Self {
            source: Source::Variables,
            name: None,
            model: fact("TPU_ACCELERATOR_TYPE"),
            hosts: hosts_in_variables(node)?,
            worker_ids: Vec::from_iter(fact("TPU_WORKER_ID").or_else(|| fact("CLOUD_TPU_TASK_ID"))),
            host_bounds: facts(["TPU_HOST_BOUNDS", "TPU_PROCESS_BOUNDS"]),
            chip_bounds: facts(["TPU_CHIPS_PER_HOST_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS"]),
            topology: fact("TPU_TOPOLOGY"),
            slice_count: fact("MEGASCALE_NUM_SLICES"),
            slice_id: fact("MEGASCALE_SLICE_ID"),
            slice_coordinator: fact("MEGASCALE_COORDINATOR_ADDRESS"),
        })
    }

    fn from_metadata(node: &dyn Surroundings, endpoints: &Fact) -> Result<Self, Refusal> {
        let hosts = Hosts {
            bare: endpoints.text.split(',').any(|entry| !entry.contains(':')),
            ..host_list(endpoints, "NAME:ID:ADDRESS or a host name", address_of_endpoint)?
        };
        let tpu_env = attribute(node, "tpu-env")?;
        let entries = tpu_env.as_ref().map(entries).transpose()?.unwrap_or_default();
        let fact = |name| {
            let (_, text) = entries.iter().rfind(|(key, text)| *key == name && !text.is_empty())?;
            Some(Fact { location: format!("{name} in metadata tpu-env"), text: text.to_string() })
        };
        let facts = |names: [_; 2]| names.into_iter().filter_map(fact).collect();
        let multislice = |name| Fact::of_variable(node, name).or_else(|| fact(name));
        let worker_ids = [attribute(node, "agent-worker-number")?, fact("WORKER_ID")];
        Ok(Self {
            source: Source::Metadata,
            name: fact("NODE_ID"),
            model: match fact("ACCELERATOR_TYPE") {
                None => attribute(node, "accelerator-type")?,
                found => found,
            },
            hosts,
            worker_ids: worker_ids.into_iter().flatten().collect(),
            host_bounds: facts(["TPU_PROCESS_BOUNDS", "HOST_BOUNDS"]),
            chip_bounds: facts(["TPU_CHIPS_PER_PROCESS_BOUNDS", "CHIPS_PER_HOST_BOUNDS"]),
            topology: fact("TOPOLOGY"),
            slice_count: multislice("MEGASCALE_NUM_SLICES"),
            slice_id: multislice("MEGASCALE_SLICE_ID"),
            slice_coordinator: multislice("MEGASCALE_COORDINATOR_ADDRESS"),
        })
    }
}

fn attribute(node: &dyn Surroundings, key: &str) -> Result<Option<Fact>, Refusal> {
    let text = node.metadata(&format!("instance/attributes/{key}")).map_err(|refusal| Refusal {
        remedy: format!("{} {DESCRIBE_BY_HAND}", refusal.remedy),
        ..refusal
    })?;
    let text = text.as_deref().map(str::trim).filter(|text| !text.is_empty());
    Ok(text.map(|text| Fact { location: format!("metadata {key}"), text: text.into() }))
}

/// Reads the lines of `tpu-env`, which look like `NAME: 'value'`.
fn entries(tpu_env: &Fact) -> Result<Vec<(&str, &str)>, Refusal> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_uppercase())
            && name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_')
    };
    let entries: Vec<_> = (tpu_env.text.lines())
        .filter_map(|line| line.split_once(':'))
        .map(|(name, text)| (name.trim(), text.trim().trim_matches(['\'', '"'])))
        .filter(|(name, _)| is_name(name))
        .collect();
    if entries.is_empty() {
        return Err(tpu_env.refuse("has no line like NAME: 'value'", DESCRIBE_BY_HAND));
    }
    Ok(entries)
}

fn address_of_endpoint(entry: &str) -> Option<String> {
    let address = if entry.contains(':') { entry.splitn(3, ':').nth(2)? } else { entry };
    is_host_name(address).then(|| address.into())
}

fn hosts_in_variables(node: &dyn Surroundings) -> Result<Hosts, Refusal> {
    let named = Fact::of_variable(node, "TPU_WORKER_HOSTNAMES").map(|list| {
        let host = |entry: &str| is_host_name(entry).then(|| entry.into());
        host_list(&list, "a host name without a port", host)
    });
    let named = named.transpose()?;
    // Kaggle's `local` is not a host name.
    let addresses =
        Fact::of_variable(node, "TPU_PROCESS_ADDRESSES").filter(|list| list.text != "local");
    if let Some(hosts) = addresses.as_ref().and_then(|list| containers(node, list, named.as_ref()))
    {
        return Ok(hosts);
    }
    match (named, addresses) {
        (Some(hosts), _) => Ok(hosts),
        (None, Some(list)) => {
            let mut hosts = hosts_of_addresses(&list)?;
            hosts.names.dedup();
            Ok(hosts)
        }
        (None, None) => Ok(Hosts {
            location: "TPU_WORKER_HOSTNAMES (not set)".into(),
            names: vec!["localhost".into()],
            bare: false,
            shared: false,
        }),
    }
}

/// GKE can split a host among containers. Each has a port of its own in `addresses`, and
/// `TPU_WORKER_ID` counts containers.
fn containers(node: &dyn Surroundings, addresses: &Fact, named: Option<&Hosts>) -> Option<Hosts> {
    let hosts = hosts_of_addresses(addresses).ok()?;
    let distinct: HashSet<_> = addresses.text.split(',').map(str::trim).collect();
    let is_set = |name| value(node, name).is_some();
    // torch_xla lists a host's processes in the same way, but numbers them by task id.
    let numbers_containers = named
        .is_some_and(|named| named.repeated().is_some() && named.names.len() == hosts.names.len())
        || is_set("TPU_WORKER_ID") && is_set("TPU_PROCESS_PORT") && !is_set("CLOUD_TPU_TASK_ID");
    (hosts.repeated().is_some() && distinct.len() == hosts.names.len() && numbers_containers)
        .then_some(Hosts { shared: true, ..hosts })
}

fn hosts_of_addresses(list: &Fact) -> Result<Hosts, Refusal> {
    let host = |entry: &str| entry.parse().ok().map(|address: Endpoint| address.host);
    host_list(list, "HOST or HOST:PORT", host)
}

fn host_list(
    list: &Fact,
    form: &str,
    host: impl Fn(&str) -> Option<String>,
) -> Result<Hosts, Refusal> {
    let names = list.text.split(',').map(str::trim).enumerate().map(|(index, entry)| {
        host(entry).ok_or_else(|| {
            Refusal::new(
                &list.location,
                format!("the entry for worker {index}, {}, is not {form}", excerpt(entry)),
                "List the slice's hosts in worker order, with commas between them.",
            )
        })
    });
    Ok(Hosts {
        location: list.location.clone(),
        names: names.collect::<Result<_, _>>()?,
        bare: false,
        shared: false,
    })
}
