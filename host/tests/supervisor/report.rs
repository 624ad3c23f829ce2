//! `--metric` and `--report`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::process::Signal;
use serde_json::json;

use super::new_rig;

#[test]
fn metrics_reach_the_summary_and_the_report() {
    let rig = new_rig();
    let flags =
        r"-n 2 --report r --metric loss=^loss=(\S+) --metric phase=in\s(\w+) --metric no=(zz)";
    let script =
        r"for n in 8 6 4 1; do printf 'loss=%s\r' $((n + MUSTER_RANK)); done; printf 'in eval' >&2";
    assert_eq!(rig.run(flags, script), 0);
    rig.assert_said(
        "  loss   1  █▆▄▁  4 values, 1.0 to 8.0\n  phase  eval\n  no     no line matched\n",
    );
    let metrics = &rig.json("r")["metrics"];
    let loss = json!({
        "name": "loss", "rank": 0, "count": 4, "last": 1.0, "min": 1.0, "max": 8.0,
        "samples": [8.0, 6.0, 4.0, 1.0],
    });
    assert_eq!(metrics[0], loss);
    assert_eq!((&metrics[1]["last"], &metrics[2]["last"]), (&json!("eval"), &json!(null)));
}

#[test]
fn the_report_has_the_plan_and_every_attempt_but_no_secret() {
    let rig = new_rig();
    let script = r#"[ $MUSTER_RANK = 0 ] && idle
        echo "bad login $HF_TOKEN $DB_PASSWORD" >&2; exit $((3 + MUSTER_ATTEMPT))"#;
    let flags =
        r"-n 2 --max-restarts 1 --report out/r --env DB_PASSWORD=hunter22 --metric m=login\s(\S+)";
    assert_eq!(rig.spawn(rig.muster(flags, script).env("HF_TOKEN", "hf_abcdef")).finish(), 4);

    let report = rig.json("out/r");
    assert_eq!([&report["version"], &report["status"]], [1, 4]);
    assert_eq!(report["plan"]["workers"][1]["env"]["RANK"], "1");
    let cause = report["cause"].as_str().unwrap();
    assert!(cause.starts_with("rank 1 on ") && cause.ends_with("\nbad login *** ***"));
    let attempts = report["attempts"].as_array().unwrap();
    assert_eq!(attempts.iter().map(|attempt| &attempt["status"]).collect::<Vec<_>>(), [3, 4]);
    assert_eq!(attempts[0]["failure"]["lines"], json!(["bad login *** ***"]));
    let workers = json!([
        {"rank": 0, "local_rank": 0, "device": null, "state": "stopped", "status": 143, "signal": "SIGTERM"},
        {"rank": 1, "local_rank": 1, "device": null, "state": "failed", "status": 4, "signal": null},
    ]);
    assert_eq!(attempts[1]["workers"], workers);
    let seconds = |value: &serde_json::Value| value["duration_seconds"].as_f64().unwrap();
    assert!(attempts.iter().map(seconds).sum::<f64>() < seconds(&report));
    assert!(attempts[0]["started_at"].as_f64() < attempts[1]["started_at"].as_f64());
    assert!(!rig.read("out/r").contains("hunter22") && !rig.read("out/r").contains("hf_abcdef"));
}

#[test]
fn every_ending_is_reported() {
    for (flags, script, signal, ending, status) in [
        ("", ":", None, "succeeded", 0),
        ("", "exit 9", None, "failed", 9),
        ("--timeout 0.1", "idle", None, "timed_out", 124),
        ("--hang-timeout 0.1", "idle", None, "hung", 124),
        ("--framework none-such", ":", None, "aborted", 125),
        ("", "ready; idle", Some(Signal::TERM), "stopped", 143),
        ("", "ready; idle", Some(Signal::KILL), "stopped", 137),
    ] {
        let rig = new_rig();
        let job = rig.start(&format!("--report r {flags}"), script);
        if let Some(signal) = signal {
            rig.wait_until_ready(1);
            job.signal(signal);
        }
        job.finish();
        let report = rig.json("r");
        assert_eq!((&report["ending"], &report["status"]), (&json!(ending), &json!(status)));
        assert_eq!(report["cause"].is_null(), status == 0);
    }
}

#[test]
fn a_report_replaces_the_old_file_whole_and_keeps_a_link_to_it() {
    let rig = new_rig();
    rig.touch("old");
    symlink("old", rig.path("link")).unwrap();
    // While it is open, no other file can be given its inode.
    let _old = fs::File::open(rig.path("old")).unwrap();
    let inode = || fs::metadata(rig.path("old")).unwrap().ino();
    let before = inode();
    assert_eq!(rig.run("--report link", ":"), 0);
    assert_ne!(inode(), before);
    assert_eq!(rig.json("old")["status"], 0);

    assert_eq!(rig.run("--report /dev/stdout", ":"), 0);
    assert_eq!(rig.json("stdout")["status"], 0);
}

#[test]
fn a_place_that_cannot_be_written_is_refused_before_any_worker_starts() {
    for (flag, path) in [("--report", "tmp"), ("--report", "stdout/r"), ("--log-dir", "stdout")] {
        let rig = new_rig();
        assert_eq!(rig.run(&format!("{flag} {path}"), "ready"), 125);
        assert_eq!(rig.read("stderr").matches(&format!("error: {flag}: ")).count(), 1);
        assert!(!rig.has("ready.0"));
    }
}

#[test]
fn a_long_secret_is_masked_before_its_line_is_cut() {
    let rig = new_rig();
    let mut command = rig.muster("--report r", r#"echo "key $AWS_SESSION_TOKEN" >&2; exit 1"#);
    assert_eq!(rig.spawn(command.env("AWS_SESSION_TOKEN", "madeup81mXw7".repeat(80))).finish(), 1);
    assert_eq!(rig.json("r")["attempts"][0]["failure"]["lines"], json!(["key ***"]));
}

#[test]
fn a_stopped_job_is_told_from_a_finished_one_only_on_request() {
    for (flags, status) in [("", 0), ("--stopped-status 75", 75)] {
        let rig = new_rig();
        let job = rig.start(&format!("--report r {flags}"), "trap 'exit 0' TERM; ready; idle");
        rig.wait_until_ready(1);
        job.signal(Signal::TERM);
        assert_eq!(job.finish(), status);
        let report = rig.json("r");
        assert_eq!((&report["ending"], &report["status"]), (&json!("stopped"), &json!(status)));
        let last_line = rig.read("stderr").lines().last().unwrap().to_owned();
        assert_eq!(last_line.contains("a stopped job exits 0"), status == 0, "{last_line}");
    }
    assert_eq!(new_rig().run("--stopped-status 75", ":"), 0);
    assert_eq!(new_rig().run("--stopped-status 75", "trap 'exit 3' TERM; kill $PPID; idle"), 3);
}

#[test]
fn an_earlier_runs_report_is_gone_before_the_workers_start() {
    let rig = new_rig();
    assert_eq!(rig.run("--report r", ":"), 0);
    assert_eq!(rig.run("--report r", "[ ! -e r ]"), 0);
}

#[test]
fn paths_can_name_the_node() {
    let rig = new_rig();
    assert_eq!(rig.run("--report ${hostname}/r${node_rank}.json --log-dir l${node_rank}", ":"), 0);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert!(rig.has(&format!("{host}/r0.json")) && rig.has("l0"));
}
