//! The configuration files and torch's version, on generated text.

use muster_sdk::testing::Snapshot;
use muster_sdk::{Platform, Refusal, Request, Topology, is_host_name};
use proptest::prelude::*;
use proptest::sample::Index;
use python_values::Value;

use crate::config::ConfigFile;
use crate::hyperparameters::Hyperparameters;
use crate::{SageMaker, torch_version};

const DIRECTORY: &str = "/opt/ml/input/config";

/// The resources, and hyperparameters that ask for a distributed job.
fn files(hosts: &[String], own: usize) -> [String; 2] {
    let resources =
        Value::dict([("current_host", (&hosts[own]).into()), ("hosts", Value::list(hosts))]);
    let hyperparameters = r#"{"sagemaker_torch_distributed_enabled": "true", "lr": "1e-3"}"#;
    [resources.json().to_string(), hyperparameters.into()]
}

fn topology([resources, hyperparameters]: &[String; 2]) -> Result<Topology, Refusal> {
    let node = Snapshot::new("n")
        .with_file(&format!("{DIRECTORY}/resourceconfig.json"), resources)
        .with_file(&format!("{DIRECTORY}/hyperparameters.json"), hyperparameters);
    Ok(SageMaker::detect(&node, &Request::default())?.into_answer().unwrap().topology)
}

fn hosts(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("algo-{number}")).collect()
}

proptest! {
    #[test]
    fn the_files_order_decides_the_ranks(hosts in (2..13_usize).prop_map(hosts).prop_shuffle(), own: Index) {
        let own = own.index(hosts.len());
        let topology = topology(&files(&hosts, own)).unwrap();
        prop_assert_eq!(topology.position().unwrap().index as usize, own);
        prop_assert_eq!(Vec::from_iter(topology.nodes.into_iter().map(|node| node.address.host)), hosts);
    }

    #[test]
    fn a_damaged_file_is_refused_by_name_or_gives_a_possible_job(
        which in 0..2_usize, at: Index, damage in r#"[0-9\[\]{}",: \\é=]{1,2}"#,
    ) {
        let mut files = files(&hosts(3), 1);
        files[which].insert_str(at.index(files[which].len()), &damage);
        match topology(&files) {
            Err(refusal) => prop_assert!(refusal.location.starts_with(DIRECTORY), "{refusal}"),
            Ok(topology) => {
                prop_assert!(topology.position().unwrap().index < topology.member_count);
                prop_assert!(topology.nodes.iter().all(|node| is_host_name(&node.address.host)));
            }
        }
    }

    #[test]
    fn a_hyperparameter_is_decoded_exactly_once(text in r#"[a1"\\\[\] é]{0,6}"#) {
        let content = [("key".into(), Value::from(&text).json().to_string().into())].into_iter().collect();
        let read = Hyperparameters::parse(ConfigFile { path: "file".into(), content }).unwrap();
        prop_assert_eq!(read.text("key"), Some(text));
    }

    #[test]
    fn a_version_is_its_first_two_numbers(major: u32, minor: u32, rest in r"([.+a][0-9a-z.]{0,6})?") {
        let record = format!("/usr/local/lib/python3.9/site-packages/torch-{major}.{minor}{rest}.dist-info/");
        let node = Snapshot::new("n").with_file(&record, "");
        let version = torch_version::find(&node, "python3").unwrap();
        prop_assert_eq!(version.release, (major, minor));
        prop_assert_eq!(version.text, format!("{major}.{minor}{rest}"));
    }
}
