//! The few calls that send signals, block them or set their disposition.

use std::{mem, ptr};

use muster_core::types::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

/// What the system can do with a signal.
pub(crate) trait SignalExt: Copy {
    /// Sends it to one process. One that is gone, or not ours to signal, is passed over.
    fn send(self, process: Pid);
    /// Sends it to every process of a group.
    fn send_to_group(self, group: Pid);
    fn is_ignored(self) -> bool;
    fn ignore(self);
    /// Restores the default action. Safe to call between `fork` and `exec`.
    fn reset(self);
    /// Its bit in the masks that `/proc` shows.
    fn bit(self) -> u64;
}

impl SignalExt for Signal {
    fn send(self, process: Pid) {
        let _ = named(self).map(|signal| kill_process(process, signal));
    }

    fn send_to_group(self, group: Pid) {
        // To `kill`, group 1 means every process there is.
        let _ = named(self)
            .filter(|_| !group.is_init())
            .map(|signal| kill_process_group(group, signal));
    }

    fn is_ignored(self) -> bool {
        // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(self.number(), ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    }

    fn ignore(self) {
        // SAFETY: no handler is installed, so no code of ours runs in signal context.
        unsafe { libc::signal(self.number(), libc::SIG_IGN) };
    }

    fn reset(self) {
        // SAFETY: no handler is installed, so no code of ours runs in signal context.
        unsafe { libc::signal(self.number(), libc::SIG_DFL) };
    }

    fn bit(self) -> u64 {
        1 << (self.number() - 1)
    }
}

/// muster sends only signals that have names.
fn named(signal: Signal) -> Option<rustix::process::Signal> {
    rustix::process::Signal::from_named_raw(signal.number())
}

/// A set of signals, to block and then wait for.
pub(super) struct SignalSet(libc::sigset_t);

impl SignalSet {
    pub(super) fn of(signals: impl IntoIterator<Item = Signal>) -> Self {
        // SAFETY: `sigemptyset` initialises the set before anything reads it.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigemptyset(&mut set);
            for signal in signals {
                libc::sigaddset(&mut set, signal.number());
            }
            Self(set)
        }
    }

    /// Blocks these signals in this thread, and no others.
    pub(super) fn block_only(&self) {
        // SAFETY: the set is initialised, and the old mask is not asked for.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
    }

    /// Sleeps until one of these signals, which must be blocked, arrives. `None` if interrupted.
    pub(super) fn wait(&self) -> Option<(Signal, Sender)> {
        // SAFETY: zeroes are a valid `siginfo_t`, and both pointers are to live values.
        let (number, info) = unsafe {
            let mut info = mem::zeroed();
            (libc::sigwaitinfo(&self.0, &mut info), info)
        };
        Some((Signal::try_from(number).ok()?, Sender::of(&info)))
    }
}

/// Who sent a signal: a process, by its id, or the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sender(pub(super) i32);

impl Sender {
    pub(super) const TERMINAL: Self = Self(-1);

    pub(super) fn of(info: &libc::siginfo_t) -> Self {
        if info.si_code == libc::SI_KERNEL {
            Self::TERMINAL
        } else {
            // SAFETY: the field is a plain integer, whichever part of the union is filled in.
            Self(unsafe { info.si_pid() })
        }
    }
}
