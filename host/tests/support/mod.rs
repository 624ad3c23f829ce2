//! Runs the real binary, in surroundings that the test controls.
#![allow(dead_code, reason = "each test program uses a part of this module")]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::{Value, json};

pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// muster with nothing inherited but `PATH`, and none of this machine's accelerators.
pub fn muster(arguments: &[&str]) -> Command {
    let no_devices = Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-devices");
    fs::create_dir_all(&no_devices).unwrap();
    let mut command = Command::new(MUSTER);
    command.args(arguments).stdin(Stdio::null()).env_clear();
    command.env("PATH", env::var_os("PATH").unwrap());
    command.env("MUSTER_DEVICE_ROOT", no_devices).env("CUDA_VISIBLE_DEVICES", "");
    command.env("MUSTER_SYSTEM_CONFIG", "/dev/null");
    command.env("AWS_EC2_METADATA_DISABLED", "true").env("NO_GCE_CHECK", "true");
    command
}

#[derive(Debug)]
pub struct Finished {
    /// None if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        status: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Finished {
    #[track_caller]
    pub fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stderr holds each of these.
    #[track_caller]
    pub fn said(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no `{phrase}` in:\n{}", self.stderr);
        }
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exited(0).stdout).unwrap()
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

/// A snapshot of a node called `node`, with this many GPUs.
pub fn snapshot(variables: Value, gpus: u32) -> Value {
    let devices = json!({"kind": if gpus == 0 { "none" } else { "cuda" }, "count": gpus});
    json!({"version": 1, "hostname": "node", "cpus": 8, "devices": devices, "env": variables})
}

/// `muster plan --snapshot` with these further arguments.
pub fn plan(snapshot: &Value, arguments: &[&str]) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, snapshot.to_string()).unwrap();
    finish(muster(&["plan", "--snapshot"]).arg(file.path()).args(arguments))
}

/// The deadline is only there to end a broken test, so it is generous.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
