//! The parent's side of the driver child: starts it, listens with a deadline, and ends it.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use super::DriverFault;
use super::protocol::{Message, Selection, Task};

pub(super) const TIMEOUT_VARIABLE: &str = "MUSTER_DRIVER_TIMEOUT";

/// For one call. Without persistence mode, `cuInit` takes seconds for each GPU.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// For the child to exit. One that is stuck inside the kernel module ignores even SIGKILL.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A running driver child. Dropping this kills it.
pub(super) struct Session {
    child: Child,
    messages: Receiver<Message>,
    timeout: Duration,
    last_call: String,
}

impl Session {
    pub(super) fn start(task: Task) -> Result<Self, DriverFault> {
        let timeout = timeout()?;
        Self::spawn(task, timeout).map_err(|error| DriverFault::Child { reason: error.to_string() })
    }

    fn spawn(task: Task, timeout: Duration) -> io::Result<Self> {
        let (output, input) = io::pipe()?;
        // Unlike the binary's path, this still names it after an upgrade has replaced the file.
        let child = Command::new("/proc/self/exe")
            .arg0("muster")
            .arg(task.argument())
            .stdin(Stdio::piped())
            // A child that cannot be killed must not hold the caller's own output open.
            .stderr(input.try_clone()?)
            .stdout(input)
            .spawn()?;
        let (sender, messages) = mpsc::channel();
        let session = Self { child, messages, timeout, last_call: "its start-up".to_owned() };
        thread::Builder::new().name("driver".to_owned()).spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                match serde_json::from_slice(&line) {
                    Ok(message) => drop(sender.send(message)),
                    Err(_) if line.is_empty() => {}
                    Err(_) => tracing::debug!("CUDA driver: {}", line.escape_ascii()),
                }
            }
        })?;
        Ok(session)
    }

    /// Tells a child whose task is [`Task::Check`] which GPUs to test.
    pub(super) fn select(&mut self, selection: &Selection) {
        // A write fails only when the child is gone, which the next `receive` reports.
        if let Some(input) = self.child.stdin.take() {
            let _ = serde_json::to_writer(input, selection);
        }
    }

    /// Waits for the child's next result.
    pub(super) fn receive(&mut self) -> Result<Message, DriverFault> {
        loop {
            match self.messages.recv_timeout(self.timeout) {
                Ok(Message::Calling(function)) => self.last_call = function,
                Ok(Message::Failed(fault)) => return Err(fault),
                Ok(message) => return Ok(message),
                Err(RecvTimeoutError::Timeout) => {
                    let function = self.last_call.clone();
                    return Err(DriverFault::Hung { function, timeout: self.timeout });
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let status = self.wait().map_or("no exit status".to_owned(), |s| s.to_string());
                    return Err(DriverFault::Crashed { function: self.last_call.clone(), status });
                }
            }
        }
    }

    fn wait(&mut self) -> Option<ExitStatus> {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Wait, so that whatever the child held on the GPUs is free before any worker starts.
        let _ = self.child.kill();
        self.wait();
    }
}

fn timeout() -> Result<Duration, DriverFault> {
    let Some(value) = env::var_os(TIMEOUT_VARIABLE).filter(|value| !value.is_empty()) else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let value = value.to_string_lossy().into_owned();
    let timeout = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|timeout| !timeout.is_zero()).ok_or(DriverFault::BadTimeout { value })
}
