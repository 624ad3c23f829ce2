//! Checking a description against itself and against the chips in this machine.
//!
//! Neither torch_xla nor libtpu does, and a slice that is described wrongly hangs.

use muster_sdk::{Accelerator, DeviceKind, MAX_MEMBERS, Refusal, Surroundings, excerpt};

use crate::description::{Description, Fact, Hosts};
use crate::model::Model;
use crate::{Bounds, Generation};

/// The TPU devices in this machine, which are its chips except on 7x.
pub fn local_devices(node: &dyn Surroundings) -> Result<u32, Refusal> {
    Ok(node.devices()?.count_of(DeviceKind::Tpu))
}

/// This host's chips as a slice of their own, from what the machine itself shows.
pub fn host_alone(node: &dyn Surroundings) -> Result<Accelerator, Refusal> {
    one_host(node, None)
}

fn one_host(node: &dyn Surroundings, model: Option<&Model>) -> Result<Accelerator, Refusal> {
    let devices = node.devices()?;
    let generation = match model {
        Some(model) => model.generation.clone(),
        None => Generation::new(devices.names.first().map_or("", String::as_str)),
    };
    let per_chip = generation.devices_per_chip();
    let chips = devices.count / per_chip;
    let Some(bounds) = Bounds::of_chips(chips).filter(|_| devices.count % per_chip == 0) else {
        let [a, b, c, d] = [1, 2, 4, 8].map(|chips| chips * per_chip);
        return Err(Refusal::new(
            "/sys/bus/pci/devices",
            format!("it shows {} TPU devices, but a host has {a}, {b}, {c} or {d}", devices.count),
            "A chip may have failed. Restart the machine or replace it.",
        ));
    };
    Ok(Accelerator {
        generation: generation.name().into(),
        chips,
        cores: chips * generation.cores_per_chip(),
        host_bounds: Bounds::ONE.0.into(),
        chip_bounds: bounds.0.into(),
        slice_hosts: vec!["localhost".into()],
        host_index: 0,
        slice_index: 0,
        slice_count: 1,
        remote: None,
        extra: Vec::new(),
    })
}

/// The slice that a description gives, if it can exist.
pub(crate) fn check(node: &dyn Surroundings, said: &Description) -> Result<Accelerator, Refusal> {
    let model = said.model.as_ref().map(parse_model).transpose()?;
    let host = one_host(node, model.as_ref())?;
    // sysfs may show a container all its host's chips, so its share of the grid is unknown.
    let (chip_bounds, host_bounds) = if said.hosts.shared {
        (None, None)
    } else {
        let chips = chip_bounds(said, &host)?;
        (Some(chips), host_bounds(said, model.as_ref(), chips)?)
    };
    let axes = |bounds: Option<Bounds>| bounds.map_or_else(Vec::new, |bounds| bounds.0.into());
    let slice_count = slice_count(said)?;
    Ok(Accelerator {
        host_bounds: axes(host_bounds),
        chip_bounds: axes(chip_bounds),
        slice_hosts: said.hosts.names.clone(),
        host_index: host_index(said)?,
        slice_index: slice_index(said, slice_count)?,
        slice_count,
        ..host
    })
}

fn parse_model(fact: &Fact) -> Result<Model, Refusal> {
    Model::parse(&fact.text).ok_or_else(|| {
        fact.refuse("is not an accelerator type", "Give one like v4-32, v5litepod-16 or tpu7x-8.")
    })
}

/// The first of the stated bounds that has `size` places. Failing that, the first one's fault.
fn fitting(stated: &[Fact], size: u64) -> Option<Result<Bounds, Misfit<'_>>> {
    let mut parsed = stated.iter().filter_map(|fact| Bounds::parse(&fact.text));
    let first = stated.first()?;
    Some(parsed.find(|bounds| bounds.size() == size).ok_or(Misfit(first)))
}

/// Stated bounds that have the wrong size, or are not bounds at all.
struct Misfit<'a>(&'a Fact);

impl Misfit<'_> {
    fn size(&self) -> Result<u64, Refusal> {
        let refusal = || self.0.refuse("is not three positive numbers", "Give bounds like 2,2,1.");
        Bounds::parse(&self.0.text).map(Bounds::size).ok_or_else(refusal)
    }
}

fn chip_bounds(said: &Description, host: &Accelerator) -> Result<Bounds, Refusal> {
    let counted = Bounds::new(&host.chip_bounds).unwrap_or(Bounds::ONE);
    let misfit = match fitting(&said.chip_bounds, counted.size()) {
        None => return Ok(counted),
        Some(Ok(bounds)) => return Ok(bounds),
        Some(Err(misfit)) => misfit,
    };
    let stated = misfit.size()?;
    // A lone host is whatever it has: Colab's one-chip runtime claims 2,2,1.
    if said.hosts.names.len() == 1 {
        return Ok(counted);
    }
    Err(misfit.0.refuse(
        &format!("means {stated} chips a host, but this host has {}", host.chips),
        format!("Give this host all its chips, or correct the bounds to {counted}."),
    ))
}

/// None for a pod whose shape nothing gives. JAX can do without it.
fn host_bounds(
    said: &Description,
    model: Option<&Model>,
    chips: Bounds,
) -> Result<Option<Bounds>, Refusal> {
    let listed = said.hosts.names.len() as u64;
    let usual = model.and_then(Model::host_bounds).filter(|bounds| bounds.size() == listed);
    match fitting(&said.host_bounds, listed) {
        // torch_xla never looks at the stated bounds of these.
        Some(Ok(bounds)) if model.is_some_and(|m| matches!(m.generation.name(), "v2" | "v3")) => {
            return Ok(usual.or(Some(bounds)));
        }
        Some(Ok(bounds)) => return Ok(Some(bounds)),
        Some(Err(misfit)) => return Err(wrong_count(&said.hosts, misfit.0, misfit.size()?)),
        None => {}
    }
    if listed == 1 && model.is_some_and(Model::fits_one_host) {
        return Ok(Some(Bounds::ONE));
    }
    if let Some(fact) = &said.topology {
        let fault = format!("is not a grid of hosts whose chip bounds are {chips}");
        let bounds = Bounds::parse_topology(&fact.text)
            .and_then(|topology| topology.divided_by(chips))
            .ok_or_else(|| fact.refuse(&fault, "Give the slice's chips like 4x4 or 2x2x4."))?;
        if bounds.size() != listed {
            return Err(wrong_count(&said.hosts, fact, bounds.size()));
        }
        return Ok(Some(bounds));
    }
    if let Some((fact, model)) = said.model.as_ref().zip(model) {
        let needed = u64::from(model.chips()).div_ceil(chips.size());
        if needed != listed {
            return Err(wrong_count(&said.hosts, fact, needed));
        }
    }
    Ok(if listed == 1 { Some(Bounds::ONE) } else { usual })
}

fn wrong_count(hosts: &Hosts, shape: &Fact, needed: u64) -> Refusal {
    let Fact { location, text } = shape;
    Refusal::new(
        &hosts.location,
        format!(
            "the hosts number {}, but {location} is {}, which needs {needed}",
            hosts.names.len(),
            excerpt(text)
        ),
        format!("List exactly {needed}, or pass --nnodes 1 to use this host alone."),
    )
}

fn host_index(said: &Description) -> Result<u32, Refusal> {
    let count = said.hosts.names.len() as u32;
    let Some((first, others)) = said.worker_ids.split_first() else {
        if count == 1 {
            return Ok(0);
        }
        return Err(Refusal::new(
            match said.source {
                crate::Source::Metadata => "metadata agent-worker-number",
                crate::Source::Variables => "TPU_WORKER_ID",
            },
            format!("it is missing, so this host's place among {count} is unknown"),
            format!("Give each host its own worker id, from 0 to {}.", count - 1),
        ));
    };
    let read = |fact| index(fact, "worker", count, &said.hosts.location);
    let index = read(first)?;
    for other in others {
        if read(other)? != index {
            let fault = format!("contradicts {}, which is {index}", first.location);
            return Err(
                other.refuse(&fault, "JAX reads one and torch_xla the other. Make them equal.")
            );
        }
    }
    Ok(index)
}

fn slice_count(said: &Description) -> Result<u32, Refusal> {
    let hosts = said.hosts.names.len();
    let most = MAX_MEMBERS as usize / hosts;
    if most == 0 {
        let cause = format!("it lists {hosts} hosts, over the limit of {MAX_MEMBERS}");
        return Err(Refusal::new(&said.hosts.location, cause, "List only this slice's hosts."));
    }
    let Some(fact) = &said.slice_count else { return Ok(1) };
    fact.text.parse().ok().filter(|count| (1..=most as u32).contains(count)).ok_or_else(|| {
        let remedy = format!("Give from 1 to {most}: a job has at most {MAX_MEMBERS} hosts.");
        fact.refuse("is not a possible number of slices", remedy)
    })
}

fn slice_index(said: &Description, count: u32) -> Result<u32, Refusal> {
    said.slice_id.as_ref().map_or(Ok(0), |fact| index(fact, "slice", count, "MEGASCALE_NUM_SLICES"))
}

/// Reads the id of one of the `count` workers or slices that `counter` gives.
fn index(fact: &Fact, noun: &str, count: u32, counter: &str) -> Result<u32, Refusal> {
    fact.text.parse().ok().filter(|index| *index < count).ok_or_else(|| {
        let remedy = match count {
            1 => format!("The only {noun} id is 0."),
            _ => format!("Use a {noun} id from 0 to {}.", count - 1),
        };
        fact.refuse(&format!("is not a {noun} id: {counter} gives {count} in all"), remedy)
    })
}
