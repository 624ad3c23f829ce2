//! Every case in `tests/cases`, through the real binary and the real components.

mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use support::Finished;

#[derive(Deserialize)]
struct Case {
    snapshot: Value,
    args: Vec<String>,
    expect: BTreeMap<String, Value>,
}

#[test]
fn every_case_passes() {
    let entries =
        |directory: &Path| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let folders = entries(&support::repository().join("tests/cases")).filter(|path| path.is_dir());
    let cases: Vec<_> = folders.flat_map(|folder| entries(&folder)).collect();
    assert!(!cases.is_empty());

    let mut report = String::new();
    for path in cases {
        let case: Case = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        for fault in faults(&case) {
            report += &format!("{}: {fault}\n", path.display());
        }
    }
    assert!(report.is_empty(), "{report}");
}

fn faults(case: &Case) -> Vec<String> {
    let arguments: Vec<_> =
        ["--json"].into_iter().chain(case.args.iter().map(String::as_str)).collect();
    let Finished { status, stdout, stderr } = support::plan(&case.snapshot, &arguments);
    match (case.expect.get("error"), status) {
        (Some(words), Some(125)) => {
            let lacks = |word: &&Value| {
                !stderr.to_lowercase().contains(&word.as_str().unwrap().to_lowercase())
            };
            words
                .as_array()
                .unwrap()
                .iter()
                .filter(lacks)
                .map(|word| format!("no {word} in: {stderr}"))
                .collect()
        }
        (None, Some(0)) => {
            let plan = serde_json::from_str(&stdout).unwrap();
            let rows = case
                .expect
                .iter()
                .flat_map(|(key, wanted)| compare(key, wanted, &plan, &case.snapshot));
            let wrong = rows.filter(|(_, wanted, got)| wanted != got);
            wrong.map(|(what, wanted, got)| format!("{what}: wanted {wanted}, got {got}")).collect()
        }
        _ => vec![format!("exit status {status:?}: {stderr}")],
    }
}

/// What is compared, the value wanted and the value found, for one key of `expect`.
fn compare(
    key: &str,
    wanted: &Value,
    plan: &Value,
    snapshot: &Value,
) -> Vec<(String, Value, Value)> {
    let workers = plan["workers"].as_array().unwrap();
    let seen = |at: usize, name: &str| {
        let removed = workers[at]["unset"].as_array().unwrap().contains(&json!(name));
        let inherited = snapshot["env"].get(name).filter(|_| !removed);
        workers[at]["env"].get(name).or(inherited).cloned().unwrap_or_default()
    };
    let variables = |at: usize, wanted: &Value, read: fn(Value) -> Value| -> Vec<_> {
        let rows = wanted.as_object().unwrap().iter();
        rows.map(|(name, value)| {
            (format!("worker {at} {name}"), value.clone(), read(seen(at, name)))
        })
        .collect()
    };
    let everywhere = |wanted: &Value, read| {
        (0..workers.len()).flat_map(|at| variables(at, wanted, read)).collect()
    };
    let fact = |got: Value| vec![(key.to_owned(), wanted.clone(), got)];
    match key {
        "platform" | "framework" | "start_method" => fact(plan[key].clone()),
        "hosts" | "node_rank" | "world_size" => fact(plan["topology"][key].clone()),
        "workers" => fact(workers.len().into()),
        "env" => everywhere(wanted, |value| value),
        "env_json" => everywhere(wanted, |value| {
            serde_json::from_str(value.as_str().unwrap_or("")).unwrap_or(value)
        }),
        "absent" => {
            let names = wanted.as_array().unwrap().iter();
            everywhere(
                &names.map(|name| (name.as_str().unwrap(), Value::Null)).collect(),
                |value| value,
            )
        }
        "worker_env" => {
            let each = wanted.as_object().unwrap().iter();
            each.flat_map(|(at, wanted)| variables(at.parse().unwrap(), wanted, |value| value))
                .collect()
        }
        "argv_tail" => {
            let tail = |argv: &Vec<Value>| {
                json!(argv[argv.len().saturating_sub(wanted.as_array().unwrap().len())..])
            };
            workers
                .iter()
                .flat_map(|worker| fact(tail(worker["argv"].as_array().unwrap())))
                .collect()
        }
        _ => panic!("a case expects the unknown key {key}"),
    }
}
