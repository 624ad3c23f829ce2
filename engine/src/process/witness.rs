//! Finding out whether a signal went to every process of the job.
//!
//! Slurm and systemd signal the workers as well as muster, while Kubernetes, `kill` and `pkill
//! muster` do not, and a signal does not say who else got it. So a process that does nothing sits
//! beside the workers, in a session of its own as they are. A signal that kills this *witness* has
//! reached the workers too, and muster must not repeat it.
//!
//! The witness is `cat` and not a fork of muster, so that nothing that picks processes by muster's
//! name or executable picks it.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, setrlimit, setsid};

use super::spawn::spawn_with;

/// Dropping it ends the process. So does the supervisor's death, which closes its input.
#[derive(Default)]
pub(crate) struct Witness(Option<Child>);

impl Witness {
    /// In an image without `cat` there is no witness, and every signal is passed on.
    pub(crate) fn start() -> Self {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let detach = || {
            setsid()?;
            // SIGQUIT would leave a core file.
            Ok(setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?)
        };
        // SAFETY: `detach` only makes system calls.
        let child = unsafe { spawn_with(&mut command, detach) };
        Self(child.inspect_err(|error| tracing::debug!("no signal witness: {error}")).ok())
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        self.0.as_ref().map(Pid::from_child)
    }

    /// Forgets the process once the caller has reaped it, because its id may be reused.
    pub(crate) fn forget(&mut self) {
        self.0 = None;
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            // Killing and waiting fail only if the witness is gone already.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
