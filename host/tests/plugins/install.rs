//! Installing from a file, and jobs on a node where a configured plugin is broken.
//! `tests/test_registry.py` has the registries.

use std::fs;
use std::process::Command;

use crate::rig::{EVERYTHING, Rig, digest, flawed};
use crate::support::{Finished, finish};

const DROP_IN: &str = "etc/config.d/platform-unruly.toml";

fn muster(rig: &Rig, arguments: &[&str]) -> Command {
    let mut command = rig.muster(arguments);
    command.env("MUSTER_SYSTEM_CONFIG", rig.path("etc/config.toml"));
    command
}

fn install(rig: &Rig, arguments: &[&str]) -> Finished {
    finish(&mut muster(rig, &[&["plugin", "install", "--system"], arguments].concat()))
}

fn installed() -> Rig {
    let rig = Rig::platform();
    install(&rig, &["plugin.wasm", "--grant", EVERYTHING]).exited(0);
    rig
}

fn digest_in_use(rig: &Rig) -> String {
    let plan = finish(&mut muster(rig, &["plan", "--json"])).json();
    plan["plugins"][0]["sha256"].as_str().unwrap().into()
}

fn plan_elsewhere(rig: &Rig, options: &[&str]) -> Finished {
    finish(muster(rig, &[&["plan"], options].concat()).env_remove("UNRULY_HOSTS"))
}

#[test]
fn an_installed_plugin_is_granted_and_compiled_for_every_user_until_it_is_removed() {
    let rig = installed();
    let mut plan = muster(&rig, &["plan", "--json", "--verbose"]);
    let plan = finish(
        plan.env("MUSTER_CACHE_DIR", rig.path("new")).env("DEED", "set").env("OBJECT", "PATH"),
    );
    assert!(!plan.stderr.contains("compiling"), "{}", plan.stderr);
    assert_eq!(plan.json()["workers"][0]["env"]["PATH"], "value");

    let remove = |flags: &[&str]| finish(muster(&rig, &["plugin", "remove", "unruly"]).args(flags));
    remove(&[]).exited(125).said(&["pass --system"]);
    remove(&["--system"]).exited(0);
    assert_eq!(finish(&mut muster(&rig, &["plan", "--json"])).json()["platform"], "local");
}

#[test]
fn an_upgrade_keeps_the_grant_and_never_widens_it() {
    let (rig, newer) = (installed(), flawed("platform", "newer"));
    rig.write("newer.wasm", &newer);
    install(&rig, &["newer.wasm", "--grant=reads.paths"])
        .exited(125)
        .said(&["run any program", "sets.steps"]);
    install(&rig, &["newer.wasm", &rig.grant(EVERYTHING)]).exited(125).said(&["it is for sha256:"]);
    install(&rig, &["newer.wasm", "--key=open/file"]).exited(125).said(&["no public key"]);
    assert_eq!(digest_in_use(&rig), rig.digest);
    install(&rig, &["newer.wasm"]).exited(0);
    assert_eq!(digest_in_use(&rig), digest(&newer));
}

#[test]
fn a_job_that_starts_during_an_upgrade_gets_one_version_or_the_other() {
    let (rig, newer) = (installed(), flawed("platform", "newer"));
    rig.write("newer.wasm", &newer);
    std::thread::scope(|scope| {
        let upgrades = scope.spawn(|| {
            ["newer.wasm", "plugin.wasm"]
                .repeat(8)
                .iter()
                .for_each(|file| drop(install(&rig, &[file]).exited(0)));
        });
        while !upgrades.is_finished() {
            assert!([rig.digest.clone(), digest(&newer)].contains(&digest_in_use(&rig)));
        }
    });
}

#[test]
fn a_lost_file_stops_only_the_jobs_of_its_platform() {
    let rig = installed();
    fs::remove_file(rig.path(&DROP_IN.replace("toml", &format!("{}.wasm", rig.digest)))).unwrap();
    finish(&mut muster(&rig, &["run", "true"]))
        .exited(125)
        .said(&["cannot be read", "UNRULY_HOSTS is set"]);
    finish(&mut muster(&rig, &["plan", "--platform=unruly"]))
        .exited(125)
        .said(&["cannot be loaded"]);
    plan_elsewhere(&rig, &[]).exited(0).said(&["going on without a plugin"]);
    install(&rig, &["plugin.wasm"]).exited(0);
    assert_eq!(digest_in_use(&rig), rig.digest);
}

#[test]
fn a_changed_file_stops_only_the_jobs_of_its_platform() {
    let rig = Rig::platform();
    rig.write(
        "etc/config.toml",
        format!("[[plugin]]\npath = '../plugin.wasm'\nsha256 = '{:064}'", 0),
    );
    finish(&mut muster(&rig, &["plan"])).exited(125).said(&["its digest is"]);
    plan_elsewhere(&rig, &[]).exited(0).said(&["going on without a plugin"]);
}

#[test]
fn an_entry_of_which_nothing_is_known_never_leaves_a_node_to_train_alone() {
    let rig = Rig::platform();
    rig.write("etc/config.toml", "[[plugin]]\npath = 'missing.wasm'");
    plan_elsewhere(&rig, &[]).exited(125).said(&["missing.wasm", "--platform local"]);
    plan_elsewhere(&rig, &["--framework=acme", "--nnodes=1"]).exited(125).said(&["missing.wasm"]);
    for options in [
        &["--platform=local"][..],
        &["--nnodes=1"],
        &["--nnodes=2", "--node-rank=1", "--master-addr=a"],
    ] {
        plan_elsewhere(&rig, options).exited(0).said(&["going on without a plugin"]);
    }
}

#[test]
fn nodes_with_two_versions_of_a_plugin_are_refused_with_both() {
    let (rig, newer) = (Rig::new(&crate::rig::fixture("framework")), flawed("framework", "newer"));
    rig.write("newer.wasm", &newer);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let node = |rank: &str, file: &str| {
        let mut run =
            rig.muster(&["run", "--framework=unruly", "--nnodes=2", "--master-addr=127.0.0.1"]);
        finish(run.args([
            "--master-port",
            &port.to_string(),
            "--node-rank",
            rank,
            "--plugin",
            file,
            "true",
        ]))
    };
    let both = std::thread::scope(|scope| {
        let first = scope.spawn(|| node("0", "plugin.wasm"));
        [node("1", "newer.wasm"), first.join().unwrap()]
    });
    for finished in both {
        finished.exited(125).said(&[
            "the framework's plugin",
            &rig.digest[..12],
            &digest(&newer)[..12],
        ]);
    }
}
