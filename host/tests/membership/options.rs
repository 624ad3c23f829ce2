//! The options of an elastic job: what is refused, and how its plan is shown.

use serde_json::{Map, json};

use crate::support::{Finished, plan, snapshot};

const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=ash,birch,node \
    SLURM_STEP_TASKS_PER_NODE=1(x3) SLURMD_NODENAME=node SLURM_LOCALID=0";
const ETCD: &str = "--nnodes 2 --rdzv-backend etcd --rdzv-id bert";
const LEASE: &str = "--nnodes 2 --rdzv-backend kubernetes --rdzv-id bert";

/// The plan for a host called `node` with two GPUs. Words that begin in upper case are variables.
fn planned(line: &str) -> Finished {
    let (variables, mut flags): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|word| word.starts_with(char::is_uppercase));
    let variables = variables.iter().filter_map(|word| word.split_once('='));
    let variables: Map<_, _> = variables.map(|(name, value)| (name.into(), json!(value))).collect();
    flags.push("train.py");
    plan(&snapshot(variables.into(), 2), &flags)
}

#[track_caller]
fn assert_shows(line: &str, phrases: &[&str]) -> String {
    let shown = planned(line).exited(0).stdout;
    for phrase in phrases {
        assert!(shown.contains(phrase), "no `{phrase}` for `{line}` in:\n{shown}");
    }
    shown
}

#[test]
fn a_value_that_cannot_be_read_is_wrong_usage() {
    for (line, phrase) in [
        ("--nnodes 4:2", "the minimum, 4, is above the maximum, 2"),
        ("--nnodes 0:2", "a number from 1"),
        ("--nnodes 1:70000", "over the limit of 65536"),
        ("--node-multiple 0", "--node-multiple"),
        ("--rdzv-backend zookeeper", "etcd-v2, kubernetes"),
        ("--rdzv-conf last_call_timeout=soon", "for last_call_timeout"),
        ("--rdzv-conf keep_alive_max_attempt=1.5", "for keep_alive_max_attempt"),
    ] {
        planned(line).exited(2).said(&[phrase]);
    }
}

#[test]
fn rules_that_leave_no_size_are_refused_with_both_values() {
    let range = "--master-addr ash --nnodes 5:7";
    for (line, phrases) in [
        (
            format!("{STEP} --spare-nodes 3"),
            ["--spare-nodes: it is 3", "has 3 nodes", "fewer spares"],
        ),
        (
            format!("{range} --spare-nodes 3"),
            ["--spare-nodes: it is 3", "--nnodes is 5:7", "leaves 4"],
        ),
        (
            format!("{range} --node-multiple 4"),
            ["--node-multiple: it is 4", "from 5 to 7", "smaller"],
        ),
        (
            format!("{STEP} --nnodes 4:8"),
            ["--nnodes: it is 4:8", "has 3 nodes", "lower the minimum"],
        ),
        (format!("{STEP} --nnodes 3:8 --node-multiple 2"), ["3:8", "needs 4 nodes", "has 3 nodes"]),
        (format!("{STEP} --nnodes 2 --spare-nodes 1"), ["it is 2", "3 nodes", "spares included"]),
        ("PET_NNODES=4:2".into(), ["PET_NNODES", "`4:2`", "MIN:MAX"]),
    ] {
        planned(&line).exited(125).said(&phrases);
    }
}

#[test]
fn nodes_that_never_meet_cannot_change() {
    for option in ["--nnodes 2:3", "--spare-nodes 1", "--node-multiple 2", "--replace-timeout 1m"] {
        let flag = option.split(' ').next().unwrap();
        planned(&format!("{STEP} {option} --no-roll-call"))
            .exited(125)
            .said(&[flag, "--no-roll-call"]);
    }
    planned("--standalone --replace-timeout 1m").exited(125).said(&["--standalone"]);
}

#[test]
fn a_store_that_cannot_be_used_is_refused_with_the_cure() {
    let etcd = format!("{ETCD} --rdzv-endpoint etcd");
    for (line, phrases) in [
        (ETCD.into(), ["where etcd is", "--rdzv-endpoint"]),
        (LEASE.into(), ["KUBERNETES_SERVICE_HOST is not set", "in a pod"]),
        ("--rdzv-backend etcd --rdzv-endpoint etcd".into(), ["no name", "--rdzv-id"]),
        (format!("{ETCD} --rdzv-endpoint a,b:0"), ["--rdzv-endpoint", "`0` is not a port"]),
        (format!("{ETCD} --rdzv-endpoint http://a,https://b"), ["`https://b`", "already http"]),
        (format!("{etcd} --rdzv-conf protocol=grpc"), ["`grpc`", "http or https"]),
        (format!("{etcd} --rdzv-conf cacert=ca.pem"), ["ca.pem", "protocol=https"]),
        (format!("{etcd} --rdzv-conf protocol=https,key=k.pem"), ["k.pem", "ssl_cert=FILE"]),
        (format!("{etcd} PET_RDZV_CONF=ca_cert=ca.pem"), ["from platform local", "ca.pem"]),
        (format!("{etcd} --heartbeat-timeout 0"), ["--heartbeat-timeout is 0", "lease"]),
    ] {
        planned(&line).exited(125).said(&phrases);
    }
}

#[test]
fn letter_case_and_hyphens_in_rdzv_conf_make_no_difference() {
    for key in ["JOIN_TIMEOUT", "join-timeout", "Join-Timeout"] {
        planned(&format!("--rdzv-conf={key}=soon")).exited(2).said(&["for join_timeout"]);
    }
    // A certificate is refused without TLS, so these plans show that the protocol was understood.
    for flags in [
        "--rdzv-endpoint etcd --rdzv-conf=CA-Cert=ca.pem,Protocol=HTTPS",
        "--rdzv-endpoint=HTTPS://etcd --rdzv-conf=ca_cert=ca.pem,protocol=https",
        "--rdzv-endpoint=HTTPS://etcd --rdzv-conf=ca_cert=ca.pem",
    ] {
        assert_eq!(planned(&format!("{ETCD} {flags}")).exited(0).stderr, "", "{flags}");
    }
}

#[test]
fn an_entry_of_rdzv_conf_that_has_no_effect_is_named_without_its_value() {
    for (line, phrases) in [
        ("--rdzv-conf jion_timeout=4711", ["--rdzv-conf has", "no key `jion_timeout`"]),
        ("--rdzv-conf timeout=9,join_timeout:4711", ["no effect", "`join_timeout` has no `=`"]),
        ("--rdzv-conf pin:4711==", ["no effect", "no key `pin`"]),
        ("--nnodes 2 PET_RDZV_ENDPOINT=ash PET_RDZV_CONF=pin=4711", ["platform local", "`pin`"]),
    ] {
        let warning = planned(line).exited(0).said(&phrases).stderr;
        assert!(!warning.contains("4711"), "{warning}");
    }
    let torchruns = "--rdzv-conf is_host=1,read_timeout=9,,timeout=9,join_timeout=9,";
    assert_eq!(planned(torchruns).exited(0).stderr, "");
}

#[test]
fn a_plan_says_where_the_store_is() {
    let pod = "KUBERNETES_SERVICE_HOST=fd00::1 KUBERNETES_SERVICE_PORT=6443";
    for (line, place) in [
        (format!("{ETCD} --rdzv-endpoint a,b:7"), "through etcd at a:2379,b:7"),
        (format!("{ETCD} PET_RDZV_ENDPOINT=a"), "through etcd at a:2379"),
        (
            format!("{LEASE} {pod} PET_RDZV_ENDPOINT=worker-0"),
            "through Kubernetes at [fd00::1]:6443",
        ),
        (format!("{LEASE} {pod} --rdzv-endpoint api"), "through Kubernetes at api:443"),
    ] {
        assert_shows(&line, &[place]);
    }
}

#[test]
fn a_plan_shows_the_largest_round_and_says_what_may_change() {
    let phrases = ["8 ranks on 4 nodes", "2 to 4 nodes", "shown with 4 nodes and 1 spare"];
    assert_shows("--nnodes 2:5 --node-multiple 2 --rdzv-endpoint ash", &phrases);
    let on_first_node = STEP.replace("ash,birch,node", "node,ash,birch");
    let phrases = ["trains on 3 nodes", "--no-kill"];
    assert_shows(&format!("{on_first_node} --replace-timeout 1m"), &phrases);
    assert_shows("--nnodes 1:1 --replace-timeout 1m --rdzv-endpoint ash:7", &["meeting at ash:7"]);
}

#[test]
fn a_spare_is_shown_as_one() {
    let shown = assert_shows(&format!("{STEP} --spare-nodes 1"), &["starts as a spare"]);
    let own = shown.lines().find(|line| line.contains("← this node")).unwrap();
    assert!(own.contains("spare") && own.contains("none"), "{shown}");
}

#[test]
fn spares_that_the_platform_has_no_nodes_for_are_warned_of() {
    let line = format!("{STEP} --nnodes 2:8 --spare-nodes 1");
    planned(&line).exited(0).said(&["starts with 0 spares", "Make 3 the maximum"]);
}

#[test]
fn options_at_their_defaults_change_nothing() {
    let idle = "--nnodes 3:3 --spare-nodes 0 --node-multiple 1 --replace-timeout 0 --last-call 5";
    let [plain, with_options] =
        ["", idle].map(|more| planned(&format!("{STEP} --json {more}")).json());
    assert_eq!(plain, with_options);
}

#[test]
fn standalone_runs_alone_despite_a_sites_defaults() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[options]\nspare-nodes = 1\nrdzv-backend = 'etcd'\n").unwrap();
    let line = format!("{STEP} --standalone --config {}", file.path().display());
    assert_shows(&line, &["2 ranks on 1 node, meeting on a free port"]);
}
