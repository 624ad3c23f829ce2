//! How Slurm shared out the GPUs.

use muster_sdk::{Answer, DeviceKind, Place, Refusal, Request, Surroundings, Topology};
use scheduler::Variable;

use crate::shared_gpus::{self, Share, Task};

/// A key of a position's `extra`: `PLACE/COUNT` among the members that see this member's devices.
const DEVICE_SHARE: &str = "device-share";

/// Says whether the tasks of a shared node each see GPUs of their own, as under `--gpus-per-task`,
/// or share them with only some of the others.
pub fn describe(node: &dyn Surroundings, answer: &mut Answer) {
    let Place::Member(position) = &mut answer.topology.place else { return };
    let tasks = position.local_count;
    let Some(on_node) = gpus_on_node(node).filter(|_| tasks > 1) else { return };
    // muster refuses unfit devices itself, and with a topology can tell the other tasks.
    let Ok(devices) = node.devices() else { return };
    let visible = devices.count_of(DeviceKind::Cuda);
    position.private_devices = (1..on_node).contains(&visible);

    let task = Task { local_index: position.local_index, local_count: tasks, visible, on_node };
    let share = position.private_devices.then(|| shared_gpus::share(node, &task)).flatten();
    let sharers = share.as_ref().map_or(1, |share| share.sharers);
    if let Some(Share { place, sharers, is_guess }) = share.filter(|_| visible > 1) {
        position.extra.push((DEVICE_SHARE.into(), format!("{place}/{sharers}")));
        answer.effects.warnings.extend(is_guess.then(|| {
            format!(
                "{sharers} tasks see this task's {visible} GPUs. muster takes them to be \
                 consecutive tasks, and otherwise two will use the same GPU. To be sure, give srun \
                 --distribution=block:block, or --gpus-per-task=1."
            )
        }));
    }

    let is_even = visible > 0 && on_node.is_multiple_of(visible);
    let has_one_each = position.private_devices && is_even && sharers <= visible;
    let sees_too_few = visible < on_node || visible < tasks;
    if !has_one_each && sees_too_few && visible.saturating_mul(tasks) > on_node {
        answer.effects.warnings.push(format!(
            "This node's {tasks} tasks have {on_node} GPUs and this one sees {visible}, so some \
             will use the same GPU. Give srun --gpus-per-task=1, or --ntasks-per-node=1."
        ));
    }
}

/// `--gpus=5` may give two nodes four and one. Only the roll call can then get the ranks right.
///
/// For a step that has all the job's nodes.
pub fn require_even_shares(
    node: &dyn Surroundings,
    request: &Request,
    topology: &Topology,
) -> Result<(), Refusal> {
    let nodes = topology.member_count;
    let fixed_workers = request.option("nproc-per-node").is_some_and(|n| n.parse::<u32>().is_ok());
    let assumes_even = request.option("no-roll-call") == Some("true") && !fixed_workers;
    if !assumes_even || nodes == 1 || topology.node_count != Some(nodes) {
        return Ok(());
    }
    let (Some(asked), Some(here)) = (Variable::read(node, "SLURM_GPUS"), gpus_on_node(node)) else {
        return Ok(());
    };
    match total(&asked.value) {
        Some(total) if total != u64::from(here) * u64::from(nodes) => Err(asked.refuse(
            &format!("is not {nodes} nodes times this node's {here} GPUs, so the nodes differ"),
            "Drop --no-roll-call, or ask Slurm for --gpus-per-node.",
        )),
        _ => Ok(()),
    }
}

fn gpus_on_node(node: &dyn Surroundings) -> Option<u32> {
    Variable::read(node, "SLURM_GPUS_ON_NODE")?.value.parse().ok()
}

/// Adds up a request such as `5` or `a100:4,v100:1`.
fn total(request: &str) -> Option<u64> {
    let count = |entry: &str| entry.rsplit(':').next()?.parse::<u32>().ok().map(u64::from);
    request.split(',').map(count).sum()
}
