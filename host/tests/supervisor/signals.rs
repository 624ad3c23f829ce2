//! Signals to muster.

use rustix::process::Signal;

use super::new_rig;
use crate::rig::{MUSTER, send, status_field};

const DEAF: &str = "trap 'echo heard' TERM INT; ready; idle";

#[test]
fn a_stop_signal_is_passed_on_as_it_is_and_the_status_is_the_workers_own() {
    let signals = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];
    for (signal, (name, status)) in
        signals.into_iter().zip([("TERM", 0), ("INT", 3), ("HUP", 0), ("QUIT", 9)])
    {
        let rig = new_rig();
        let script = format!("trap 'echo saved; exit {status}' {name}; ready; await never");
        let job = rig.start("-n 2 --max-restarts 3", &script);
        rig.wait_until_ready(2);
        job.signal(signal);
        assert_eq!(job.finish(), status);
        assert_eq!(rig.sorted_lines("stdout"), ["[0] saved", "[1] saved"]);
        rig.assert_said(&format!("stopped by SIG{name}"));
    }
}

#[test]
fn workers_that_outstay_the_grace_period_are_killed() {
    let rig = new_rig();
    let job = rig.start("-n 2 --shutdown-timeout 0.3", DEAF);
    rig.wait_until_ready(2);
    job.signal(Signal::TERM);
    assert_eq!(job.finish(), 137);
    rig.assert_said("--shutdown-timeout of 300ms ran out");
}

#[test]
fn a_second_interrupt_kills_at_once() {
    let rig = new_rig();
    let job = rig.start("-n 2 --shutdown-timeout 1h", DEAF);
    rig.wait_until_ready(2);
    job.signal(Signal::INT);
    rig.wait_for_text("stdout", "heard");
    job.signal(Signal::INT);
    assert_eq!(job.finish(), 137);
}

#[test]
fn one_interrupt_to_both_of_musters_processes_counts_once() {
    let rig = new_rig();
    let job = rig.start("-n 2", "trap 'await saved; exit 0' INT; ready; await never");
    rig.wait_until_ready(2);
    [job.supervisor(), job.guard()].into_iter().for_each(|pid| send(pid, Signal::INT));
    rig.wait_for_text("stderr", "waiting up to");
    rig.touch("saved");
    assert_eq!(job.finish(), 0);
}

#[test]
fn a_trainer_under_a_wrapper_script_gets_the_whole_grace_period() {
    let rig = new_rig();
    let job = rig.start("-n 1", "(trap 'await go; : > saved; exit' TERM; ready; idle); echo after");
    rig.wait_until_ready(1);
    job.signal(Signal::TERM);
    rig.wait_for_text("stderr", "waiting up to");
    rig.touch("go");
    assert_eq!(job.finish(), 143);
    assert!(rig.has("saved"));
}

#[test]
fn user_signals_reach_the_workers_but_not_their_children_and_the_job_goes_on() {
    let rig = new_rig();
    let script = "trap 'echo one' USR1; trap 'echo two' USR2; sleep 1000 & ready; await done; \
        kill $!; wait $!; [ $? = 143 ]";
    let job = rig.start("-n 2", script);
    rig.wait_until_ready(2);
    job.signal(Signal::USR1);
    job.signal(Signal::USR2);
    rig.wait_until("four lines", || rig.sorted_lines("stdout").len() == 4);
    rig.touch("done");
    assert_eq!(job.finish(), 0);
    assert_eq!(rig.sorted_lines("stdout"), ["[0] one", "[0] two", "[1] one", "[1] two"]);
}

#[test]
fn signals_to_handle_chooses_those_that_end_the_job() {
    let rig = new_rig();
    let job = rig.start("-n 1 --signals-to-handle SIGTERM,SIGUSR1", DEAF);
    rig.wait_until_ready(1);
    job.signal(Signal::INT);
    rig.wait_for_text("stdout", "heard");
    job.signal(Signal::USR1);
    assert_eq!(job.finish(), 138);
    rig.assert_said("stopped by SIGUSR1");
}

#[test]
fn under_nohup_a_hangup_changes_nothing() {
    let rig = new_rig();
    let script = "trap 'exit 0' USR2; kill -HUP $$; ready; await never";
    let job = rig.spawn(rig.program("nohup").arg(MUSTER).args(rig.arguments("-n 1", script)));
    rig.wait_until_ready(1);
    send(job.supervisor(), Signal::HUP);
    job.signal(Signal::HUP);
    job.signal(Signal::USR2);
    assert_eq!(job.finish(), 0);
    assert!(!rig.read("stderr").contains("SIGHUP"));
}

#[test]
fn workers_start_with_no_signal_blocked_or_ignored() {
    let rig = new_rig();
    let mut command = rig.program("env");
    command.args(["--default-signal", "--ignore-signal=CHLD", "--block-signal=TERM", MUSTER]);
    command.args(rig.arguments_for("", &["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]));
    assert_eq!(rig.spawn(&mut command).finish(), 0);
    for line in rig.sorted_lines("stdout") {
        let mask = u64::from_str_radix(line.split_whitespace().last().unwrap(), 16).unwrap();
        // The C library keeps signals 32 and 33 for itself.
        assert_eq!(mask & 0x7fff_ffff, 0, "{line}");
    }
    assert_eq!(rig.sorted_lines("stdout").len(), 2);
}

#[test]
fn suspension_stops_the_workers_and_the_hang_clock() {
    let rig = new_rig();
    let job =
        rig.start("-n 2 --hang-timeout 2", "ready; until [ -e done ]; do echo; sleep 0.05; done");
    rig.wait_until_ready(2);
    job.signal(Signal::TSTP);
    let is_stopped = |pid| status_field(pid, "State") == "T";
    // A shell that is stopped in the middle of `vfork` shows as waiting for its child.
    let is_held = |pid| is_stopped(pid) || status_field(pid, "State") == "D";
    rig.wait_until("all to stop", || {
        is_stopped(job.guard()) && rig.worker_processes().into_iter().all(is_held)
    });
    std::thread::sleep(std::time::Duration::from_millis(2500));
    rig.touch("done");
    job.signal(Signal::CONT);
    assert_eq!(job.finish(), 0);
}
