//! The built-in plugins pass `muster plugin test`, as anyone's must, with the cases in `tests/cases`.

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use support::{finish, muster};

fn cases() -> Vec<(PathBuf, Value)> {
    let entries =
        |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let folders = entries(&support::repository().join("tests/cases")).filter(|path| path.is_dir());
    let mut paths: Vec<_> = folders.flat_map(|folder| entries(&folder)).collect();
    paths.sort();
    let read = |path: &Path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    paths.into_iter().map(|path| (path.clone(), read(&path))).collect()
}

/// A case is a whole plan, which any plugin can stand as the subject of.
#[test]
fn every_case_passes() {
    let paths: Vec<_> = cases().into_iter().map(|(path, _)| path).collect();
    let report = finish(muster(&["plugin", "test", "none"]).args(&paths)).exited(0).stdout;
    assert_eq!(report.matches(".json").count(), paths.len());
}

/// Each is given the cases that name it, for the laws to start from.
fn obey_the_laws(kind: &str) {
    let (cases, list) = (cases(), finish(&mut muster(&["plugin", "list", "--json"])).json());
    let plugins = list["plugins"].as_array().unwrap().iter().filter(|it| it["kind"] == kind);
    let mut failures = String::new();
    for name in plugins.map(|plugin| &plugin["name"]) {
        let own = cases.iter().filter(|(_, case)| {
            case["expect"][kind] == *name || case["args"].as_array().unwrap().contains(name)
        });
        let mut test = muster(&["plugin", "test", name.as_str().unwrap()]);
        let finished = finish(test.args(own.map(|(path, _)| path)));
        if finished.status != Some(0) {
            let lines = finished.stdout.lines().filter(|line| !line.starts_with("  pass"));
            failures.extend(lines.chain([&*finished.stderr]).flat_map(|line| [line, "\n"]));
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn every_platform_obeys_the_laws() {
    obey_the_laws("platform");
}

#[test]
fn every_framework_obeys_the_laws() {
    obey_the_laws("framework");
}
