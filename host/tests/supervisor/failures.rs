//! The status and the summary after a failure.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::new_rig;
use crate::rig::{MUSTER, Rig};

/// The summary, with the host's name and the time taken out.
fn summary(rig: &Rig) -> String {
    let stderr = rig.read("stderr");
    let summary = &stderr[stderr.find("muster: rank").unwrap_or_else(|| panic!("{stderr}"))..];
    let varying = regex::Regex::new(r" on \S+| after \S+").unwrap();
    varying.replace_all(summary, "").into_owned()
}

#[test]
fn the_first_failure_leads_and_the_others_are_listed_as_stopped() {
    let rig = new_rig();
    let script = "case $MUSTER_RANK in
        0) trap 'exit 1' TERM; ready; idle;;
        2) await ready.0; echo step 7; echo disk is full >&2; exit 42;;
        *) idle;;
    esac";
    assert_eq!(rig.run("-n 5", script), 42);
    let expected = "\
muster: rank 2 exited with status 42
  | step 7
  | disk is full
  stopped by muster: rank 0 (status 1); ranks 1, 3-4 (SIGTERM)
";
    assert_eq!(summary(&rig), expected);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    rig.assert_said(&format!("rank 2 on {host} "));
}

#[test]
fn a_worker_that_was_killed_gives_128_plus_its_signal() {
    let rig = new_rig();
    assert_eq!(rig.run("-n 2", "[ $MUSTER_RANK = 0 ] || kill -KILL $$"), 137);
    assert_eq!(summary(&rig), "muster: rank 1 was killed by SIGKILL\n");
}

#[test]
fn a_rank_that_is_slow_to_die_of_its_error_is_still_the_one_blamed() {
    let rig = new_rig();
    let script = r#"raise() { printf 'Traceback (most recent call last):\n  File "x"\n%s\n' "$1" >&2; }
        if [ $MUSTER_RANK = 1 ]; then raise 'ValueError: bad batch'; await gone; sleep 0.1; exit 3; fi
        until grep -q "^.1. ValueError" stderr; do sleep 0.02; done
        raise 'RuntimeError: connection reset'; : > gone; exit 1"#;
    assert_eq!(rig.run("-n 2", script), 3);
    let expected = "\
muster: rank 1 exited with status 3
  cause: ValueError: bad batch
  | Traceback (most recent call last):
  |   File \"x\"
  | ValueError: bad batch
  also failed: rank 0 (status 1)
";
    assert_eq!(summary(&rig), expected);
}

#[test]
fn the_error_file_of_record_is_honoured_even_for_a_hidden_rank() {
    let rig = new_rig();
    let script = r#"[ $MUSTER_RANK = 0 ] && exit
        echo '{"message": {"message": "OSError: gone", "extraInfo": {"py_callstack": "frame"}}}' \
            > "$TORCHELASTIC_ERROR_FILE"; exit 1"#;
    assert_eq!(rig.run("-n 2 --ranks-filter 0", script), 1);
    assert!(summary(&rig).contains("status 1\n  cause: OSError: gone\n  | frame\n"));
}

#[test]
fn a_command_that_cannot_start_says_why_and_is_not_retried() {
    for (name, content, mode, status, why) in [
        ("no-such-program", "", 0o644, 127, "not found in PATH"),
        ("./missing", "", 0o644, 127, "does not exist"),
        ("./tmp", "", 0o644, 126, "not an executable file"),
        ("./job", "#!/bin/sh\n", 0o644, 126, "chmod +x"),
        ("./job", "echo a shell ran this\n", 0o755, 126, "`#!` line"),
        ("./job", "#!/bin/sh\r\n", 0o755, 127, "line endings"),
    ] {
        let rig = new_rig();
        // Written by another process: a thread of this one may fork while the file is open.
        let mut write = rig.program("sh");
        write.args(["-c", r#"printf %s "$0" > job"#, content]).status().unwrap();
        fs::set_permissions(rig.path("job"), Permissions::from_mode(mode)).unwrap();
        let arguments = ["run", rig.method_flag(), "-n2", "--max-restarts=3", "--python", name];
        let job = rig.spawn(rig.program(MUSTER).args(arguments).arg("train.py"));
        assert_eq!(job.finish(), status, "{why}");
        assert_eq!(rig.read("stderr").matches(why).count(), 1, "{}", rig.read("stderr"));
    }
}

#[test]
fn a_command_that_is_not_found_cannot_drive_the_terminal() {
    let rig = new_rig();
    let mut command = rig.program(MUSTER);
    command.args(["-q", "run", "nosuch\r\x1b[2J"]).env("CLICOLOR_FORCE", "1");
    assert_eq!(rig.spawn(&mut command).finish(), 127);
    assert!(!rig.read("stderr").contains(['\x1b', '\r']));
}

const RAISE: &str =
    r#"raise() { printf 'Traceback (most recent call last):\n  File "x"\n%s\n' "$1" >&2; }"#;

#[test]
fn a_traceback_that_was_survived_explains_neither_a_crash_nor_another_ranks_failure() {
    let rig = new_rig();
    let script =
        format!("{RAISE}; ulimit -c 0; raise 'OSError: no cache'; echo step; kill -SEGV $$");
    assert_eq!(rig.run("-n 1 --report r", &script), 139);
    assert_eq!(rig.json("r")["attempts"][0]["failure"]["message"], json!(null));
    assert!(rig.json("r")["cause"].as_str().unwrap().starts_with("rank 0 on "));

    let script = format!(
        "{RAISE}; [ $MUSTER_RANK = 1 ] && await worked && raise 'ValueError: real' && : > failed && exit 1
        raise 'OSError: no cache'; trap '' TERM
        for step in $(seq 20); do echo step; sleep 0.1; done; : > worked; await failed; exit 5"
    );
    assert_eq!(rig.run("-n 2", &script), 1);
    assert!(summary(&rig).starts_with("muster: rank 1 exited with status 1\n  cause: ValueError"));
}

#[test]
fn a_long_exception_keeps_its_name() {
    let rig = new_rig();
    let script = r#"exec python3 -c 'raise KeyError.__base__("keys:" + "\nlayer.weight" * 9000)'"#;
    assert_eq!(rig.run("-n 1 --report r", script), 1);
    assert_eq!(rig.json("r")["attempts"][0]["failure"]["message"], "LookupError: keys:");
}

#[test]
fn last_lines_are_quoted_in_order_across_both_streams() {
    let rig = new_rig();
    let script = "echo one >&2; until grep -q one stderr; do sleep 0.01; done
        echo two; until grep -q two stdout; do sleep 0.01; done
        echo three >&2; echo four; exit 3";
    assert_eq!(rig.run("-n 1 --report r", script), 3);
    let lines = &rig.json("r")["attempts"][0]["failure"]["lines"];
    assert_eq!(*lines, json!(["one", "two", "three", "four"]));
}
