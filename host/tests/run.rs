//! What `muster run` hands to its workers.

mod support;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Resource, Rlimit, setrlimit};
use support::{finish, muster};

#[test]
fn each_worker_gets_its_ranks_and_a_tag() {
    let script = "echo $RANK $MUSTER_RANK $MUSTER_LOCAL_RANK $MUSTER_WORLD_SIZE $MUSTER_ATTEMPT; echo e$RANK >&2";
    let run = finish(muster(&["run", "-n", "2", "sh", "-c", script]).env("RANK", "9")).exited(0);
    assert_eq!(run.sorted_lines(), ["[0] 0 0 0 2 0", "[1] 1 1 1 2 0"]);
    run.said(&["2 ranks on 1 node", "[0] e0\n", "[1] e1\n"]);
}

#[test]
fn workers_get_what_the_plan_shows() {
    let options = ["--nnodes", "1", "--master-port", "23456", "-n", "2", "--env", "A=b c", "env"];
    let plan = finish(muster(&["plan", "--json"]).args(options)).json();
    let run = finish(muster(&["run"]).args(options)).exited(0);
    let planned = plan["workers"][1]["env"].as_object().unwrap();
    assert_eq!(planned["A"], "b c");
    for (name, value) in planned.iter().map(|(name, value)| (name, value.as_str().unwrap())) {
        let (fixed, rest) =
            value.split_once("XXXXXX").map_or((value, "\n"), |(fixed, _)| (fixed, ""));
        assert!(
            run.stdout.contains(&format!("[1] {name}={fixed}{rest}")),
            "{name}={value} in:\n{}",
            run.stdout
        );
    }
}

#[test]
fn everything_after_the_first_word_is_the_commands() {
    let words = ["--help", "-n", "5", "--", "", "$(id) *", "-q"];
    let run = finish(muster(&["run", "printf", "<%s>"]).args(words)).exited(0);
    assert_eq!(run.stdout, "<--help><-n><5><--><><$(id) *><-q>");
}

#[test]
fn bytes_that_are_not_text_arrive_unchanged() {
    let odd = |prefix: &str| [prefix.as_bytes(), b"\xff\xc3(\xf4\x8f\xbf\xbf"].concat();
    let script = r#"printf '%s|%s|%s|%s' "$0" "$INHERITED" "$GIVEN" "${PYTHONPATH##*:}""#;
    let mut command = muster(&["run", "--framework", "jax", "--env"]);
    command
        .arg(OsStr::from_bytes(&odd("GIVEN=c")))
        .args(["sh", "-c", script])
        .arg(OsStr::from_bytes(&odd("a")));
    command
        .env("INHERITED", OsStr::from_bytes(&odd("b")))
        .env("PYTHONPATH", OsStr::from_bytes(&odd("d")));
    assert_eq!(command.output().unwrap().stdout, ["a", "|b", "|c", "|d"].map(odd).concat());
}

#[test]
fn one_failure_stops_the_rest_and_gives_the_status() {
    let script = "[ $RANK = 2 ] && exit 7; exec sleep 600";
    finish(&mut muster(&["run", "-n", "3", "sh", "-c", script])).exited(7).said(&["rank 2"]);
    finish(&mut muster(&["run", "sh", "-c", "kill -KILL $$"])).exited(137);
    finish(&mut muster(&["run", "no-such-program"])).exited(127).said(&["no-such-program"]);
    finish(&mut muster(&["run", "/etc/passwd"])).exited(126);
}

#[test]
fn a_refusal_starts_nothing() {
    let run = finish(muster(&["run", "echo", "started"]).env("TF_CONFIG", "{\"cluster\":"));
    assert_eq!(run.exited(125).said(&["TF_CONFIG", "cut off"]).stdout, "");
    finish(&mut muster(&["train"])).exited(125).said(&["no command", "muster run"]);
}

#[test]
fn wrong_usage_exits_with_2() {
    let mistakes: [&[&str]; 6] = [
        &["run"],
        &["run", "-n", "0", "true"],
        &["run", "--master-port", "70000", "true"],
        &["run", "--master-addr", "host:1", "true"],
        &["run", "--env", "NAME", "true"],
        &["run", "--no-such-flag", "true"],
    ];
    for arguments in mistakes {
        finish(&mut muster(arguments)).exited(2);
    }
}

#[test]
fn the_scratch_directory_goes_with_the_job() {
    let temporary = tempfile::tempdir().unwrap();
    let script = r#"test -f "${PYTHONPATH%%:*}/sitecustomize.py""#;
    finish(
        muster(&["run", "--framework", "jax", "sh", "-c", script]).env("TMPDIR", temporary.path()),
    )
    .exited(0);
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_secret_reaches_the_worker_but_not_the_log() {
    let script = r#"[ "$HF_TOKEN $1" = "$2" ] || exit 1"#;
    let arguments = [
        "run",
        "--env",
        "HF_TOKEN=hf_abc",
        "sh",
        "-c",
        script,
        "--api-key",
        "k-123",
        "hf_abc k-123",
    ];
    let run = finish(&mut muster(&arguments)).exited(0).said(&["--api-key '***'"]);
    assert!(!run.stderr.contains("hf_abc") && !run.stderr.contains("k-123"), "{}", run.stderr);
}

#[test]
fn an_inherited_secret_is_in_none_of_musters_words() {
    let directory = tempfile::tempdir().unwrap();
    let flags = ["--max-restarts", "1", "--metric", "seen=(hf_.*)", "--report", "~/report.json"];
    let command = ["sh", "-c", "echo $HF_TOKEN; exit 1", "hf_secret123"];
    let start = |action| {
        let mut muster = muster(&[action]);
        muster.args(flags).args(command).env("HF_TOKEN", "hf_secret123");
        finish(muster.env("HOME", directory.path()))
    };
    let run = start("run").exited(1).said(&["| ***", "seen  ***"]);
    let report = std::fs::read_to_string(directory.path().join("report.json")).unwrap();
    for words in [run.stderr, report, start("plan").exited(0).stdout] {
        assert!(words.contains("***") && !words.contains("secret123"), "{words}");
    }
}

#[test]
fn slips_of_the_hand_are_named() {
    finish(&mut muster(&["train.py"])).exited(2).said(&["'muster run train.py'"]);
    finish(&mut muster(&["run", ""])).exited(125).said(&["its first word is empty"]);
    finish(&mut muster(&["plugin", "inspect", "slrum"])).exited(125).said(&["`slrum`", "slurm"]);
}

#[test]
fn a_metric_is_read_whole_anywhere_in_a_long_line_or_not_at_all() {
    let run = |padding: usize| {
        let script = format!("print('loss 7'); print('y' * {padding} + ' loss 123456')");
        let flags = ["run", "--metric", r"l=loss (\S+)", "python3", "-c", &script];
        finish(muster(&flags).stdout(Stdio::null())).exited(0)
    };
    run(65_528).said(&["  l  123456"]);
    run((16 << 20) - 8).said(&["  l  7\n", "rank 0 wrote a line of over 16 MiB"]);
}

#[test]
fn a_limit_on_memory_is_blamed_on_the_limit_and_not_on_a_plugin() {
    let mut limited = muster(&["run", "true"]);
    let limit = Rlimit { current: Some(256 << 20), maximum: Some(256 << 20) };
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { limited.pre_exec(move || Ok(setrlimit(Resource::As, limit)?)) };
    let run = finish(&mut limited).exited(125).said(&["Raise `ulimit -v`, which is 256 MiB"]);
    assert!(!run.stderr.contains("authors"), "{}", run.stderr);
}
