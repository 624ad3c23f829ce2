//! torchrun's flags and `PET_*` variables. `tests/test_torchrun.py` compares with torchrun itself.

use std::fs;

use serde_json::{Value, json};

use super::new_rig;
use crate::rig::{MUSTER, Rig};

/// Runs `muster plan --json`. Of `line`'s words, those that begin with a capital are variables.
fn try_plan(rig: &Rig, line: &str) -> i32 {
    let mut command = rig.program(MUSTER);
    command.args(["plan", "--json"]);
    for word in line.split_whitespace() {
        match word.split_once('=').filter(|_| word.starts_with(char::is_uppercase)) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(word),
        };
    }
    rig.spawn(&mut command).finish()
}

#[track_caller]
fn plan(line: &str) -> Value {
    let rig = new_rig();
    assert_eq!(try_plan(&rig, line), 0, "{line}\n{}", rig.read("stderr"));
    rig.json("stdout")["workers"].take()
}

#[test]
fn each_flag_works_in_both_spellings_and_as_a_variable() {
    let node = "nnodes=2:2 node-rank=1 nproc-per-node=2";
    let rest = "master-addr=head master-port=1234 max-restarts=3 role=actor rdzv-id=j7 \
        signals-to-handle=SIGTERM,SIGUSR1 rdzv-backend=static rdzv-conf=timeout=9 \
        monitor-interval=0.1 exit-barrier-timeout=5 shutdown-timeout=5 start-method=spawn \
        local-addr=me log-dir=/dev/null redirects=0:1 tee=3 local-ranks-filter=0,1 \
        log-line-prefix-template=x duplicate-stdout-filters=a duplicate-stderr-filters=b \
        event-log-handler=null";
    let spelt = |spell: fn(&str) -> String| {
        let items = node.split(' ').chain(rest.split_whitespace());
        let items = items.filter_map(|item| item.split_once('='));
        let words: Vec<_> = items.map(|(name, value)| format!("{}={value}", spell(name))).collect();
        plan(&format!("{} t.py", words.join(" ")))
    };
    let workers = spelt(|name| format!("--{name}"));
    assert_eq!(spelt(|name| format!("--{}", name.replace('-', "_"))), workers);
    assert_eq!(spelt(|name| format!("PET_{}", name.replace('-', "_").to_uppercase())), workers);
    for (name, value) in [
        ("RANK", "3"),
        ("WORLD_SIZE", "4"),
        ("MASTER_ADDR", "head"),
        ("MASTER_PORT", "1234"),
        ("ROLE_NAME", "actor"),
        ("TORCHELASTIC_RUN_ID", "j7"),
        ("TORCHELASTIC_MAX_RESTARTS", "3"),
        ("TORCHELASTIC_SIGNALS_TO_HANDLE", "SIGTERM,SIGUSR1"),
    ] {
        assert_eq!(workers[1]["env"][name], value, "{name}");
    }
}

#[test]
fn a_flag_beats_its_variable_even_a_bad_one_and_may_be_abbreviated() {
    let workers = plan("PET_NPROC_PER_NODE=many PET_NNODES=1:4 --nproc 3 --standalone t.py");
    assert_eq!(workers[2]["env"]["WORLD_SIZE"], "3");
}

#[test]
fn the_endpoint_says_where_rank_0_is() {
    for (line, address, port) in [
        ("--nnodes 2 --node-rank 1 --rdzv-endpoint head:77", "head", "77"),
        ("--nnodes 2 --node-rank 1 --rdzv-endpoint [fd00::1]", "fd00::1", "29500"),
        ("--nnodes 2 --node-rank 1 --rdzv-endpoint head --rdzv-backend c10d", "head", "29400"),
        ("PET_NNODES=2 PET_NODE_RANK=1 PET_RDZV_ENDPOINT=head:77", "head", "77"),
        ("--rdzv-endpoint localhost:77", "localhost", "77"),
        // `plan` shows 29500 for a free port.
        ("--rdzv-endpoint localhost:0 --rdzv-backend c10d", "127.0.0.1", "29500"),
        ("--rdzv-endpoint head:77 --rdzv-backend c10d --local-addr me", "me", "29500"),
        ("--rdzv-endpoint head:77 --standalone", "127.0.0.1", "29500"),
        ("PET_MASTER_PORT=77", "127.0.0.1", "77"),
    ] {
        let env = &plan(&format!("{line} t.py"))[0]["env"];
        assert_eq!([&env["MASTER_ADDR"], &env["MASTER_PORT"]], [address, port], "{line}");
    }
}

#[test]
fn standalone_runs_alone_on_any_platform() {
    let cluster =
        r#"TF_CONFIG={"cluster":{"worker":["a:1","b:1"]},"task":{"type":"worker","index":1}}"#;
    assert_eq!(plan(&format!("{cluster} t.py"))[0]["env"]["WORLD_SIZE"], "2");
    assert_eq!(plan(&format!("{cluster} --standalone t.py"))[0]["env"]["WORLD_SIZE"], "1");
}

#[test]
fn the_command_is_run_as_torchrun_would() {
    for (line, argv) in [
        ("--no-python t.py", json!(["t.py"])),
        ("PET_NO_PYTHON=0 t.py", json!(["python3", "-u", "t.py"])),
        ("PET_MODULE=1 a.b", json!(["python3", "-u", "-m", "a.b"])),
        ("PYTHON_EXEC=py --run-path t", json!(["py", "-u", "t"])),
        (
            "t.py --log -r ${local_rank}$$ $$",
            json!(["python3", "-u", "t.py", "--log", "-r", "1$", "$$"]),
        ),
        ("sh -c $local_rank", json!(["sh", "-c", "$local_rank"])),
    ] {
        assert_eq!(plan(&format!("-n 2 {line}"))[1]["argv"], argv, "{line}");
    }
}

#[test]
fn what_cannot_apply_is_refused_by_name() {
    for (line, status, words) in [
        ("--nnodes 1:4", 125, "nothing says where they meet"),
        ("--rdzv-backend mine", 2, "c10d, etcd"),
        ("--logs-specs mine", 2, "Python log plug-ins"),
        ("--event-log-handler console", 2, "use --report"),
        ("--signals-to-handle SIGKILL", 2, "SIGUSR2"),
        ("--redirects 4", 2, "0:1,1:3"),
        ("--ranks-filter 3-1", 2, "0,8-15"),
        ("--metric loss=loss", 2, "no group"),
        ("--standalone --nnodes 2", 125, "--standalone"),
        ("--no-python -m", 125, "--no-python"),
        ("--nnodes 2 --rdzv-endpoint head:0", 125, "--rdzv-endpoint"),
        ("PET_NNODES=1:4", 125, "PET_NNODES: up to 4 nodes"),
        ("PET_RDZV_BACKEND=mine", 125, "PET_RDZV_BACKEND"),
        ("PET_MAX_RESTARTS=few", 125, "PET_MAX_RESTARTS"),
        ("PET_NO_PYTHON=yes", 125, "PET_NO_PYTHON"),
        ("PET_NNODES=2 PET_NODE_RANK=2", 125, "PET_NODE_RANK"),
    ] {
        let rig = new_rig();
        assert_eq!(try_plan(&rig, &format!("{line} t.py")), status, "{line}");
        rig.assert_said(words);
    }
}

#[test]
fn redirects_tee_filters_and_tags_decide_what_is_shown() {
    let rig = new_rig();
    let flags = "-n 3 -r 3 -t 0:1,1:2,2:3 --local-ranks-filter 0,1 --log-dir logs --role r \
        --log-line-prefix-template [${role_name}${local_rank}]:";
    assert_eq!(rig.run(flags, "echo out; echo err >&2"), 0);
    assert_eq!(rig.read("stdout"), "[r0]:out\n");
    assert_eq!(rig.read("stderr").matches("]:err").count(), 1);
    rig.assert_said("[r1]:err\n");

    assert_eq!(rig.run("-n 2 --untag-rank-0", "echo out"), 0);
    assert_eq!(rig.sorted_lines("stdout"), ["[1] out", "out"]);
}

#[test]
fn redirected_output_is_kept_even_without_a_log_directory() {
    let rig = new_rig();
    assert!(rig.muster("--redirects 1", "echo kept").status().unwrap().success());
    let logs = fs::read_dir(rig.path("tmp")).unwrap().next().unwrap().unwrap().path();
    rig.assert_said(&format!("logs are in {}", logs.display()));
    assert_eq!(fs::read_to_string(logs.join("attempt_0/0/stdout.log")).unwrap(), "kept\n");
    assert_eq!(rig.read("stdout"), "");
}
