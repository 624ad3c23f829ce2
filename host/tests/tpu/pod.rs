//! A pod of two hosts, both running at once.

use std::net::TcpListener;
use std::process::Command;
use std::{fs, thread};

use crate::machine::{Machine, Server};
use crate::support::{finish, wait_until};

struct Pod {
    hosts: [Machine; 2],
    port: String,
}

impl Pod {
    fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let hosts = [0, 1].map(|worker| Machine::new(4, Server::of_worker(worker)));
        Self { hosts, port: port.to_string() }
    }

    /// Each host's `muster run` of a shell script.
    fn commands(&self, options: &[&str], script: &str) -> [Command; 2] {
        self.hosts.each_ref().map(|host| {
            let mut command = host.muster(&["run", "--master-port", &self.port]);
            command.args(options).args(["--", "sh", "-c", script]);
            command
        })
    }
}

/// What the workers of each host printed after `=`, sorted, and what muster said.
fn run(commands: [Command; 2]) -> [(Vec<String>, String); 2] {
    let running = commands.map(|mut command| thread::spawn(move || finish(&mut command)));
    running.map(|host| {
        let finished = host.join().unwrap().exited(0);
        let printed = finished.stdout.lines().filter_map(|line| line.split_once('='));
        let mut printed: Vec<_> = printed.map(|(_, text)| text.to_owned()).collect();
        printed.sort();
        (printed, finished.stderr)
    })
}

#[test]
fn each_xla_worker_gets_its_chip_whatever_it_inherited() {
    let script = "echo =$RANK/$WORLD_SIZE $CLOUD_TPU_TASK_ID $TPU_VISIBLE_CHIPS $TPU_PROCESS_PORT \
                  $PJRT_DEVICE $TPU_PROCESS_BOUNDS $TPU_PROCESS_ADDRESSES $XLA_USE_BF16";
    let pod = Pod::new();
    let mut commands = pod.commands(&["--set", "precision=bf16"], script);
    let left_by_a_worker =
        ["CLOUD_TPU_TASK_ID", "PJRT_LOCAL_PROCESS_RANK", "TPU_VISIBLE_CHIPS", "TPU_PROCESS_PORT"];
    commands[1].envs(left_by_a_worker.map(|name| (name, "1")));
    commands[1].env("PJRT_LOCAL_PROCESS_COUNT", "4");
    let shared = "TPU 2,2,2 127.0.0.1:8476,127.0.0.1:8477,127.0.0.1:8478,127.0.0.1:8479,\
                  127.0.0.2:8476,127.0.0.2:8477,127.0.0.2:8478,127.0.0.2:8479 1";
    let expected = [
        ["0/8 0 0 8476", "1/8 1 1 8477", "2/8 2 2 8478", "3/8 3 3 8479"],
        ["4/8 4 0 8476", "5/8 5 1 8477", "6/8 6 2 8478", "7/8 7 3 8479"],
    ];
    let hosts = run(commands);
    for ((printed, _), expected) in hosts.iter().zip(expected) {
        assert_eq!(*printed, expected.map(|own| format!("{own} {shared}")));
    }
    for phrase in ["4 TPU cores on this host, 8 in the job", "local ordinal 1, global ordinal 5"] {
        assert!(hosts[1].1.contains(phrase), "{}", hosts[1].1);
    }
}

#[test]
fn jax_gets_one_process_a_host() {
    let script = "echo =$JAX_PROCESS_ID/$JAX_NUM_PROCESSES $JAX_COORDINATOR_ADDRESS ${TPU_VISIBLE_CHIPS-all}";
    let pod = Pod::new();
    for (rank, (printed, _)) in
        run(pod.commands(&["--framework", "jax"], script)).iter().enumerate()
    {
        assert_eq!(*printed, [format!("{rank}/2 127.0.0.1:{} all", pod.port)]);
    }
}

#[test]
fn a_progress_bar_shows_before_its_line_ends() {
    let directory = tempfile::tempdir().unwrap();
    let (output, seen) = (directory.path().join("output"), directory.path().join("seen"));
    let script = r#"[ "$RANK" != 0 ] || printf '\repoch 1:  40%%' >&2
                    until [ -e "$SEEN" ] || [ ! -d "${SEEN%/*}" ]; do sleep 0.05; done"#;
    let pod = Pod::new();
    let hosts = pod.commands(&[], script).map(|mut command| {
        let log = fs::File::options().create(true).append(true).open(&output).unwrap();
        command.env("SEEN", &seen).stderr(log).spawn().unwrap()
    });
    let shown = || fs::read_to_string(&output).unwrap().contains("epoch 1:  40%");
    wait_until("the bar is shown", shown);
    fs::write(seen, "").unwrap();
    for mut host in hosts {
        assert!(host.wait().unwrap().success());
    }
}

#[test]
fn a_capture_replays_to_the_same_plan_without_the_server() {
    let host = Machine::new(4, Server::of_worker(1));
    finish(&mut host.muster(&["capture", "-o", "node.json"])).exited(0);
    for framework in ["xla", "xrt", "jax"] {
        let plan = |source: &[&str]| {
            let mut command = host.muster(&["plan", "--json", "--framework", framework]);
            finish(command.args(source).arg("train.py")).json()
        };
        let live = plan(&[]);
        let requests = host.server.requests().len();
        assert_eq!(live["topology"]["node_rank"], 1);
        assert_eq!(plan(&["--snapshot", "node.json"]), live);
        assert_eq!(host.server.requests().len(), requests);
    }
}
