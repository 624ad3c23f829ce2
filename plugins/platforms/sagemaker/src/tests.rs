//! What conformance cases cannot show: options, steps, files, notes and the wording of refusals.

use muster_sdk::testing::{Snapshot, value_of};
use muster_sdk::{Command, CommandKind, DeviceKind, Moment, lookup};

use super::*;

const RESOURCES: &str = "/opt/ml/input/config/resourceconfig.json";
const HYPERPARAMETERS: &str = "/opt/ml/input/config/hyperparameters.json";

/// The second of two hosts with four GPUs each, with these entries as its hyperparameters.
fn node(hyperparameters: &str) -> Snapshot {
    Snapshot::new("aws")
        .with_devices(DeviceKind::Cuda, 4)
        .with_file(RESOURCES, r#"{"current_host": "algo-2", "hosts": ["algo-1", "algo-2"]}"#)
        .with_file(HYPERPARAMETERS, &format!("{{{hyperparameters}}}"))
        .with_file("/opt/ml/input/config/inputdataconfig.json", "{}")
}

fn with_code(program: &str, files: &[&str]) -> Snapshot {
    let node = node(&format!(r#""sagemaker_program": "{program}""#));
    files.iter().fold(node, |node, name| node.with_file(&format!("/opt/ml/code/{name}"), "#!"))
}

fn train() -> Request {
    Request { needs_command: true, ..Request::default() }
}

fn run() -> Request {
    let command = Some(Command::new(CommandKind::Script, "train.py", Vec::new()));
    Request { command, ..Request::default() }
}

fn found(node: &Snapshot, request: &Request) -> Answer {
    SageMaker::detect(node, request).unwrap().into_answer().unwrap()
}

#[track_caller]
fn assert_refused(node: &Snapshot, request: &Request, location: &str, words: &str) {
    let refusal = SageMaker::detect(node, request).unwrap_err();
    assert_eq!(refusal.location, location);
    assert!(refusal.cause.contains(words), "{}", refusal.cause);
    assert_eq!(refusal.files[0].path, "/opt/ml/output/failure");
}

#[test]
fn a_malformed_resource_file_is_refused_by_field() {
    let group = |name, hosts| format!(r#"{{"instance_group_name": "{name}", "hosts": {hosts}}}"#);
    let grouped = |groups: &[String]| {
        let groups = groups.join(",");
        format!(r#""hosts": ["a", "b"], "current_group_name": "g", "instance_groups": [{groups}]"#)
    };
    for (entries, words) in [
        (r#""hosts": null"#.into(), "`hosts` is missing"),
        (r#""hosts": []"#.into(), "`current_host` is `a`, which `hosts` does not list"),
        (r#""hosts": "a""#.into(), r#"`hosts` is `"a"`, not a list"#),
        (r#""hosts": ["a", 2]"#.into(), "`hosts[1]` is `2`"),
        (r#""hosts": ["a", "b;c"]"#.into(), "`hosts[1]`"),
        (r#""hosts": ["a", "a"]"#.into(), "`hosts` lists a twice"),
        (r#""hosts": ["a"], "network_interface_name": 0"#.into(), "`network_interface_name`"),
        (r#""hosts": ["a"], "instance_groups": {}"#.into(), "`instance_groups` is `{}`"),
        (grouped(&["{}".into()]), "`instance_groups[0].instance_group_name` is missing"),
        (grouped(&[group("g", r#"["a"]"#)]), "has no group for b"),
        (grouped(&[group("g", r#"["a", "b", "c"]"#)]), "puts c in g, but"),
        (grouped(&[group("g", r#"["a", "b"]"#), group("h", r#"["b"]"#)]), "b in both g and h"),
        (grouped(&[group("g", r#"["a"]"#), group("g", r#"["b"]"#)]), "two groups named `g`"),
        (grouped(&[group("g", r#"["b"]"#), group("h", r#"["a"]"#)]), "`current_group_name` is `g`"),
    ] {
        let text = format!(r#"{{"current_host": "a", {entries}}}"#);
        assert_refused(&node("").with_file(RESOURCES, &text), &run(), RESOURCES, words);
    }
}

#[test]
fn a_hyperparameter_that_cannot_be_served_is_refused_by_name() {
    for (key, value) in [
        ("a=b", "1"),
        ("nul", r#"{"inside": "\u0000"}"#),
        ("half", r#""\"\\ud800\"""#),
        ("sagemaker_mpi_num_of_processes_per_host", "0"),
    ] {
        assert_refused(&node(&format!(r#""{key}": {value}"#)), &run(), HYPERPARAMETERS, key);
    }
}

#[test]
fn each_switch_chooses_its_framework_even_with_the_text_false() {
    for (switch, value, framework) in [
        ("mpi", "true", "mpirun"),
        ("mpi", r#""False""#, "mpirun"),
        ("pytorch_ddp", "true", "mpirun"),
        ("distributed_dataparallel", "true", "mpirun"),
        ("parameter_server", "true", "tensorflow"),
    ] {
        let node = node(&format!(r#""sagemaker_{switch}_enabled": {value}"#));
        assert_eq!(lookup(&found(&node, &run()).options, "framework"), Some(framework), "{switch}");
    }
}

#[test]
fn a_switch_that_the_toolkit_would_pass_over_has_no_effect() {
    let lone = node(r#""sagemaker_parameter_server_enabled": "true""#)
        .with_file(RESOURCES, r#"{"current_host": "a", "hosts": ["a"]}"#);
    let outranked = node(
        r#""sagemaker_distributed_dataparallel_enabled": "true", "sagemaker_mpi_enabled": "false",
           "sagemaker_torch_distributed_enabled": "true""#,
    );
    for node in [lone, outranked] {
        assert_eq!(lookup(&found(&node, &run()).options, "framework"), Some("torch"));
    }
}

#[test]
fn each_kind_of_entry_point_has_its_command_and_set_up() {
    let all = ["train.py", "train.sh", "train", "src/train.py", "requirements.txt", "setup.py"];
    let (bare, pinned) = (&all[..4], &all[..5]);
    for (program, files, argv, set_up) in [
        ("train.py", bare, "python3 -u train.py", None),
        ("src/train.py", pinned, "python3 -u src/train.py", Some("install -r requirements.txt")),
        ("src/train.py", &all, "python3 -u -m src.train", Some("install . -r requirements.txt")),
        ("train", &["setup.py"], "python3 -u -m train", Some("-m pip install .")),
        ("train.sh", &all, "./train.sh", Some("sh ./train.sh")),
        ("train", pinned, "./train", Some("sh ./train")),
    ] {
        let answer = found(&with_code(program, files), &train());
        assert_eq!(answer.command.unwrap().argv("python3").join(" "), argv);
        assert_eq!(answer.working_directory.as_deref(), Some("/opt/ml/code"));
        let step = answer.effects.steps.first().map(|step| step.argv.join(" "));
        assert_eq!(step.is_some(), set_up.is_some(), "{program}");
        assert!(step.iter().zip(set_up).all(|(step, tail)| step.ends_with(tail)), "{step:?}");
    }
}

#[test]
fn an_entry_point_must_be_in_the_code_directory() {
    for program in ["/bin/sh", "../x.py", "a/./b.py", "a//b.py", "-c", "+x", "a b.py", "$(x)", ""] {
        assert_refused(&with_code(program, &["x.py"]), &train(), HYPERPARAMETERS, "plain path");
    }
    let overridden = with_code("x.py", &["x.py"]).with_variable("SAGEMAKER_PROGRAM", "../y.py");
    assert_refused(&overridden, &train(), "SAGEMAKER_PROGRAM", "`../y.py`");
    assert_refused(&with_code("y.py", &["x.py"]), &train(), "/opt/ml/code", "`y.py`");
    assert_refused(&with_code("y.py", &[]), &train(), "/opt/ml/code", "no code");
}

#[test]
fn only_train_needs_a_program() {
    assert_refused(&node(""), &train(), HYPERPARAMETERS, "`sagemaker_program` is missing");
    assert_eq!(found(&node(""), &Request::default()).command, None);
}

#[test]
fn code_is_fetched_only_into_an_empty_directory() {
    let node = node(r#""sagemaker_program": "t.py", "sagemaker_submit_directory": "s3://b/k""#);
    let Ok(Detection::Prepare(effects)) = SageMaker::detect(&node, &train()) else {
        panic!("the code was not fetched");
    };
    assert_eq!(effects.steps[0].argv[3..5], ["s3://b/k", "/opt/ml/code"]);
    assert_eq!(effects.files[0].when, Moment::Failure);
    assert_eq!(found(&node.with_file("/opt/ml/code/t.py", ""), &train()).effects.steps, []);
}

#[test]
fn each_compiler_marker_appears_where_it_is_true() {
    let markers = [
        "Found configuration for Training Compiler",
        "Configuring SM Training Compiler",
        "Training Compiler set to debug mode",
    ];
    assert!(found(&node(""), &run()).effects.notes.is_empty());
    for (enabled, debug, count) in
        [(false, false, 1), (false, true, 1), (true, false, 2), (true, true, 3)]
    {
        let node = node(&format!(
            r#""sagemaker_training_compiler_enabled": "{enabled}",
               "sagemaker_training_compiler_debug_mode": "{debug}""#
        ));
        let Effects { notes, env, .. } = found(&node, &run()).effects;
        assert_eq!(notes.len(), count, "{notes:?}");
        assert!(notes.iter().zip(markers).all(|(note, marker)| note.starts_with(marker)));
        assert_eq!(value_of(&env, "GPU_NUM_DEVICES").is_some(), enabled);
        assert_eq!(value_of(&env, "XLA_METRICS_FILE").is_some(), enabled && debug);
    }
}

#[test]
fn success_is_for_the_outermost_launcher_to_report() {
    let reports = |node: &Snapshot| {
        found(node, &run()).effects.files.iter().any(|file| file.when == Moment::Success)
    };
    assert!(reports(&node("")));
    assert!(!reports(&node("").with_variable("SM_USER_ARGS", "[]")));
    assert!(!reports(&node("").with_variable("SM_HOST_COUNT", "2")));
}

#[test]
fn what_may_surprise_is_warned_of() {
    let bare = Snapshot::new("a").with_file(RESOURCES, r#"{"current_host": "a", "hosts": ["a"]}"#);
    let nested = node(r#""sagemaker_torch_distributed_enabled": "true""#)
        .with_variable("SM_USER_ARGS", "[]")
        .with_variable("LOCAL_RANK", "0");
    for (node, words) in [
        (bare, "hyperparameters.json is missing"),
        (nested, "once for each GPU"),
        (node(r#""sagemaker_torch_distributed_enabled": "False""#), "turns it on"),
        (node(r#""sagemaker_s3_output": "s3://b""#), "output/intermediate"),
    ] {
        let warnings = found(&node, &run()).effects.warnings;
        assert!(warnings[0].contains(words), "{warnings:?}");
    }
    assert!(found(&node(r#""fp16_enabled": "False""#), &run()).effects.warnings.is_empty());
}

#[test]
fn a_base_directory_without_a_job_is_a_near_miss() {
    let moved = node("").with_variable("SAGEMAKER_BASE_DIR", "/elsewhere/");
    let Ok(Detection::Absent(absence)) = SageMaker::detect(&moved, &run()) else {
        panic!("a job was found");
    };
    assert!(absence.warnings[0].contains("/elsewhere/input/config/resourceconfig.json"));

    let relative = node("").with_variable("SAGEMAKER_BASE_DIR", "ml");
    assert_eq!(SageMaker::detect(&relative, &run()).unwrap_err().location, "SAGEMAKER_BASE_DIR");
}
