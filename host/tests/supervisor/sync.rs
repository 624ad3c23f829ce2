//! `muster sync`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::new_rig;
use crate::rig::{MUSTER, Rig};

/// A rig whose workers can call `./muster`.
fn rig_with_muster() -> Rig {
    let rig = new_rig();
    symlink(MUSTER, rig.path("muster")).unwrap();
    rig
}

#[test]
fn nobody_passes_a_barrier_before_the_last_has_come() {
    let rig = rig_with_muster();
    let script = "[ $MUSTER_RANK = 2 ] && await ready.0 ready.1 && sleep 0.2
        ready; ./muster sync barrier go && echo ready.*";
    assert_eq!(rig.run("-n 3", script), 0);
    let expected = [0, 1, 2].map(|rank| format!("[{rank}] ready.0 ready.1 ready.2"));
    assert_eq!(rig.sorted_lines("stdout"), expected);
}

#[test]
fn values_come_from_an_argument_or_from_standard_input() {
    let rig = rig_with_muster();
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    fs::write(rig.path("data.1"), &bytes).unwrap();
    fs::write(rig.path("data.0"), "ignored").unwrap();
    let script = "set -e
        ./muster sync broadcast --from 1 data < data.$MUSTER_RANK > copy.$MUSTER_RANK
        echo $(./muster sync gather ranks -$MUSTER_RANK) $(./muster sync broadcast a x$MUSTER_RANK)";
    assert_eq!(rig.run("-n 2", script), 0);
    assert_eq!(rig.sorted_lines("stdout"), ["[0] -0 -1 x0", "[1] -0 -1 x0"]);
    assert!(["copy.0", "copy.1"].iter().all(|copy| fs::read(rig.path(copy)).unwrap() == bytes));
}

#[test]
fn a_worker_that_left_or_called_another_name_is_named() {
    for (other, words) in [
        ("exit 0", "`barrier a` failed: rank 1 exited with status 0"),
        ("./muster sync barrier b", "called `barrier b`"),
        ("./muster sync gather a x", "called `gather a`"),
    ] {
        let rig = rig_with_muster();
        let script = format!(
            "if [ $MUSTER_RANK = 0 ]; then ./muster sync barrier a; else {other} 2> other; :; fi"
        );
        assert_eq!(rig.run("-n 2", &script), 125, "{other}");
        rig.assert_said(words);
    }
}

#[test]
fn a_restart_forgets_the_exchange_that_was_under_way() {
    let rig = rig_with_muster();
    let script = "[ $MUSTER_ATTEMPT$MUSTER_RANK = 01 ] && await ready.0 && sleep 0.1 && exit 3
        ready; values=$(./muster sync gather attempt $MUSTER_ATTEMPT) && echo $values";
    assert_eq!(rig.run("-n 2 --max-restarts 1", script), 0);
    assert_eq!(rig.sorted_lines("stdout"), ["[0] 1 1", "[1] 1 1"]);
}

#[test]
fn a_call_that_came_while_no_descriptor_was_free_is_answered_later() {
    let rig = rig_with_muster();
    let job = rig.start("-n 2", "ready; await go; : > calling; ./muster sync barrier a");
    rig.wait_until_ready(2);
    let supervisor = job.supervisor();
    // These descriptors last the whole job, unlike some of those that start a worker. A still
    // lower limit could make the supervisor's `poll` fail.
    let lasting = 8;
    assert!((0..lasting).all(|fd| Path::new(&format!("/proc/{supervisor}/fd/{fd}")).is_symlink()));
    let none_free = Rlimit { current: Some(lasting), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(Some(supervisor), Resource::Nofile, none_free).unwrap();
    rig.touch("go");
    rig.wait_until("the call", || rig.has("calling"));
    // Nothing shows that muster has tried to accept the call.
    thread::sleep(Duration::from_millis(500));
    prlimit(Some(supervisor), Resource::Nofile, usual).unwrap();
    assert_eq!(job.finish(), 0);
}

#[test]
fn outside_a_job_the_caller_is_the_only_worker() {
    let rig = new_rig();
    for (line, status, output) in [
        ("barrier a", 0, ""),
        ("broadcast a value", 0, "value\n"),
        ("gather a value", 0, "value\n"),
        ("broadcast --from 1 a value", 125, ""),
        ("barrier two\nlines", 125, ""),
    ] {
        let job = rig.spawn(rig.program(MUSTER).arg("sync").args(line.split(' ')));
        assert_eq!((job.finish(), &*rig.read("stdout")), (status, output), "{line}");
    }
}

#[test]
fn too_large_a_value_is_refused() {
    let rig = rig_with_muster();
    assert_eq!(rig.run("-n 2", "head -c 17000000 /dev/zero | ./muster sync gather a"), 125);
    rig.assert_said("over the limit of 16 MiB");
}
