//! Restarts and time limits.

use std::io;
use std::process::Stdio;

use rustix::process::Signal;

use super::new_rig;

#[test]
fn a_restart_begins_when_every_old_process_is_gone() {
    let rig = new_rig();
    let script = r#"
        echo $MUSTER_ATTEMPT $TORCHELASTIC_RESTART_COUNT
        for old in $(cat pids.$((MUSTER_ATTEMPT - 1)) 2> /dev/null); do
            kill -0 $old 2> /dev/null && exit 126
        done
        [ $MUSTER_ATTEMPT = 2 ] && exit
        trap '' TERM; setsid sleep 1000 &
        echo $$ $! >> pids.$MUSTER_ATTEMPT; : > up.$MUSTER_ATTEMPT.$MUSTER_RANK
        [ $MUSTER_RANK = 0 ] && idle
        await up.$MUSTER_ATTEMPT.0; exit 5"#;
    assert_eq!(rig.run("-n 2 --max-restarts 5 --shutdown-timeout 0.1", script), 0);
    let attempts = ["[0] 0 0", "[0] 1 1", "[0] 2 2", "[1] 0 0", "[1] 1 1", "[1] 2 2"];
    assert_eq!(rig.sorted_lines("stdout"), attempts);
    rig.assert_said("restarting now (restart 1 of 5)");
    rig.assert_said("restarting in 250ms (restart 2 of 5)");
    rig.assert_said("succeeded after 3 attempts");
}

#[test]
fn when_restarts_run_out_the_status_is_the_last_failures() {
    assert_eq!(new_rig().run("--max-restarts 2", "exit $((10 + MUSTER_ATTEMPT))"), 12);
}

#[test]
fn some_statuses_rule_out_a_restart() {
    let rig = new_rig();
    let flags = "--max-restarts 9 --no-restart-on 3,11";
    assert_eq!(rig.run(flags, "exit $((10 + MUSTER_ATTEMPT))"), 11);
    rig.assert_said("status 11 rules out a restart");
}

#[test]
fn a_signal_ends_a_crash_loop() {
    let rig = new_rig();
    let job = rig.start("--max-restarts 1000", "trap '' TERM; exit 6");
    rig.wait_for_text("stderr", "restarting in 1s");
    job.signal(Signal::TERM);
    assert_eq!(job.finish(), 6);
}

#[test]
fn the_timeout_gives_124_however_the_workers_leave() {
    let rig = new_rig();
    let script = "trap 'exit 0' TERM; while :; do echo busy; sleep 0.05; done";
    assert_eq!(rig.run("-n 2 --timeout 0.5 --max-restarts 3", script), 124);
    rig.assert_said("--timeout");
    assert!(!rig.read("stderr").contains("restarting"));
}

#[test]
fn a_hang_fails_the_job_or_restarts_it() {
    let rig = new_rig();
    assert_eq!(rig.run("-n 2 --hang-timeout 0.3", "idle"), 124);
    rig.assert_said("the job hung");

    let script = "[ $MUSTER_ATTEMPT -gt 0 ] || idle";
    assert_eq!(rig.run("-n 2 --hang-timeout 0.5 --max-restarts 9", script), 0);
    rig.assert_said("restarting now");
}

#[test]
fn output_from_any_rank_is_no_hang_even_if_it_is_not_shown() {
    let script = "[ $MUSTER_RANK = 0 ] && await done && exit
        for tick in $(seq 30); do printf .; sleep 0.1; done; : > done";
    assert_eq!(new_rig().run("-n 2 --hang-timeout 2 --ranks-filter 0", script), 0);
}

#[test]
fn blocked_output_is_no_hang() {
    let rig = new_rig();
    let mut command = rig.muster("--hang-timeout 2", "ready; head -c 9000000 /dev/zero");
    let mut job = rig.spawn(command.stdout(Stdio::piped()));
    rig.wait_until_ready(1);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let read = io::copy(&mut job.child.stdout.take().unwrap(), &mut io::sink()).unwrap();
    assert_eq!((read, job.finish()), (9_000_000, 0));
}

#[test]
fn json_logs_name_each_event_and_verbose_ones_show_the_decisions() {
    let rig = new_rig();
    assert_eq!(
        rig.run("-v --log-format json --max-restarts 1 --standby off", "[ $MUSTER_ATTEMPT = 1 ]"),
        0
    );
    let stderr = rig.read("stderr");
    let lines = stderr.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let events: Vec<_> =
        lines.filter_map(|line| Some(line["event"].as_str()?.to_owned())).collect();
    let attempt = ["planning", "attempt_started", "worker_exited", "attempt_ended"];
    let expected =
        [&attempt[..], &["attempt_failed", "restarting"], &attempt, &["attempts", "goodput"]]
            .concat();
    // Starting a fork server is a step, whose process exits first.
    assert_eq!(events[events.len() - expected.len()..], expected);
}
