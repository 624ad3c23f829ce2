//! The system's, the user's and a named configuration file.

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Rig, flawed};
use crate::support::{self, finish};

const USER: &str = ".config/muster/config.toml";

fn plan(rig: &Rig, options: &[&str]) -> Command {
    let mut plan = rig.muster(&[&["plan", "--json"], options].concat());
    plan.env("MUSTER_SYSTEM_CONFIG", rig.path("system.toml"));
    plan
}

fn workers(mut plan: Command) -> Vec<Value> {
    finish(&mut plan).json()["workers"].as_array().unwrap().clone()
}

#[test]
fn a_flag_beats_the_named_file_then_the_users_then_the_systems() {
    let rig = Rig::platform();
    let count = |options| workers(plan(&rig, options)).len();
    rig.write("system.toml", "options.nproc-per-node = 2");
    assert_eq!(count(&[]), 2);
    rig.write(USER, "[options]\nnproc_per_node = '3'");
    rig.write("named.toml", "options.nproc-per-node = 4");
    assert_eq!(count(&[]), 3);
    assert_eq!(count(&["--config=named.toml"]), 4);
    assert_eq!(count(&["--config=named.toml", "-n5"]), 5);
    assert_eq!(count(&["--no-config"]), 1);
    assert_eq!(count(&["--no-config", "--config=named.toml"]), 4);
}

#[test]
fn a_file_beats_a_plugins_default() {
    let rig = Rig::platform();
    let count = || {
        let mut plan = plan(&rig, &[]);
        plan.env("PET_NPROC_PER_NODE", "2");
        workers(plan).len()
    };
    assert_eq!(count(), 2);
    rig.write(USER, "options.nproc-per-node = 3");
    assert_eq!(count(), 3);
}

#[test]
fn standalone_beats_a_configured_count_of_nodes() {
    let rig = Rig::platform();
    rig.write(USER, "options.nnodes = 2");
    assert_eq!(finish(&mut plan(&rig, &["--standalone"])).json()["topology"]["node_count"], 1);
}

#[test]
fn variables_from_all_sources_add_up() {
    let rig = Rig::platform();
    rig.write("system.toml", "options.env = ['A=system', 'B=system', 'C=system']");
    rig.write(USER, "[options.env]\nB = 1\nC = true");
    let env = &workers(plan(&rig, &["--env=C=flag"]))[0]["env"];
    assert_eq!([&env["A"], &env["B"], &env["C"]], ["system", "1", "flag"]);
}

#[test]
fn numbers_and_dates_arrive_as_they_were_written() {
    let rig = Rig::platform();
    let options = "python = 3.10\nrdzv-id = 2024_01_05\nmaster-port = 29_600";
    let env = "VERSION = 3.10\nRATE = 1e-4\nMASK = 0xFF\nDAY = 2024-01-05\nONE = ['a']";
    rig.write(USER, format!("[options]\n{options}\n[options.env]\n{env}"));
    let worker = &workers(plan(&rig, &["train.py"]))[0];
    assert_eq!(worker["argv"][0], "3.10");
    for (name, value) in [
        ("VERSION", "3.10"),
        ("RATE", "1e-4"),
        ("MASK", "0xFF"),
        ("DAY", "2024-01-05"),
        ("ONE", "a"),
        ("TORCHELASTIC_RUN_ID", "2024_01_05"),
        ("MASTER_PORT", "29600"),
    ] {
        assert_eq!(worker["env"][name], value);
    }
}

#[test]
fn a_file_can_choose_the_devices() {
    let rig = Rig::platform();
    rig.write("node.json", support::snapshot(json!({}), 4).to_string());
    rig.write("named.toml", "options.devices = 'none'");
    assert_eq!(workers(plan(&rig, &["--snapshot=node.json"])).len(), 4);
    assert_eq!(workers(plan(&rig, &["--snapshot=node.json", "--config=named.toml"])).len(), 1);
}

#[test]
fn a_replay_reads_only_the_file_that_it_names() {
    let rig = Rig::platform();
    rig.write("node.json", support::snapshot(json!({}), 0).to_string());
    rig.write(USER, "not TOML");
    finish(&mut plan(&rig, &["--snapshot=node.json"])).exited(0);
    finish(&mut plan(&rig, &[])).exited(125).said(&[USER, "line 1"]);
}

#[test]
fn a_plugin_is_found_beside_its_file_pinned_and_granted() {
    let rig = Rig::platform();
    let entry = format!("path = '../../plugin.wasm'\nsha256 = '{}'", rig.digest);
    let set_path = || finish(plan(&rig, &[]).env("DEED", "set").env("OBJECT", "PATH"));
    rig.write(USER, format!("[[plugin]]\n{entry}"));
    set_path().exited(125).said(&["has not been granted"]);
    rig.write(USER, format!("[[plugin]]\n{entry}\ngrant = ['sets.variables']"));
    assert_eq!(set_path().json()["workers"][0]["env"]["PATH"], "value");

    rig.write("plugin.wasm", flawed("platform", "changed"));
    set_path().exited(125).said(&["plugin.wasm: its digest is", &rig.digest]);
}

#[test]
fn a_stronger_source_hides_a_plugin_but_does_not_inherit_its_grant() {
    let rig = Rig::platform();
    let digest = &rig.digest;
    rig.write(USER, format!("plugin = [{{ path = '~/plugin.wasm', sha256 = '{digest}', grant = ['sets.variables'] }}]"));
    rig.write("newer.wasm", flawed("platform", "traps"));
    let mut newer = plan(&rig, &["--plugin=newer.wasm"]);
    finish(newer.env("DEED", "set").env("OBJECT", "PATH"))
        .exited(125)
        .said(&["inspect newer.wasm"]);
    finish(newer.arg("--plugin=plugin.wasm")).exited(125).said(&["are both platform unruly"]);
}

#[test]
fn a_mistake_is_refused_with_its_file() {
    let rig = Rig::platform();
    for (text, phrase) in [
        ("\n\n[option]", "line 3: unknown field `option`"),
        ("options.nodes = 2", "there is no option `nodes`"),
        ("options.timeout = 'soon'", "'soon'"),
        ("options.timeout = ['1m', '2m']", "one value"),
        ("options.env.HCA = ['a', 'b']", "`env.HCA` is a list"),
        ("options.env.HCA = []", "`env.HCA` is a list"),
        ("options.set.a.b = [1, 2]", "`set.a.b` is a list"),
        ("options.env.'A=B' = 'c'", "has `=` in it"),
        ("options.log-dir = false", "`log-dir` takes a value, not false"),
        ("options.python.version = 3", "`python` takes no table"),
        ("\r\r[option]", "line 3: unknown field `option`"),
        ("options.plugin = 'plugin.wasm'", "there is no option `plugin`"),
        ("[[plugin]]\npath = 'plugin.wasm'\ngrant = ['replace']", "no `sha256`"),
        ("[[plugin]]\npath = 'plugin.wasm'\nsha256 = 'abc'", "64 hexadecimal digits"),
        ("[[plugin]]\npath = 'missing.wasm'", "missing.wasm"),
    ] {
        rig.write("named.toml", text);
        rig.finish(&["run", "--config=named.toml", "true"])
            .exited(125)
            .said(&["named.toml", phrase]);
    }
    let missing = rig.finish(&["run", "--config=missing.toml", "--report=report.json", "true"]);
    missing.exited(125).said(&["missing.toml"]);
    assert!(fs::read_to_string(rig.path("report.json")).unwrap().contains("missing.toml"));
}

#[test]
fn a_file_is_read_as_editors_save_it() {
    let rig = Rig::platform();
    let text = "\u{feff}[options]\r\nnproc-per-node = 2\r\n";
    for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()]
    {
        rig.write(USER, bytes);
        assert_eq!(workers(plan(&rig, &[])).len(), 2);
    }
    rig.write(USER, "# Three.\r[options]\rnproc-per-node = 3\r");
    assert_eq!(workers(plan(&rig, &[])).len(), 3);
}

#[test]
fn drop_in_files_that_cannot_be_read_are_not_passed_over() {
    const NOBODY: u32 = 65534;
    let rig = Rig::platform();
    let set_mode = |path, mode| fs::set_permissions(rig.path(path), Permissions::from_mode(mode));
    rig.write("config.d/site.toml", "[options]\nnproc-per-node = 3\n");
    set_mode(".", 0o755).unwrap();
    // By descriptor, since another user may not be able to enter the build directory.
    let binary = fs::File::open(support::MUSTER).unwrap();
    for mode in [0o111, 0o444] {
        set_mode("config.d", mode).unwrap();
        let mut plan = Command::new(format!("/proc/self/fd/{}", binary.as_raw_fd()));
        plan.args(["plan", "train.py"]).env_clear().current_dir("/");
        plan.env("MUSTER_SYSTEM_CONFIG", rig.path("config.toml"));
        if rustix::process::geteuid().is_root() {
            plan.uid(NOBODY).gid(NOBODY);
        }
        finish(&mut plan).exited(125).said(&["config.d: it cannot be read", "chmod a+rx"]);
    }
    set_mode("config.d", 0o755).unwrap();
}

#[test]
fn a_standing_file_that_anyone_can_write_is_refused() {
    let rig = Rig::platform();
    rig.write("system.toml", "");
    fs::set_permissions(rig.path("system.toml"), Permissions::from_mode(0o666)).unwrap();
    finish(&mut plan(&rig, &[])).exited(125).said(&["any user can write", "chmod o-w"]);
}
