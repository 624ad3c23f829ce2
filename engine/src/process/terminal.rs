//! Lending the terminal to a lone worker, as a shell lends it to a job.

use std::io::{IsTerminal, stderr, stdin, stdout};

use rustix::process::{Pid, getppid};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::{Signal, SignalExt};

/// The terminal that muster was started from.
pub(crate) struct Terminal {
    /// The guard's process group, which the shell knows as the job.
    job: Pid,
}

impl Terminal {
    /// The terminal, if all three standard streams are one and muster is in its foreground.
    pub(crate) fn in_foreground() -> Option<Self> {
        // SAFETY: `getpgid` touches no memory.
        let job = unsafe { libc::getpgid(getppid()?.as_raw_pid()) };
        // A group that is led from outside this PID namespace shows as 0, and cannot be named.
        let terminal = Self { job: Pid::from_raw(job.max(0))? };
        let is_ours = stdout().is_terminal() && stderr().is_terminal();
        (is_ours && terminal.is_held_by(terminal.job)).then_some(terminal)
    }

    /// Puts `worker` in the foreground, unless muster is in the background. Says whether it did.
    pub(crate) fn lend(&self, worker: Pid) -> bool {
        self.is_held_by(self.job) && tcsetpgrp(stdin(), worker).is_ok()
    }

    /// Takes the terminal back from `worker`, which may be dead.
    pub(crate) fn reclaim(&self, worker: Pid) {
        if self.is_held_by(worker) {
            self.reclaim_from_anyone();
        }
    }

    /// Takes the terminal back from a child that took it and then failed to execute.
    pub(crate) fn reclaim_from_anyone(&self) {
        // This fails only if the terminal has hung up.
        let _ = tcsetpgrp(stdin(), self.job);
    }

    /// Answers the stop of `worker` by `signal`, so that the shell sees muster stop too.
    pub(crate) fn follow_stop(&self, worker: Pid, signal: Signal) {
        match signal {
            // After `bg` and then `fg`, the job has the terminal and the worker wants it.
            Signal::TTIN | Signal::TTOU if self.lend(worker) => Signal::CONT.send_to_group(worker),
            Signal::TSTP | Signal::TTIN | Signal::TTOU => {
                self.reclaim(worker);
                match getppid() {
                    Some(guard) if self.job.is_init() => Signal::TSTP.send(guard),
                    _ => Signal::TSTP.send_to_group(self.job),
                }
            }
            _ => {}
        }
    }

    fn is_held_by(&self, group: Pid) -> bool {
        tcgetpgrp(stdin()) == Ok(group)
    }
}
