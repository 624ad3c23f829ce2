//! Launches that would hang or skip their collectives are warned of, and others are not.

use std::fs;

use serde_json::{Value, json};

use crate::support::{plan, repository};

/// The node of a conformance case.
fn node(case: &str) -> Value {
    let text =
        fs::read_to_string(repository().join(format!("tests/cases/tpu/{case}.json"))).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["snapshot"].take()
}

fn warns(node: &Value, arguments: &str, phrase: &str) -> bool {
    let arguments: Vec<_> = ["--json"].into_iter().chain(arguments.split(' ')).collect();
    let warnings = plan(node, &arguments).json()["warnings"].take();
    warnings.as_array().unwrap().iter().any(|warning| warning.as_str().unwrap().contains(phrase))
}

#[test]
fn each_warning_comes_only_where_it_applies() {
    let (v4, pod, cpu) = ("tpu-xla-v4-8", "tpu-xla-v4-32", "colab-cpu-xla");
    let rows = [
        ("init_method=\"xla://\"", (v4, "a.py"), (v4, "-n 1 a.py")),
        ("two cores", ("tpu-xla-v3-8", "a.py"), ("tpu-xla-tpu7x-8", "a.py")),
        ("each host trains alone", (pod, "-n 1 a.py"), (pod, "--set tpu.chip=1 a.py")),
        ("world of one", (cpu, "--framework xla -n 2 a.py"), (cpu, "--framework xla a.py")),
        ("probably hang", (pod, "--framework xrt -n 1 a.py"), (pod, "--framework xrt a.py")),
        ("set_replication", (v4, "--framework xrt ./a.sh"), (v4, "--framework xrt -m a")),
    ];
    for (phrase, (case, arguments), (quiet_case, quiet_arguments)) in rows {
        assert!(warns(&node(case), arguments, phrase), "{phrase}");
        assert!(!warns(&node(quiet_case), quiet_arguments, phrase), "{phrase}");
    }
}

#[test]
fn descriptions_that_torch_xla_cannot_read_are_pointed_out() {
    let mut pod = node("tpu-xla-v4-32");
    assert!(!warns(&pod, "a.py", "IndexError"));
    pod["metadata"]["instance/attributes/worker-network-endpoints"] = "a,b,c,d".into();
    assert!(warns(&pod, "a.py", "IndexError"));

    let mut host = node("tpu-xla-tpu7x-8");
    assert!(!warns(&host, "a.py", "four-number"));
    host["env"] = json!({"TPU_SKIP_MDS_QUERY": "true", "TPU_ACCELERATOR_TYPE": "tpu7x-8"});
    assert!(warns(&host, "a.py", "four-number"));
}

#[test]
fn an_inherited_choice_is_not_overridden_in_silence() {
    let mut host = node("tpu-xla-v4-8");
    host["env"] = json!({"TPU_VISIBLE_CHIPS": "2", "PJRT_DEVICE": "CPU"});
    assert!(!warns(&host, "-n 1 a.py", "TPU_VISIBLE_CHIPS"));
    assert!(!warns(&host, "--set tpu.chip=2 a.py", "tpu.chip"));
    assert!(warns(&host, "a.py", "PJRT_DEVICE=CPU"));
    // A chip that another job's worker left is the only one that is replaced.
    host["env"] = json!({
        "TPU_VISIBLE_CHIPS": "2",
        "PJRT_LOCAL_PROCESS_RANK": "2",
        "PJRT_LOCAL_PROCESS_COUNT": "4",
        "TPU_PROCESS_PORT": "8478",
    });
    assert!(warns(&host, "-n 1 a.py", "TPU_VISIBLE_CHIPS"));
}
