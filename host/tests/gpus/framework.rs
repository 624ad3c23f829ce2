//! What `muster doctor` makes of the framework in the workers' Python.

use crate::doctor::{assert_finding, findings, report};
use crate::node::Node;

fn with_torch(settings: &str, source: &str) -> Node {
    Node::new(settings).with_file("python/torch.py", source)
}

#[test]
fn a_framework_that_sees_every_gpu_is_fine() {
    let report = report(&Node::new("gpus=2"), &[], 0);
    assert_finding(&report, "framework", "ok", "torch 9.9 imports in python3, and sees 2 GPUs");
}

#[test]
fn a_build_that_cannot_use_the_gpus_is_a_failure_in_its_own_words() {
    let source = "
class cuda:
    device_count = lambda: 2
    is_available = lambda: print('The driver is too old')
";
    let node = with_torch("gpus=2", source);
    let failed = report(&node, &[], 125);
    assert_finding(&failed, "framework", "failure", "0 of 2 GPUs. It said: The driver is too old");
    report(&node, &["--devices", "none"], 0);
    report(&node, &["--env", "CUDA_VISIBLE_DEVICES="], 0);
}

#[test]
fn a_framework_that_is_installed_but_broken_is_a_failure() {
    for (source, phrase) in [
        ("raise OSError('libcudnn.so.9: no such file')", "OSError: libcudnn.so.9"),
        ("import its_dependency", "No module named 'its_dependency'"),
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("raise SystemExit('not today')", "not today"),
    ] {
        let report = report(&with_torch("gpus=0", source), &[], 125);
        assert_finding(&report, "framework", "failure", phrase);
    }
}

#[test]
fn a_missing_framework_is_a_failure_only_if_it_was_asked_for() {
    let node = with_torch("gpus=0", "raise ModuleNotFoundError(name='torch')");
    assert_finding(&report(&node, &[], 0), "framework", "warning", "torch is not installed");
    let named = report(&node, &["--framework", "torch"], 125);
    assert_finding(&named, "framework", "failure", "torch is not installed");
    let none = report(&node, &["--framework", "none"], 0);
    assert!(findings(&none).all(|finding| finding["check"] != "framework"));
}

#[test]
fn the_check_runs_in_the_workers_interpreter_with_their_variables() {
    let node = with_torch("gpus=0", "import os; os.environ['NEEDED']");
    report(&node, &[], 125);
    report(&node, &["--env", "NEEDED=1"], 0);
    let report = report(&node, &["--python", "./typo"], 125);
    assert_finding(&report, "framework", "failure", "cannot run ./typo");
}

#[test]
fn the_working_directory_does_not_shadow_the_framework() {
    let node = Node::new("gpus=0").with_file("torch.py", "1 / 0").with_file("json.py", "1 / 0");
    assert_finding(&report(&node, &[], 0), "framework", "ok", "torch 9.9");
}
