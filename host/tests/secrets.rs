//! Secrets are masked in all that muster writes, and nothing else is.

mod support;

use std::fs;

use serde_json::{Value, json};
use support::{finish, muster, plan};

const SECRET: &str = "made81mXw7TtK39aaB";

fn tf_config(hosts: [&str; 2], job: &Value) -> String {
    let task = json!({"type": "worker", "index": 1});
    json!({"cluster": {"worker": hosts}, "task": task, "job": job}).to_string()
}

#[test]
fn a_workers_exception_holds_no_line_or_stripped_form_of_a_secret() {
    let directory = tempfile::tempdir().unwrap();
    for (value, expression, message) in [
        (format!("{SECRET}\n"), "key.strip()", "got ***"),
        (format!("first line\n{SECRET}\nlast line"), "key.split()[2]", "got ***"),
        (format!("{SECRET}\n{SECRET}"), "repr(key)", r"got '***\n***'"),
        (format!(r#"'{SECRET}"\é"#), "repr(key.encode())", "got b'***'"),
    ] {
        let script =
            format!("import os; key = os.environ['MY_KEY']; raise OSError('got ' + {expression})");
        let mut run = muster(&["run", "--report", "report.json", "python3", "-c", &script]);
        finish(run.env("MY_KEY", value).current_dir(&directory)).exited(1);
        let report = fs::read_to_string(directory.path().join("report.json")).unwrap();
        assert!(!report.contains(SECRET), "{report}");
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["attempts"][0]["failure"]["message"], format!("OSError: {message}"));
    }
}

#[test]
fn the_first_message_is_masked_before_it_is_cut_or_escaped() {
    let secret = format!("{SECRET}\"\\").repeat(100);
    let refuse = |format| {
        let mut plan = muster(&["plan", "--log-format", format, "--config", &secret]);
        finish(plan.env("HF_TOKEN", &secret)).exited(125).stderr
    };
    assert!(refuse("text").starts_with("muster: error: ***: it cannot be read"));
    let event: Value = serde_json::from_str(&refuse("json")).unwrap();
    assert!(event["message"].as_str().unwrap().starts_with("***: it cannot be read"), "{event}");
}

#[test]
fn wrong_usage_is_explained_without_the_secret() {
    let mut plan = muster(&["plan", "--env", SECRET]);
    finish(plan.env("HF_TOKEN", SECRET)).exited(2).said(&["invalid value '***' for '--env"]);
}

#[test]
fn a_json_message_keeps_its_keys_whatever_the_secrets() {
    let mut plan = muster(&["plan", "--log-format", "json", "--config", "missing"]);
    let refused = finish(plan.env("A_PASSWORD", "ERROR").env("B_PASSWORD", "\",\"level"));
    let event: Value = serde_json::from_str(&refused.stderr).unwrap();
    assert_eq!(event["level"], "ERROR");
}

#[test]
fn a_snapshot_hides_secrets_from_variables_that_it_does_not_record() {
    let directory = tempfile::tempdir().unwrap();
    let script = directory.path().canonicalize().unwrap().join("job.sh");
    fs::write(&script, format!("curl -u {SECRET} example\nlogin letmein\n")).unwrap();
    let mut capture = muster(&["capture", "--include-env", "NOTE", "--include-path"]);
    capture.arg(&script).env("HF_TOKEN", SECRET).env("DB_PASSWORD", "letmein");
    let snapshot = finish(capture.env("NOTE", format!("a {SECRET}"))).json();
    assert_eq!(snapshot["files"][script.to_str().unwrap()], "curl -u *** example\nlogin ***\n");
    assert_eq!(snapshot["env"]["NOTE"], "a ***");
    assert_eq!(snapshot["env"].get("HF_TOKEN"), None);
}

#[test]
fn json_that_is_cut_off_is_masked_in_the_snapshot_and_the_refusal() {
    let cut = |key: &str| format!(r#"{{"job":{{"api_key":"{key}"}},"cluster":"#);
    let captured = finish(muster(&["capture"]).env("TF_CONFIG", cut(SECRET))).said(&["refuses"]);
    assert!(!captured.stderr.contains(SECRET), "{}", captured.stderr);
    assert_eq!(captured.json()["env"]["TF_CONFIG"], cut("***"));
}

#[test]
fn each_of_many_secrets_in_a_file_is_masked() {
    let list = tempfile::NamedTempFile::new().unwrap();
    let urls = |token: fn(u64) -> String| -> String {
        (0..20_000).map(|n| format!("https://b.example/{n}.tar?token={}\n", token(n))).collect()
    };
    fs::write(&list, urls(|n| format!("t{:012}", n * 7919))).unwrap();
    let snapshot = finish(muster(&["capture", "--include-path"]).arg(list.path())).json();
    assert!(snapshot["files"][list.path().to_str().unwrap()] == urls(|_| "***".into()));
}

#[test]
fn a_command_loses_its_passwords_and_nothing_else() {
    let command = |password: &str| {
        let data = "abfss://train@acct.dfs.core.windows.net/x";
        ["train.py", "--data", data, &format!("Server=x;Password={password};Db=y")]
            .map(String::from)
    };
    let shown = finish(muster(&["plan", "--json"]).args(command(SECRET))).json();
    assert_eq!(shown["workers"][0]["argv"].as_array().unwrap()[2..], command("***"));
}

#[test]
fn a_password_that_the_job_has_by_chance_changes_neither_plan_nor_replay() {
    let job = json!({"args": ["--data", "abfss://worker@acct.dfs.core.windows.net/x"]});
    let config = tf_config(["node01:12345", "postgres:2222"], &job);
    let arguments = ["--json", "--framework", "tensorflow", "train.py", "--out", "/home/root/x"];
    let start = |words: &[&str], password: &str| {
        finish(muster(words).env("TF_CONFIG", &config).env("VNC_PASSWORD", password)).json()
    };
    let planning = [&["plan"][..], &arguments].concat();
    let expected = start(&planning, "");
    for password in ["1234", "12345", "node01", "node", "postgres", "worker", "root", "train.py"] {
        assert_eq!(start(&planning, password), expected, "{password}");
        let snapshot = start(&["capture"], password);
        assert_eq!(snapshot["env"]["TF_CONFIG"], config, "{password}");
        assert_eq!(plan(&snapshot, &arguments).json(), expected, "{password}");
    }
}
