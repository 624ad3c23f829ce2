//! The corners of the grammar. Whole situations are conformance cases.

use muster_sdk::Place;
use muster_sdk::testing::Snapshot;

use super::*;

fn detect(text: &str) -> Result<Detection, Refusal> {
    TfConfig::detect(&Snapshot::new("node").with_variable("TF_CONFIG", text), &Request::default())
}

fn with_task(cluster: &str, job: &str, index: &str) -> Result<Answer, Refusal> {
    let text =
        format!(r#"{{"cluster": {cluster}, "task": {{"type": "{job}", "index": {index}}}}}"#);
    detect(&text).map(|detection| detection.into_answer().unwrap())
}

const TWO_WORKERS: &str = r#"{"worker": ["a:1", "b:1"]}"#;

#[test]
fn an_index_means_what_it_means_to_tensorflow() {
    let spellings =
        [("1", 0), ("1.0", 0), (r#"" 1 ""#, 0), (r#""01""#, 0), ("1.9", 1), ("true", 1)];
    for (index, warnings) in spellings {
        let answer = with_task(TWO_WORKERS, "worker", index).unwrap();
        assert_eq!(answer.topology.position().unwrap().index, 1, "{index}");
        assert_eq!(answer.effects.warnings.len(), warnings, "{index}");
    }
    for index in ["-1", "null", "2", "1e30", r#""""#, r#""1.0""#, "[0]"] {
        let refusal = with_task(TWO_WORKERS, "worker", index).unwrap_err();
        assert!(refusal.cause.contains("task.index"), "{index}: {refusal}");
    }
}

#[test]
fn an_address_that_tensorflow_cannot_serve_is_refused_with_its_place() {
    for address in ["", "b", "grpc://b:1", "fd00::1:2222", "b:0", "b:x", " b:1"] {
        let cluster = format!(r#"{{"worker": ["a:1", "{address}"]}}"#);
        let refusal = with_task(&cluster, "worker", "0").unwrap_err();
        assert!(refusal.cause.contains("cluster.worker[1]"), "{address}: {refusal}");
    }
}

#[test]
fn only_an_object_without_a_cluster_is_absent() {
    for text in ["{}", r#"{"environment": "local"}"#, r#"{"cluster": {}, "task": {}}"#] {
        assert!(matches!(detect(text), Ok(Detection::Absent(_))), "{text}");
    }
    let twice = r#""{\"cluster\": {}}""#;
    let task_alone = r#"{"task": {"type": "worker", "index": 0}}"#;
    for text in ["", "null", "[]", twice, task_alone, TWO_WORKERS, r#"{"Cluster": {}}"#] {
        assert_eq!(detect(text).unwrap_err().location, "TF_CONFIG", "{text}");
    }
}

#[test]
fn an_empty_chief_job_takes_no_rank() {
    let answer = with_task(r#"{"chief": [], "worker": ["a:1"]}"#, "worker", "0").unwrap();
    assert_eq!((answer.topology.member_count, answer.topology.position().unwrap().index), (1, 0));
}

#[test]
fn a_dynamic_parameter_server_keeps_its_index() {
    let answer = with_task(r#"{"ps": ["p:1"], "worker": {}}"#, "ps", "3").unwrap();
    assert!(matches!(answer.topology.place, Place::Outsider(role) if role.index == 3));
    assert!(with_task(r#"{"ps": ["p:1"], "worker": ["a:1"]}"#, "ps", "3").is_err());
}

#[test]
fn tasks_that_share_a_host_with_gpus_are_warned() {
    let text = r#"{"cluster": {"worker": ["a:1", "a:2"]}, "task": {"type": "worker", "index": 1}}"#;
    for (gpus, warnings) in [(0, 0), (2, 1)] {
        let node = Snapshot::new("a")
            .with_variable("TF_CONFIG", text)
            .with_devices(DeviceKind::Cuda, gpus);
        let answer = TfConfig::detect(&node, &Request::default()).unwrap().into_answer().unwrap();
        assert_eq!(answer.effects.warnings.len(), warnings);
    }
}
