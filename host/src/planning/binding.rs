//! Gives each worker its devices.

use std::ops::Range;

use muster_runtime::devices::{DeviceKind, VisibleDevices};

use super::Job;
use crate::contract::{EnvChange, Slot};
use crate::refusal::Refusal;

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// One worker's share of the node.
#[derive(Clone, Debug)]
pub struct Binding {
    pub slot: Slot,
    /// Its devices, numbered as muster sees them.
    pub devices: Range<u32>,
    /// The CPUs that it may run on. If empty, any that muster may.
    pub cpus: Vec<usize>,
    pub env: Vec<EnvChange>,
}

pub fn bind(job: &Job, first_rank: u32) -> Result<Vec<Binding>, Refusal> {
    let position = job.topology.position();
    let (visible, on_node) = (job.devices.count, position.local_count * job.workers);
    // Where each member starts one worker and sees too few devices to go round, they are its own.
    let private =
        position.local_count > 1 && visible > 0 && (position.private_devices || visible < on_node);
    let hide_others = job.preferences.isolate_devices && job.devices.kind == DeviceKind::Cuda;
    let inherited = job.planner.node.variable(VISIBLE_DEVICES);

    let bind_one = |index| {
        let local_rank = position.local_index * job.workers + index;
        let (place, sharers) = if private { (0, 1) } else { (local_rank, on_node) };
        let devices = share(visible, place, sharers, job.preferences.devices_per_worker);
        let hidden = hide_others && devices.len() < visible as usize;
        let env = hidden.then(|| show_only(&devices, inherited.as_deref())).transpose()?;
        let seen = if hidden { 0..devices.end - devices.start } else { devices.clone() };
        let slot = Slot {
            rank: first_rank + index,
            local_rank,
            devices: seen.collect(),
            isolated: private || hidden,
        };
        Ok(Binding { slot, devices, cpus: Vec::new(), env: env.into_iter().collect() })
    };
    (0..job.workers).map(bind_one).collect()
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

fn show_only(devices: &Range<u32>, inherited: Option<&str>) -> Result<EnvChange, Refusal> {
    let indices: Vec<_> = devices.clone().collect();
    match VisibleDevices::new(inherited).narrow(&indices) {
        Some(list) => Ok(EnvChange::set(VISIBLE_DEVICES, list, "this worker's own GPUs")),
        None => Err(Refusal::new(
            VISIBLE_DEVICES,
            format!("`{}` lists fewer GPUs than were found", inherited.unwrap_or_default()),
            "List each GPU that the job may use, or unset it.",
        )),
    }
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
