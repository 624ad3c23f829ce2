//! Gives each worker its devices, and the CPUs near them.

use std::collections::BTreeSet;
use std::ops::Range;

use muster_engine::devices::{
    CpuList, CpuTopology, DeviceKind, Devices, NumaBinding, NumaError, VisibleDevices,
};

use super::{Job, Planner};
use crate::contract::{EnvChange, Slot, lookup};
use crate::options::WorkerCount;
use crate::refusal::Refusal;
use crate::text::counted;

const VISIBLE_DEVICES: &str = VisibleDevices::VARIABLE;
/// A key of a position's `extra`: `PLACE/COUNT` among the members that see this member's devices.
const DEVICE_SHARE: &str = "device-share";

/// One worker's share of the node.
#[derive(Clone, Debug)]
pub struct Binding {
    pub slot: Slot,
    /// Its devices, numbered as muster sees them.
    pub devices: Range<u32>,
    /// The CPUs that it may run on. If empty, any that muster may.
    pub cpus: Vec<usize>,
    /// Why it has no CPUs of its own, despite `--numa-binding`.
    unpinned: Option<NumaError>,
    pub env: Vec<EnvChange>,
}

pub fn bind(job: &Job, first_rank: u32) -> Result<Vec<Binding>, Refusal> {
    check_virtual_rank(job)?;
    let options = &job.choices.devices;
    let first_local_rank = job.topology.position().local_index * job.workers;
    let private = has_private_devices(job);
    let hide_others = options.virtual_local_rank
        || (job.preferences.isolate_devices && job.devices.kind.is_gpu());
    let pinning =
        options.numa_binding.and_then(|mode| Some((mode, job.planner.node.cpu_topology()?)));

    let bind_one = |index| {
        let local_rank = first_local_rank + index;
        let (place, sharers) =
            if private { private_share(job) } else { (local_rank, workers_on_node(job)) };
        let devices = share(job.devices.count, place, sharers, job.preferences.devices_per_worker);
        let hidden = hide_others && devices.len() < job.devices.count as usize;
        let env = match hidden {
            true => show_only(job, &devices)?,
            // torchrun goes by the list alone, and so sets it where there is no GPU too.
            false if hide_others && devices.is_empty() => {
                show_only(job, &(place..place + 1)).unwrap_or_default()
            }
            false => Vec::new(),
        };
        let seen = if hidden { 0..devices.end - devices.start } else { devices.clone() };
        let slot = Slot {
            rank: first_rank + index,
            local_rank,
            devices: seen.collect(),
            isolated: private || hidden || options.virtual_local_rank,
        };
        let near = pinning.as_ref().map(|(mode, cpus)| near_cpus(job, &devices, *mode, cpus));
        let (cpus, unpinned) = match near.transpose() {
            Ok(cpus) => (cpus.iter().flat_map(CpuList::iter).collect(), None),
            Err(reason) => (Vec::new(), Some(reason)),
        };
        Ok(Binding { slot, devices, cpus, unpinned, env })
    };
    (0..job.workers).map(bind_one).collect()
}

impl Job<'_> {
    /// The variables that choose a worker's GPUs. The first that is set counts.
    pub fn gpu_lists(&self) -> &'static [&'static str] {
        let of_amd = DeviceKind::Rocm.visibility_variables();
        // AMD's list may be all that shows such GPUs to be there.
        match self.devices.kind {
            DeviceKind::None if self.planner.node.variable(of_amd[0]).is_some() => of_amd,
            kind => kind.visibility_variables(),
        }
    }

    /// The one of those that counts here, with its value.
    pub fn inherited_gpu_list(&self) -> Option<(&'static str, String)> {
        self.gpu_lists().iter().find_map(|&name| Some((name, self.planner.node.variable(name)?)))
    }

    /// How many devices the driver shows to one process.
    pub fn shown_devices(&self) -> u32 {
        self.planner.node.devices().map_or(0, |devices| devices.count)
    }

    /// The indices of the devices that this member may touch: all of them, or on a node that it
    /// shares with other members, those of its own workers.
    pub fn devices_in_use(&self) -> Vec<u32> {
        match bind(self, 0) {
            Ok(bindings) if self.topology.shares_nodes() => {
                bindings.into_iter().flat_map(|binding| binding.devices).collect()
            }
            _ => (0..self.devices.count).collect(),
        }
    }
}

/// The MIG instances in the inherited list, of which the driver has shown at least the first.
pub fn listed_mig_instances(planner: &Planner, devices: &Devices) -> u32 {
    let is_shown = devices.kind == DeviceKind::Cuda && devices.count > 0;
    let list = planner.node.variable(VISIBLE_DEVICES).filter(|_| is_shown);
    VisibleDevices::new(list.as_deref()).mig_instances()
}

fn workers_on_node(job: &Job) -> u32 {
    job.topology.position().local_count * job.workers
}

/// How many of the devices that this member sees are its own share.
pub fn own_devices(job: &Job) -> u32 {
    let sharers = match has_private_devices(job) {
        true => private_share(job).1,
        false => job.topology.position().local_count,
    };
    job.devices.count / sharers
}

/// A member of a shared node that sees just one device was most likely given it for itself.
fn has_private_devices(job: &Job) -> bool {
    let (position, visible) = (job.topology.position(), job.devices.count);
    // A platform judges by what the driver shows, so it takes a whole node's MIG instances for one.
    if visible > job.shown_devices() && visible >= position.local_count {
        return false;
    }
    position.local_count > 1 && visible > 0 && (position.private_devices || visible == 1)
}

/// This member's place among those that are shown its private devices, and how many they are.
fn private_share(job: &Job) -> (u32, u32) {
    let extra = job.topology.position().extra;
    let stated = lookup(&extra, DEVICE_SHARE).and_then(|share| {
        let (place, sharers) = share.split_once('/')?;
        Some((place.parse().ok()?, sharers.parse().ok()?))
    });
    stated.filter(|(place, sharers)| place < sharers).unwrap_or((0, 1))
}

/// Refuses `--virtual-local-rank` where muster cannot give each worker its own list of GPUs.
fn check_virtual_rank(job: &Job) -> Result<(), Refusal> {
    let refuse = |cause: String, remedy| {
        Err(Refusal::new(job.choices.origin("virtual-local-rank"), cause, remedy))
    };
    match job.devices.kind {
        _ if !job.choices.devices.virtual_local_rank => Ok(()),
        kind @ (DeviceKind::Tpu | DeviceKind::Neuron) => {
            refuse(format!("it hides GPUs, but this node has {kind} devices"), "Leave it out.")
        }
        _ if let Some(name) = overridden_list(job) => refuse(
            format!("--env {name} would put every worker on the same GPU"),
            "Set the variable in muster's own environment instead.",
        ),
        _ => Ok(()),
    }
}

/// The variable with which `--env` chooses the workers' GPUs, if it does.
fn overridden_list(job: &Job) -> Option<&'static str> {
    job.gpu_lists()
        .iter()
        .copied()
        .find(|list| job.choices.job.env.iter().any(|(name, _)| name == list))
}

/// Consecutive devices for each worker. With more workers than devices, they take turns.
fn share(visible: u32, place: u32, sharers: u32, each: Option<u32>) -> Range<u32> {
    let cut = |place: u32| (u64::from(visible) * u64::from(place) / u64::from(sharers)) as u32;
    match each.unwrap_or(1).min(visible) {
        0 => 0..0,
        _ if each.is_none() && sharers <= visible => cut(place)..cut(place + 1),
        each => {
            let start = place % (visible / each) * each;
            start..start + each
        }
    }
}

fn show_only(job: &Job, devices: &Range<u32>) -> Result<Vec<EnvChange>, Refusal> {
    let (name, inherited) = job.inherited_gpu_list().unzip();
    let indices: Vec<_> = devices.clone().collect();
    match VisibleDevices::new(inherited.as_deref()).narrow(&indices) {
        Some(list) => Ok(job
            .gpu_lists()
            .iter()
            .map(|name| EnvChange::set(name, list.clone(), "this worker's own GPUs"))
            .collect()),
        None => Err(Refusal::new(
            name.unwrap_or(VISIBLE_DEVICES),
            format!("`{}` lists fewer GPUs than were found", inherited.unwrap_or_default()),
            "List each GPU that the job may use, or unset it.",
        )),
    }
}

/// A worker with several devices gets the CPUs of them all.
fn near_cpus(
    job: &Job,
    devices: &Range<u32>,
    mode: NumaBinding,
    cpus: &CpuTopology,
) -> Result<CpuList, NumaError> {
    let each =
        devices.clone().map(|index| cpus.cpus_for(mode, &job.devices.details, index as usize));
    Ok(each.collect::<Result<Vec<_>, _>>()?.iter().flat_map(CpuList::iter).collect())
}

/// What the user may not expect about these bindings.
pub fn warnings(job: &Job, bindings: &[Binding]) -> impl Iterator<Item = String> {
    let warnings = [
        uncounted(job),
        crowded(job),
        mig_out_of_reach(job, bindings).or_else(|| list_cut_short(job)),
        list_overridden(job),
        unpinned(job, bindings),
        confined(job, bindings),
    ];
    warnings.into_iter().flatten()
}

fn uncounted(job: &Job) -> Option<String> {
    let makers = Some(&job.devices.uncounted).filter(|makers| !makers.is_empty())?.join(", ");
    (job.choices.job.nproc_per_node == Some(WorkerCount::Auto)).then(|| {
        format!(
            "this node has accelerators ({makers}) that muster cannot count or use, so `auto` starts {}, one \
             for each CPU. Check their driver and device files, or give --nproc-per-node a number.",
            counted(job.workers, "worker")
        )
    })
}

fn crowded(job: &Job) -> Option<String> {
    let (workers, gpus) = (workers_on_node(job), job.devices.count);
    let is_crowded = job.devices.kind.is_gpu() && (1..workers).contains(&gpus);
    let consequence = match has_private_devices(job) {
        true => "Unless each muster is shown GPUs of its own, they will all use the first.",
        false => "Some must share one or go without.",
    };
    (is_crowded && !job.topology.position().private_devices).then(|| {
        format!(
            "this node has {workers} workers but only {} visible. {consequence}",
            counted(gpus, "GPU")
        )
    })
}

fn mig_out_of_reach(job: &Job, bindings: &[Binding]) -> Option<String> {
    let (listed, shown) = (listed_mig_instances(job.planner, &job.devices), job.shown_devices());
    let each_fits = bindings.iter().all(|binding| binding.devices.len() <= shown as usize);
    let all_are_used = job.devices.count == listed && each_fits;
    (listed > shown && !all_are_used).then(|| {
        format!(
            "{VISIBLE_DEVICES} lists {listed} MIG instances, but the driver shows a process only {shown}. \
             To give each its own worker, pass -n {listed} --virtual-local-rank."
        )
    })
}

/// Warns of a list of GPUs that has a bad entry. The driver ignores that entry and all after it,
/// and says nothing.
fn list_cut_short(job: &Job) -> Option<String> {
    let looked = job.choices.devices.assumed().is_none()
        && (job.devices.kind.is_gpu() || job.devices.kind == DeviceKind::None);
    let (name, list) = job.inherited_gpu_list().filter(|_| looked)?;
    let found = job.devices.count;
    let entry = VisibleDevices::new(Some(&list)).ignored_from(found)?;
    Some(format!(
        "{name} is `{list}`, but the driver shows no GPU for `{entry}`, which leaves {}.",
        counted(found, "GPU")
    ))
}

fn list_overridden(job: &Job) -> Option<String> {
    overridden_list(job).filter(|_| job.devices.kind.is_gpu()).map(|name| {
        format!(
            "--env {name} reaches only the workers: the plan is for the {} that muster sees.",
            counted(job.devices.count, "GPU")
        )
    })
}

fn unpinned(job: &Job, bindings: &[Binding]) -> Option<String> {
    if job.choices.devices.numa_binding.is_some() && job.devices.count == 0 {
        return Some("--numa-binding has no effect: this node has no GPU.".into());
    }
    let mut failures = bindings.iter().filter_map(|b| Some((b.slot.rank, b.unpinned.as_ref()?)));
    let (rank, reason) = failures.next()?;
    let workers = counted(1 + failures.count() as u64, "worker");
    Some(format!(
        "--numa-binding leaves {workers} unpinned. For the device of rank {rank}, {reason}."
    ))
}

/// Warns if the workers are confined to one core, on which all would run at a fraction of their
/// speed.
fn confined(job: &Job, bindings: &[Binding]) -> Option<String> {
    let node = &job.planner.node;
    if job.workers > 1 && (node.cpu_count() == 1 || node.is_bound_to_one_core()) {
        return Some(format!(
            "{} workers are confined to one core, by muster's affinity mask or CPU quota. Give muster \
             more CPUs, or turn off CPU binding in the launcher that starts it.",
            job.workers
        ));
    }
    let mut taken = BTreeSet::new();
    let mut lone_cpus = bindings.iter().filter_map(|binding| match binding.cpus[..] {
        [cpu] => Some(cpu),
        _ => None,
    });
    let cpu = lone_cpus.find(|&cpu| !taken.insert(cpu))?;
    Some(format!(
        "--numa-binding leaves several workers confined to one core, CPU {cpu}. Give muster more \
         CPUs near its GPUs, or leave the option out."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(visible: u32, sharers: u32, each: Option<u32>) -> Vec<Range<u32>> {
        (0..sharers).map(|place| share(visible, place, sharers, each)).collect()
    }

    #[test]
    fn an_even_split_leaves_no_device_idle() {
        assert_eq!(shares(8, 2, None), [0..4, 4..8]);
        assert_eq!(shares(4, 3, None), [0..1, 1..2, 2..4]);
    }

    #[test]
    fn a_fixed_share_follows_the_local_rank() {
        assert_eq!(shares(8, 2, Some(1)), [0..1, 1..2]);
    }

    #[test]
    fn too_few_devices_are_taken_in_turn() {
        assert_eq!(shares(2, 3, None), [0..1, 1..2, 0..1]);
        assert_eq!(shares(0, 2, Some(1)), [0..0, 0..0]);
    }
}
