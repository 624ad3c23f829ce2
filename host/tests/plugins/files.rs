//! Files that are not plugins are refused, by name and before anything is compiled.

use std::fs;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::misbehaviour::with_manifest;
use crate::rig::{Rig, fixture, patched};
use crate::support;

#[track_caller]
fn assert_refused(rig: &Rig, file: &str, phrase: &str) {
    let commands = [&["plan", "--plugin"][..], &["plugin", "inspect"], &["plugin", "test"]];
    for command in commands {
        rig.finish(&[command, &[file]].concat()).exited(125).said(&[file, phrase]);
    }
}

#[track_caller]
fn assert_flaw(file: &[u8], phrase: &str) {
    assert_refused(&Rig::new(file), "plugin.wasm", phrase);
}

fn component(text: &str) -> Vec<u8> {
    with_manifest(wat::parse_str(format!("(component {text})")).unwrap())
}

#[test]
fn other_kinds_of_file_are_named() {
    assert_flaw(b"", "it is empty");
    assert_flaw(b"name = 'unruly'", "not a WebAssembly component");
    assert_flaw(&wat::parse_str("(module)").unwrap(), "a core WebAssembly module");
    assert_flaw(&fs::read("/bin/sh").unwrap(), "it is native code");
}

#[test]
fn a_truncated_file_is_refused_wherever_it_ends() {
    let whole = fixture("platform");
    for length in [9, 1_000, whole.len() / 2, whole.len() - 1] {
        assert_flaw(&whole[..length], "cut short");
    }
}

#[test]
fn there_is_no_wasi() {
    let import = r#"(import "wasi:cli/exit@0.2.0" (instance (export "exit" (func))))"#;
    assert_flaw(&component(import), "it imports `wasi:cli/exit@0.2.0`");
}

#[test]
fn no_memory_can_be_had_through_resource_handles() {
    let within = "(component (type $r (resource (rep i32))) (core func (canon resource.new $r)))";
    assert_flaw(&component(within), "it makes resources");
}

#[test]
fn another_major_or_a_later_minor_version_of_the_contract_is_refused() {
    for version in ["2.0.0", "0.9.0", "1.2.0"] {
        let import = format!(r#"(import "muster:plugin/surroundings@{version}" (instance))"#);
        assert_flaw(&component(&import), &format!("version {version} of the plugin contract"));
    }
}

#[test]
fn a_manifest_must_be_there_once_and_be_true() {
    assert_flaw(&wat::parse_str("(component)").unwrap(), "it has no manifest");
    assert_flaw(&with_manifest(fixture("platform")), "it has 2 manifests");
    assert_flaw(&component(""), "does not export `detect`");
    assert_flaw(&patched(fixture("platform"), "[reads]", "[raeds]"), "unknown field `raeds`");
    assert_flaw(&patched(fixture("platform"), r#""unruly""#, r#""../x""#), "manifest is invalid");
}

#[test]
fn only_a_regular_file_within_the_limit_is_read() {
    let rig = Rig::platform();
    mkfifoat(CWD, rig.path("fifo"), Mode::RWXU).unwrap();
    fs::File::create(rig.path("huge")).unwrap().set_len(1 << 40).unwrap();
    assert_refused(&rig, "fifo", "not a regular file");
    fs::create_dir(rig.path("open/plugin.wasm")).unwrap();
    assert_refused(&rig, "open", "not a regular file");
    assert_refused(&rig, "huge", "limit of 64 MiB");
    assert_refused(&rig, "missing.wasm", "cannot be read");
}

#[test]
fn a_component_with_other_types_or_invalid_code_is_refused_when_it_is_needed() {
    let detect = |body| {
        component(&format!(
            r#"(core module $m (func (export "f") {body})) (core instance $i (instantiate $m))
               (func (export "detect") (canon lift (core func $i "f")))"#
        ))
    };
    for (body, phrase) in [("", "could not be run"), ("i32.add", "could not be compiled")] {
        let rig = Rig::new(&detect(body));
        support::finish(&mut rig.plan(&[])).exited(125).said(&["platform unruly", phrase]);
    }
}

#[test]
fn a_file_that_would_fill_the_memory_while_it_is_compiled_is_refused() {
    // Each local needs a value in each block.
    let (locals, blocks) =
        ("i32 ".repeat(40_000), "(block (br_if 0 (local.get 0)))".repeat(20_000));
    let uses: String = (0..40_000).map(|local| format!("(drop (local.get {local}))")).collect();
    let rig = Rig::new(&component(&format!(
        r#"(core module $m (func (export "f") (local {locals}) {blocks} {uses}))
           (core instance $i (instantiate $m)) (func (export "detect") (canon lift (core func $i "f")))"#
    )));
    support::finish(&mut rig.plan(&[]))
        .exited(125)
        .said(&["could not be compiled", "768 MiB of memory"]);
}
