//! What no grant allows. Each ends in an error that names the plugin, within the rig's caps.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};
use wasm_encoder::{ComponentSection, CustomSection};
use wit_component::{ComponentEncoder, DecodedWasm, StringEncoding};

use crate::rig::{self, EVERYTHING, Rig, note};
use crate::support::{self, Finished};

#[track_caller]
fn refused(rig: &Rig, deed: &str, object: &str, phrase: &str) -> Finished {
    let finished = rig.attempt(deed, object, &[&rig.grant(EVERYTHING)]);
    assert!(finished.stderr.len() < 4_000, "{deed}: {} bytes", finished.stderr.len());
    finished.exited(125).said(&["error: platform unruly: ", phrase])
}

#[test]
fn an_endless_loop_runs_out_of_fuel() {
    refused(&Rig::platform(), "loop", "", "fuel budget");
}

#[test]
fn greed_of_each_kind_meets_its_limit() {
    let rig = Rig::platform();
    refused(&rig, "hoard", "", "more than its 256 MiB of memory");
    refused(&rig, "recurse", "", "overflowed its stack");
    refused(&rig, "answer-hugely", "", "answer is larger than the limit of 16 MiB");
    refused(&rig, "flood-log", "", "logged more than 64 KiB");
    refused(&rig, "pester", "", "too many questions");
}

#[test]
fn a_panic_is_shown_with_its_place() {
    refused(&Rig::platform(), "panic", "oh no", "it crashed").said(&["deeds.rs", "oh no"]);
}

/// A platform whose `detect` is these instructions, for what Rust will not compile to.
pub fn assembled(instructions: &str) -> Vec<u8> {
    let module = format!(
        r#"(module
            (memory (export "memory") 1)
            (table 1 funcref)
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) i32.const 1024)
            (func (export "detect") (param i32) (result i32) {instructions} unreachable))"#
    );
    let mut module = wat::parse_str(module).unwrap();
    let DecodedWasm::Component(resolve, world) =
        wit_component::decode(&rig::fixture("platform")).unwrap()
    else {
        panic!("the fixture is a component");
    };
    wit_component::embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)
        .unwrap();
    with_manifest(ComponentEncoder::default().module(&module).unwrap().encode().unwrap())
}

pub fn with_manifest(mut component: Vec<u8>) -> Vec<u8> {
    let manifest = "name = 'unruly'\nversion = '1'\nkind = 'platform'\ndescription = ''";
    CustomSection { name: "muster-manifest".into(), data: manifest.as_bytes().into() }
        .append_to_component(&mut component);
    component
}

#[test]
fn a_table_counts_as_memory() {
    let bomb = assembled("(loop (drop (table.grow (ref.null func) (i32.const 1000000))) (br 0))");
    refused(&Rig::new(&bomb), "", "", "more than its 256 MiB of memory");
}

#[test]
fn a_loop_of_slow_instructions_ends_too() {
    let slow = assembled("(loop (drop (memory.grow (i32.const 0))) (br 0))");
    refused(&Rig::new(&slow), "", "", "ran past its");
}

#[test]
fn no_path_leads_out_of_the_manifest() {
    let rig = Rig::platform();
    rig.write("private", "outside");
    symlink("../private", rig.path("open/link")).unwrap();
    symlink("..", rig.path("open/up")).unwrap();
    let inside = rig.attempt("read-file", &rig.text_path("open/file"), &[&rig.grant(EVERYTHING)]);
    assert_eq!(note(inside), r#"Some("inside")"#);

    for path in ["private", "open/../private", "open/link", "open/up/private"] {
        refused(&rig, "read-file", &rig.text_path(path), "does not allow under `reads.paths`");
    }
    refused(&rig, "list", &rig.text_path("open/up"), "does not allow under `reads.paths`");
    for path in ["private", "open/link", "open/up/new"] {
        refused(&rig, "write", &rig.text_path(path), "does not allow under `sets.files`");
    }
    refused(&rig, "write", &rig.text_path("open/missing/../up/new"), "holds `..`");
}

#[test]
fn a_link_to_a_missing_file_is_not_written_through() {
    let rig = Rig::platform();
    symlink("../planted", rig.path("open/dangling")).unwrap();
    let mut run = rig.muster(&["run", "--plugin=plugin.wasm", &rig.grant(EVERYTHING), "true"]);
    run.env("DEED", "write").env("OBJECT", rig.path("open/dangling"));
    support::finish(&mut run).exited(125).said(&["does not allow under `sets.files`"]);
    assert!(!rig.path("planted").exists());
}

#[test]
fn proc_and_devices_are_closed_even_to_a_manifest_that_opens_the_root() {
    let rig = Rig::platform();
    symlink("/proc/self/environ", rig.path("open/environ")).unwrap();
    for path in ["/proc/self/environ", &rig.text_path("open/environ"), "/dev/zero"] {
        let mut plan = rig.plan(&[&rig.grant(EVERYTHING)]);
        plan.env("UNRULY_DIR", "/").env("DEED", "read-file").env("OBJECT", path);
        support::finish(&mut plan).exited(125).said(&["platform unruly", path, "no plugin may"]);
    }
}

#[test]
fn a_fifo_is_not_waited_for_and_a_huge_file_is_not_read() {
    let rig = Rig::platform();
    mkfifoat(CWD, rig.path("open/fifo"), Mode::RWXU).unwrap();
    fs::File::create(rig.path("open/huge")).unwrap().set_len(1 << 40).unwrap();
    for (name, phrase) in [("open/fifo", "not a regular file"), ("open/huge", "limit of 16 MiB")] {
        let finished = rig.attempt("read-file", &rig.text_path(name), &[&rig.grant(EVERYTHING)]);
        finished.exited(125).said(&[name, phrase]);
    }
}

#[test]
fn a_grant_does_not_widen_the_manifest() {
    let rig = Rig::platform();
    refused(&rig, "read-variable", "HOME", "does not allow under `reads.variables`");
    refused(&rig, "read-variables", "*", "does not allow under `reads.variables`");
    refused(&rig, "set", "PYTHONPATH", "does not allow under `sets.variables`");
    refused(&rig, "suggest", "report", "does not allow under `sets.options`");
}

#[test]
fn what_is_the_hosts_stays_the_hosts() {
    let rig = Rig::platform();
    refused(&rig, "read-variable", "MUSTER_TOKEN", "no plugin may");
    refused(&rig, "set", "MUSTER_RANK", "no plugin may");
    refused(&rig, "suggest", "env", "no plugin may");
}

#[test]
fn a_name_cannot_smuggle_another_variable() {
    let rig = Rig::platform();
    refused(&rig, "set", "ODD=x", "`ODD=x` cannot be a variable's name");
    refused(&rig, "set-nul", "", r"`ODD\u{0}NAME` cannot be a variable's name");
}

#[test]
fn an_impossible_topology_is_refused() {
    let rig = Rig::platform();
    refused(&rig, "stand-outside", "", "this is member 7 of 1");
    refused(&rig, "have-no-members", "", "no members");
    refused(&rig, "have-billions", "", "over the limit of 65536");
    refused(&rig, "rename-host", "a,$(b)", "is not a host name");
}

#[test]
fn no_text_of_a_plugins_steers_the_terminal() {
    let description = "For the tests: a platform";
    let rig = Rig::new(&rig::patched(rig::fixture("platform"), description, r"\u001b[2J\u202e"));
    let load = "--plugin=plugin.wasm";
    for (deed, status, arguments) in [
        ("escape", 0, &["plan", "-v", load, "true"][..]),
        ("escape", 0, &["plan", "--explain", load, "true"]),
        ("escape", 0, &["run", "-v", load, "true"]),
        ("escape", 0, &["doctor", load]),
        ("escape-refusing", 125, &["plan", "--explain", load]),
        ("escape-refusing", 125, &["run", load, "true"]),
        ("escape-refusing", 125, &["doctor", load]),
        ("", 0, &["plugin", "list", load]),
        ("", 0, &["plugin", "inspect", "plugin.wasm"]),
    ] {
        let Finished { stdout, stderr, .. } =
            support::finish(rig.muster(arguments).env("DEED", deed)).exited(status);
        let said = stdout + &stderr;
        assert!(said.contains(r"\u{1b}[2J"), "{arguments:?}: {said}");
        let steers = |letter: char| letter == '\u{202e}' || letter.is_control() && letter != '\n';
        assert!(!said.contains(steers), "{arguments:?}: {said:?}");
    }
}
