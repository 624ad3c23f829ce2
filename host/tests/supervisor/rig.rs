//! Starts muster in a directory of its own, and finds every process that came of it.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const MUSTER: &str = env!("CARGO_BIN_EXE_muster");

/// Long enough for a loaded machine, and shorter than any wait that a test must not sit through.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Every worker's script may use these.
const PRELUDE: &str = r#"
    ready() { : > "ready.$MUSTER_RANK"; }
    await() { for file; do until [ -e "$file" ]; do sleep 0.02; done; done; }
    idle() { while :; do sleep 1000 & wait $!; done; }
"#;

/// A worker with a child, and a grandchild that has left its session and ignores SIGTERM.
pub const FAMILY: &str = r#"
    sh -c 'setsid sh -c "trap \"\" TERM; : > ready.$MUSTER_RANK; exec sleep 1000" & sleep 1000' &
"#;

/// Only Python can be forked, so a fork becomes the command, less what Python itself ignores.
const BECOME: &str = "import os, signal, sys
for ignored in signal.SIGPIPE, signal.SIGXFSZ: signal.signal(ignored, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartMethod {
    Spawn,
    Fork,
}

pub struct Rig {
    directory: TempDir,
    method: StartMethod,
}

impl Rig {
    pub fn new(method: StartMethod) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("tmp")).unwrap();
        Self { directory, method }
    }

    /// `program`, with an environment of its own, writing to the files `stdout` and `stderr`.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).env_clear();
        // The system's Python starts faster than a version manager's.
        command.env("PATH", concat!("/usr/bin:", env!("PATH")));
        command.env("TMPDIR", self.path("tmp")).env("RIG", self.directory.path());
        command.env("CUDA_VISIBLE_DEVICES", "").env("MUSTER_DEVICE_ROOT", self.path("tmp"));
        command.env("NO_GCE_CHECK", "true").stdin(Stdio::null());
        command.stdout(File::create(self.path("stdout")).unwrap());
        command.stderr(File::create(self.path("stderr")).unwrap());
        // The tests may themselves run under `nohup`, or in a shell's background.
        let heed_signals = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                // SAFETY: no handler is installed.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `heed_signals` only makes system calls.
        unsafe { command.pre_exec(heed_signals) };
        command
    }

    /// `muster run FLAGS sh -c SCRIPT`, with `flags` split at spaces.
    pub fn muster(&self, flags: &str, script: &str) -> Command {
        let mut command = self.program(MUSTER);
        command.args(self.arguments(flags, script)).process_group(0);
        command
    }

    pub fn arguments(&self, flags: &str, script: &str) -> Vec<String> {
        self.arguments_for(flags, &["sh", "-c", &format!("{PRELUDE}\n{script}")])
    }

    /// `run FLAGS COMMAND`, by this rig's start method.
    pub fn arguments_for(&self, flags: &str, command: &[&str]) -> Vec<String> {
        let mut words = vec!["run", self.method_flag()];
        words.extend(flags.split_whitespace());
        if self.method == StartMethod::Fork {
            words.extend(["python3", "-S", "-c", BECOME]);
        }
        words.iter().chain(command).map(|&word| word.into()).collect()
    }

    pub fn method_flag(&self) -> &'static str {
        match self.method {
            StartMethod::Spawn => "--start-method=spawn",
            StartMethod::Fork => "--start-method=fork",
        }
    }

    pub fn start(&self, flags: &str, script: &str) -> Job<'_> {
        self.spawn(&mut self.muster(flags, script))
    }

    pub fn spawn(&self, command: &mut Command) -> Job<'_> {
        Job { rig: self, child: command.spawn().unwrap() }
    }

    /// Runs a job to its end, and returns its status.
    pub fn run(&self, flags: &str, script: &str) -> i32 {
        self.start(flags, script).finish()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    /// A file's text so far, or nothing if it is missing.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn sorted_lines(&self, name: &str) -> Vec<String> {
        let mut lines: Vec<String> = self.read(name).lines().map(String::from).collect();
        lines.sort();
        lines
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    #[track_caller]
    pub fn assert_said(&self, words: &str) {
        let stderr = self.read("stderr");
        assert!(stderr.contains(words), "{words:?} is not in:\n{stderr}");
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed() < TIMEOUT, "still waiting for {what}\n{}", self.read("stderr"));
            thread::sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn wait_for_text(&self, name: &str, text: &str) {
        self.wait_until(&format!("{text:?} in {name}"), || self.read(name).contains(text));
    }

    #[track_caller]
    pub fn wait_until_ready(&self, workers: u32) {
        self.wait_until("workers", || (0..workers).all(|rank| self.has(&format!("ready.{rank}"))));
    }

    /// The living processes that inherited this rig's environment.
    pub fn processes(&self) -> Vec<Pid> {
        processes_with(&format!("RIG={}", self.directory.path().display()), all_processes())
    }

    /// The living workers, and their descendants.
    pub fn worker_processes(&self) -> Vec<Pid> {
        processes_with("MUSTER_SOCKET=", self.processes())
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.processes(), [], "processes are left");
        assert_eq!(fs::read_dir(self.path("tmp")).unwrap().count(), 0, "files are left");
    }
}

impl Drop for Rig {
    /// Ends what a failed test left.
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|pid| send(pid, Signal::KILL));
    }
}

pub struct Job<'a> {
    rig: &'a Rig,
    pub child: Child,
}

impl Job<'_> {
    /// The process that was invoked.
    pub fn guard(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn supervisor(&self) -> Pid {
        let guard = self.guard().to_string();
        self.rig.processes().into_iter().find(|&pid| status_field(pid, "PPid") == guard).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.guard(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for muster to exit, checks that nothing outlived it, and returns its status.
    #[track_caller]
    pub fn finish(mut self) -> i32 {
        let rig = self.rig;
        rig.wait_until("muster to exit", || !self.is_running());
        let status = self.child.wait().unwrap();
        if status.signal().is_some() {
            rig.wait_until("the supervisor to clean up", || rig.processes().is_empty());
        }
        rig.assert_clean();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }
}

/// Signals a process, which may have ended meanwhile.
pub fn send(pid: Pid, signal: Signal) {
    let _ = kill_process(pid, signal);
}

/// A field of `/proc/PID/status`, without its unit; empty if the process is gone.
pub fn status_field(pid: Pid, name: &str) -> String {
    let status = proc_file(pid, "status");
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.and_then(|value| value.split_whitespace().next()).unwrap_or_default().to_owned()
}

fn proc_file(pid: Pid, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into()
}

/// Those with a variable whose `NAME=VALUE` begins so.
fn processes_with(start: &str, mut processes: Vec<Pid>) -> Vec<Pid> {
    processes
        .retain(|&pid| proc_file(pid, "environ").split('\0').any(|set| set.starts_with(start)));
    processes
}

fn all_processes() -> Vec<Pid> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?)).collect()
}
