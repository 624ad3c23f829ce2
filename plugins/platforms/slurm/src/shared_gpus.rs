//! Tasks that see the same few of their node's GPUs, as under `--gpu-bind=closest`.
//!
//! The node's GPUs fall into equal sets, one for each socket, and a task sees the set of its own
//! socket. It must take a GPU that the other tasks there leave alone, without knowing who they are.
//! Slurm deals tasks to sockets either in blocks or in turn, and a task's set often shows which.

use muster_sdk::Surroundings;
use scheduler::Variable;

/// A task's place among those that see its GPUs.
#[derive(Debug, PartialEq, Eq)]
pub struct Share {
    pub place: u32,
    pub sharers: u32,
    /// The place is a guess, because the task's GPUs do not show how the tasks were dealt.
    pub is_guess: bool,
}

pub struct Task {
    pub local_index: u32,
    pub local_count: u32,
    /// The GPUs that it sees, at least one, and those that the step has on its node.
    pub visible: u32,
    pub on_node: u32,
}

/// None if the task has its GPUs to itself.
pub fn share(node: &dyn Surroundings, task: &Task) -> Option<Share> {
    let sets = task.on_node.div_ceil(task.visible);
    let sharers = task.local_count.div_ceil(sets);
    if sharers <= 1 {
        return None;
    }
    // Each order gives the set that the task would see, and its place there.
    let index = task.local_index;
    let in_blocks = (index / sharers, index % sharers);
    let in_turn = (index % sets, index / sets);
    let (place, is_guess) = match (stated_order(node).as_deref(), own_set(node, task)) {
        (Some("block"), _) => (in_blocks.1, false),
        (Some("cyclic"), _) => (in_turn.1, false),
        _ if in_blocks.1 == in_turn.1 => (in_blocks.1, false),
        (_, Some(set)) if set == in_turn.0 && set != in_blocks.0 => (in_turn.1, false),
        (_, Some(set)) if set == in_blocks.0 && set != in_turn.0 => (in_blocks.1, false),
        _ => (in_blocks.1, true),
    };
    Some(Share { place, sharers, is_guess })
}

/// The second level of `--distribution`, which deals a node's tasks to its sockets.
fn stated_order(node: &dyn Surroundings) -> Option<String> {
    let distribution = Variable::read(node, "SLURM_DISTRIBUTION")?;
    distribution.value.split([':', ',']).nth(1).map(String::from)
}

/// Which of the node's sets the task sees, if a list of its GPUs shows that.
fn own_set(node: &dyn Surroundings, task: &Task) -> Option<u32> {
    let first_of = |name| {
        let list = Variable::read(node, name)?;
        let ids: Vec<u32> =
            list.value.split(',').map(|id| id.parse().ok()).collect::<Option<_>>()?;
        ids.iter().min().copied().filter(|_| ids.len() == task.visible as usize)
    };
    // Where a cgroup hides the other GPUs, every task's CUDA_VISIBLE_DEVICES begins with 0.
    let first = first_of("SLURM_STEP_GPUS")
        .or_else(|| first_of("CUDA_VISIBLE_DEVICES").filter(|&first| first > 0))?;
    (first < task.on_node && first.is_multiple_of(task.visible)).then_some(first / task.visible)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use muster_sdk::testing::Snapshot;

    use super::*;

    /// The GPU that each task takes and whether it guessed, if task `i` sees the set `sets[i]`.
    fn taken(sets: &[u32], visible: u32, distribution: &str) -> Vec<(u32, bool)> {
        let count = sets.len() as u32;
        let take = |(local_index, set): (u32, &u32)| {
            let ids: Vec<_> = (0..visible).map(|id| (set * visible + id).to_string()).collect();
            let node = Snapshot::new("n")
                .with_variable("SLURM_STEP_GPUS", &ids.join(","))
                .with_variable("SLURM_DISTRIBUTION", distribution);
            let task = Task { local_index, local_count: count, visible, on_node: count };
            let share = share(&node, &task).unwrap();
            (set * visible + share.place, share.is_guess)
        };
        (0..).zip(sets).map(take).collect()
    }

    #[test]
    fn four_tasks_get_a_gpu_each_in_either_order_without_guessing() {
        assert_eq!(taken(&[0, 0, 1, 1], 2, ""), [0, 1, 2, 3].map(|gpu| (gpu, false)));
        assert_eq!(taken(&[0, 1, 0, 1], 2, ""), [0, 2, 1, 3].map(|gpu| (gpu, false)));
    }

    #[test]
    fn eight_tasks_get_a_gpu_each_or_one_says_that_it_guessed() {
        let (blocks, turns) = ([0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 0, 1, 0, 1]);
        for (sets, distribution, gpus, guessed) in [
            (blocks, "", 8, true),
            (blocks, "block:block", 8, false),
            (turns, "block:cyclic,Pack", 8, false),
            (turns, "", 6, true),
        ] {
            let taken = taken(&sets, 4, distribution);
            let distinct: BTreeSet<_> = taken.iter().map(|(gpu, _)| gpu).collect();
            let found = (distinct.len(), taken.iter().any(|(_, is_guess)| *is_guess));
            assert_eq!(found, (gpus, guessed), "{sets:?} {distribution}");
        }
    }
}
