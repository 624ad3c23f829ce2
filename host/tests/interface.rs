//! What surrounds the commands: the version, completions, manual pages, colour and JSON logs.

mod support;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use support::{finish, muster, plan, snapshot};

#[test]
fn the_version_names_the_contract_that_plugins_are_built_for() {
    let version = finish(&mut muster(&["--version"])).exited(0).stdout;
    let prefix = format!("muster {} (plugin contract ", env!("CARGO_PKG_VERSION"));
    let contract = version.strip_prefix(&prefix).unwrap().trim_end().trim_end_matches(')');
    let worlds = fs::read_to_string(support::repository().join("wit/worlds.wit")).unwrap();
    assert!(worlds.contains(&format!("package muster:plugin@{contract};")), "{version}");
}

#[test]
fn the_common_options_come_first_and_are_all_that_the_short_help_has() {
    let help = |flag| finish(&mut muster(&["run", flag])).exited(0).stdout;
    let (short, long) = (help("-h"), help("--help"));
    assert!(short.contains("--max-restarts") && !short.contains("--rdzv-conf"), "{short}");
    assert!(long.find("--max-restarts").unwrap() < long.find("--rdzv-conf").unwrap());
}

#[test]
fn letter_case_in_musters_own_words_does_not_change_the_plan() {
    let node = snapshot(json!({}), 2);
    for line in [
        "--framework JAX --platform Local -n GPU --devices Auto",
        "--start-method Fork --standby OFF --numa-binding Core-Complex --timeout 2H",
        // The platform plugin reads the backend, to choose the default port.
        "--nnodes 2 --rdzv-backend C10d --rdzv-endpoint ash",
    ] {
        let planned = |line: &str| {
            let words = Vec::from_iter(line.split(' ').chain(["--json", "train.py"]));
            plan(&node, &words).json()
        };
        assert_eq!(planned(line), planned(&line.to_lowercase()), "{line}");
    }
}

#[test]
fn a_windows_line_ending_is_named_as_the_cause() {
    let advice = ["argument 3 ends in a carriage return", "dos2unix"];
    let refused = finish(&mut muster(&["run", "--max-restarts", "3\r", "true"])).exited(2);
    assert!(!refused.said(&advice).said(&[r"'3\r'"]).stderr.contains('\r'));
    let not_found = finish(&mut muster(&["run", "-n1", "true\r"])).exited(127);
    assert!(!not_found.said(&advice).stderr.contains('\r'));

    let passed_on = finish(&mut muster(&["run", "printf", "%s", "a\r"])).exited(0);
    assert_eq!(passed_on.said(&["argument 4 ends in a carriage return"]).stdout, "a\r");
}

#[test]
fn bash_completes_a_flag() {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(muster run --max-re) COMP_CWORD=2
        _muster muster --max-re run
        echo "${COMPREPLY[@]}"
    "#;
    let completed = finish(Command::new("bash").args(["-c", script, support::MUSTER]));
    assert_eq!(completed.exited(0).stdout, "--max-restarts\n");
}

#[test]
fn every_command_gets_a_manual_page() {
    let directory = tempfile::tempdir().unwrap();
    let pages = directory.path().join("man/man1");
    finish(muster(&["man"]).arg(&pages)).exited(0);
    let page = |name: &str| fs::read_to_string(pages.join(name)).unwrap();
    assert!(page("muster.1").contains(r"muster\-run(1)"));
    assert!(page("muster-run.1").contains(r"\-\-hang\-timeout"));
    assert!(page("muster-plugin-new.1").contains(".SH SYNOPSIS"));
    finish(&mut muster(&["man", "/dev/null/man1"])).exited(125).said(&["/dev/null/man1"]);
}

#[test]
fn no_color_wins() {
    for (line, status) in [(&["plan", "--platform", "nowhere"][..], 125), (&["--nothing"], 2)] {
        let is_coloured = |no_color| {
            let mut muster = muster(line);
            muster.env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color);
            finish(&mut muster).exited(status).stderr.contains('\x1b')
        };
        assert_eq!((is_coloured(""), is_coloured("1")), (true, false), "{line:?}");
    }
}

#[test]
fn json_logs_hold_all_of_musters_words_and_none_of_the_workers() {
    let flags = ["run", "--log-format", "json", "-n", "2", "--max-restarts", "1"];
    let script = "[ $RANK = 0 ] && exec sleep 1000; echo loss 7; exit 3";
    let mut run = muster(&flags);
    let run = finish(run.args(["--metric", r"loss=loss (\d)", "sh", "-c", script])).exited(3);
    assert_eq!(run.stdout, "[1] loss 7\n".repeat(2));

    let events: Vec<Value> =
        run.stderr.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let said = |level: &str, start: &str| {
        let message = |event: &&Value| event["message"].as_str().unwrap().starts_with(start);
        events.iter().filter(|event| event["level"] == level).filter(message).count()
    };
    assert_eq!(said("INFO", "torch on local"), 1, "{events:#?}");
    assert_eq!(said("WARN", "restarting now"), 1, "{events:#?}");
    assert_eq!(said("ERROR", "rank 1 on"), 2, "{events:#?}");
    assert_eq!(said("INFO", "metrics"), 1, "{events:#?}");
    assert!(events.iter().all(|event| event["timestamp"].as_str().unwrap().ends_with('Z')));
}
