//! muster obeys signals and `--timeout` while a file, a lock or its fork server holds it up.

use std::fs::{self, File};

use rustix::process::Signal;
use sha2::{Digest, Sha256};

use crate::rig::{Rig, StartMethod, send, status_field};

#[test]
fn a_report_that_blocks_is_given_up() {
    for (flags, signal) in
        [("--timeout 1", None), ("", Some(Signal::TERM)), ("", Some(Signal::KILL))]
    {
        let rig = Rig::new(StartMethod::Spawn);
        assert!(rig.program("mkfifo").arg("r").status().unwrap().success());
        let job = rig.start(&format!("--report r {flags}"), "ready; exit 3");
        rig.wait_for_text("stderr", "exited with status 3");
        signal.into_iter().for_each(|signal| job.signal(signal));
        assert_eq!(job.finish(), if signal == Some(Signal::KILL) { -9 } else { 3 });
        rig.assert_said("is blocked");
    }
}

#[test]
fn a_wait_for_the_caches_lock_ends_with_the_timeout() {
    let rig = Rig::new(StartMethod::Spawn);
    let plugin =
        fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/dist/framework-none.wasm")).unwrap();
    fs::write(rig.path("p.wasm"), &plugin).unwrap();
    let grant = format!("replace@sha256:{:x}", Sha256::digest(&plugin));
    let run = |flags| {
        let flags = format!("--plugin p.wasm --grant {grant} --framework none --report r {flags}");
        rig.spawn(rig.muster(&flags, ":").env("MUSTER_CACHE_DIR", rig.path("cache"))).finish()
    };
    assert_eq!(run(""), 0);
    let mut locks = Vec::new();
    for entry in fs::read_dir(rig.path("cache/compiled")).unwrap().map(|it| it.unwrap().path()) {
        match entry.extension().is_some_and(|extension| extension == "lock") {
            true => locks.push(File::open(entry).unwrap()),
            false => fs::remove_file(entry).unwrap(),
        }
    }
    locks.iter().for_each(|lock| lock.lock().unwrap());
    assert_eq!(run("--timeout 0.5"), 124);
    assert_eq!(rig.json("r")["ending"], "timed_out");
}

#[test]
fn a_stuck_fork_server_does_not_hold_up_a_stop() {
    let rig = Rig::new(StartMethod::Fork);
    let job = rig.start("-n 8 --max-restarts 1 --report r", "ready; await fail; exit 3");
    rig.wait_until_ready(8);
    let (workers, supervisor) = (rig.worker_processes(), job.supervisor().to_string());
    let is_server = |pid: &_| {
        !workers.contains(pid)
            && status_field(*pid, "PPid") == supervisor
            && status_field(*pid, "Name").starts_with("python")
    };
    rig.processes().into_iter().filter(is_server).for_each(|pid| send(pid, Signal::STOP));
    rig.touch("fail");
    rig.wait_for_text("stderr", "restarting now");
    job.signal(Signal::TERM);
    assert_ne!(job.finish(), 0);
    assert_eq!(rig.json("r")["ending"], "stopped");
    assert!(!rig.read("stderr").contains("spawning rank"));
}
