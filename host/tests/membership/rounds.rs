//! What each round's workers are told, and what the reports say, with musters on loopback.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Child;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{muster, wait_until};

/// Says who it is, and works until the file `done` appears.
const WORKER: &str = r#"
    echo "attempt $MUSTER_ATTEMPT: rank $RANK of $WORLD_SIZE, node $GROUP_RANK of $GROUP_WORLD_SIZE in $TORCHELASTIC_RUN_ID"
    while [ ! -e done ]; do sleep 0.05; done
"#;

struct Job {
    directory: TempDir,
    port: u16,
    flags: &'static str,
    nodes: Vec<Child>,
}

impl Job {
    fn new(flags: &'static str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        Self { directory: tempfile::tempdir().unwrap(), port, flags, nodes: Vec::new() }
    }

    /// Starts a muster that prefers this rank. Nodes are numbered in the order of their start.
    fn start(&mut self, rank: u32) {
        let log = File::create(self.directory.path().join(format!("{}.log", self.nodes.len())));
        let line = format!(
            "run {} -n 2 --node-rank {rank} --master-addr 127.0.0.1 --master-port {} \
             --timeout 2m --report report.${{node_rank}}.json",
            self.flags, self.port
        );
        let mut node = muster(&line.split_whitespace().collect::<Vec<_>>());
        node.args(["sh", "-c", WORKER]).current_dir(&self.directory);
        let log = log.unwrap();
        self.nodes.push(node.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.directory.path().join(name)).unwrap_or_default()
    }

    #[track_caller]
    fn wait_for(&self, node: usize, phrase: &str) {
        let has_said = || self.read(&format!("{node}.log")).contains(phrase);
        wait_until(&format!("node {node} says `{phrase}`"), has_said);
    }

    /// Kills the invoked process. The supervisor under it still writes a report.
    fn kill(&mut self, node: usize, report: &str) {
        self.nodes[node].kill().unwrap();
        wait_until("the killed node has written its report", || !self.read(report).is_empty());
    }

    fn finish(&mut self) -> Vec<Option<i32>> {
        File::create(self.directory.path().join("done")).unwrap();
        self.nodes.iter_mut().map(|node| node.wait().unwrap().code()).collect()
    }

    fn report(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).expect(name)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            let _ = node.kill().and_then(|()| node.wait());
        }
    }
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn each_round_is_planned_anew_and_no_report_is_lost() {
    let mut job = Job::new("--nnodes 2:3 --last-call 1m");
    let run_id = format!("127.0.0.1-{}", job.port);
    fs::write(job.directory.path().join("report.0.json"), "from an earlier run").unwrap();
    (0..3).for_each(|rank| job.start(rank));
    job.wait_for(2, &format!("attempt 0: rank 5 of 6, node 2 of 3 in {run_id}"));
    job.kill(1, "report.1.json");
    job.wait_for(2, &format!("attempt 1: rank 3 of 4, node 1 of 2 in {run_id}"));
    job.start(1);
    job.wait_for(3, &format!("attempt 2: rank 5 of 6, node 2 of 3 in {run_id}"));
    assert_eq!(job.finish(), [Some(0), None, Some(0), Some(0)]);

    let first = job.report("report.0.json");
    assert_eq!(column(&first["attempts"], "world_size"), json!([6, 4, 6]));
    assert_eq!(column(&first["nodes"], "fate"), json!(["active", "active", "active", "lost"]));
    assert_eq!(first["exclude"], Value::Null);
    assert_eq!(job.read("report.0.earlier-1.json"), "");
    let attempts = |name| column(&job.report(name)["attempts"], "attempt");
    assert_eq!(attempts("report.2.json"), json!([0, 1, 2]));
    assert_eq!(attempts("report.1.json"), json!([2]));
    assert_eq!(attempts("report.1.earlier-1.json"), json!([0]));
}

#[test]
fn a_spare_shows_no_rank_until_it_has_one() {
    let mut job = Job::new("--nnodes 3 --spare-nodes 1");
    (0..3).for_each(|rank| job.start(rank));
    job.wait_for(1, "attempt 0: rank 3 of 4");
    job.wait_for(2, "torch on local: a spare");
    assert!(!job.read("2.log").contains("rank"), "{}", job.read("2.log"));
    job.kill(1, "report.1.json");
    job.wait_for(2, "attempt 1: rank 3 of 4, node 1 of 2");
    assert_eq!(job.finish(), [Some(0), None, Some(0)]);
    assert_eq!(job.report("report.2.json")["plan"]["topology"]["node_rank"], 1);
}
