//! What a plan does not show. Whole situations are conformance cases.

use muster_sdk::testing::Snapshot;
use muster_sdk::{DeviceKind, Position};

use super::*;

/// The last of four tasks on two nodes, with these changes.
fn task(changes: &[(&str, &str)]) -> Snapshot {
    let step = [
        ("SLURM_JOB_ID", "7"),
        ("SLURM_JOB_NODELIST", "n[1-2]"),
        ("SLURM_JOB_NUM_NODES", "2"),
        ("SLURM_STEP_ID", "0"),
        ("SLURM_STEP_NODELIST", "n[1-2]"),
        ("SLURM_STEP_TASKS_PER_NODE", "2(x2)"),
        ("SLURMD_NODENAME", "n2"),
        ("SLURM_LOCALID", "1"),
    ];
    let add = |node: Snapshot, &(name, value)| node.with_variable(name, value);
    step.iter().chain(changes).fold(Snapshot::new("host"), add)
}

fn answer(node: &Snapshot) -> Answer {
    Slurm::detect(node, &Request::default()).unwrap().into_answer().unwrap()
}

fn request(options: &[(&str, &str)]) -> Request {
    let options = options.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Request { options, ..Request::default() }
}

fn absence_warnings(node: &Snapshot, options: &[(&str, &str)]) -> String {
    match Slurm::detect(node, &request(options)) {
        Ok(Detection::Absent(absence)) => absence.warnings.concat(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn uneven_tasks_get_every_rank_once_and_agree_on_the_rest() {
    let mut ranks = Vec::new();
    let mut meetings = HashSet::new();
    for (name, local) in [("n1", "0"), ("n1", "1"), ("n1", "2"), ("n2", "0")] {
        let counts = ("SLURM_STEP_TASKS_PER_NODE", "3,1");
        let topology =
            answer(&task(&[counts, ("SLURMD_NODENAME", name), ("SLURM_LOCALID", local)])).topology;
        ranks.push(topology.position().unwrap().index);
        meetings.insert((topology.job_id.unwrap(), topology.coordinator.unwrap().to_string()));
    }
    assert_eq!(ranks, [0, 1, 2, 3]);
    assert_eq!(meetings.len(), 1);
}

#[test]
fn another_step_or_job_has_its_own_identity_and_port() {
    let first = answer(&task(&[])).topology;
    assert_eq!(first.job_id.as_deref(), Some("slurm-7.0"));
    for change in [("SLURM_STEP_ID", "1"), ("SLURM_JOB_ID", "8")] {
        let other = answer(&task(&[change])).topology;
        assert_ne!(other.job_id, first.job_id);
        assert_ne!(other.coordinator, first.coordinator);
    }
}

#[test]
fn a_job_without_a_step_suggests_srun_only_if_nodes_go_unused() {
    let script = ("SLURM_STEP_ID", "");
    let one_node = ("SLURM_JOB_NUM_NODES", "1");
    for changes in [
        &[script][..],
        &[("SLURM_STEP_ID", "4294967290")],
        &[("SLURM_STEP_ID", "-6")],
        &[("SLURM_STEP_NODELIST", "n[2-3]")],
        &[script, one_node, ("SLURM_HET_SIZE", "2")],
        &[script, one_node, ("SLURMD_NODENAME", "")],
    ] {
        assert!(absence_warnings(&task(changes), &[]).contains("srun muster"), "{changes:?}");
    }
    assert_eq!(absence_warnings(&task(&[script, one_node]), &[]), "");
    assert_eq!(absence_warnings(&task(&[script]), &[("nnodes", "1")]), "");
}

#[test]
fn a_terminal_on_a_step_of_several_tasks_is_warned_about() {
    assert_eq!(answer(&task(&[])).effects.warnings, [""; 0]);
    assert!(answer(&task(&[("SLURM_PTY_PORT", "4000")])).effects.warnings[0].contains("--pty"));
}

#[test]
fn gpus_are_private_when_a_task_sees_fewer_than_its_node_has() {
    for (on_node, visible, private, warnings) in [
        ("4", 4, false, 0),
        ("4", 2, true, 0),
        ("2", 1, true, 0),
        ("4", 0, false, 0),
        ("1", 1, false, 1),
        ("4", 3, true, 1),
    ] {
        let node = task(&[("SLURM_GPUS_ON_NODE", on_node)]).with_devices(DeviceKind::Cuda, visible);
        let Answer { topology, effects, .. } = answer(&node);
        let Position { private_devices, .. } = *topology.position().unwrap();
        assert_eq!((private_devices, effects.warnings.len()), (private, warnings), "{visible}");
    }
}

#[test]
fn unequal_gpus_are_refused_only_where_nothing_would_get_the_ranks_right() {
    let no_roll_call = ("no-roll-call", "true");
    for (asked, options, refused) in [
        ("5", &[no_roll_call][..], true),
        ("a100:4,v100:1", &[no_roll_call], true),
        ("a100:8", &[no_roll_call], false),
        ("5", &[no_roll_call, ("nproc-per-node", "1")], false),
        ("5", &[], false),
    ] {
        let node = task(&[
            ("SLURM_STEP_TASKS_PER_NODE", "1(x2)"),
            ("SLURM_LOCALID", "0"),
            ("SLURM_GPUS", asked),
            ("SLURM_GPUS_ON_NODE", "4"),
        ]);
        assert_eq!(
            Slurm::detect(&node, &request(options)).is_err(),
            refused,
            "{asked} {options:?}"
        );
    }
}
