//! Signals by name, and the few calls that send them or set their disposition.

use std::str::FromStr;
use std::{fmt, mem, ptr};

use rustix::process::Pid;
use signal_hook::low_level::signal_name;

/// A Linux signal. It parses from `SIGTERM`, `TERM` or `term`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "i32")]
pub struct Signal(pub(crate) i32);

impl Signal {
    /// The terminal went away.
    pub const HUP: Self = Self(libc::SIGHUP);
    /// Ctrl-C.
    pub const INT: Self = Self(libc::SIGINT);
    /// Ctrl-\.
    pub const QUIT: Self = Self(libc::SIGQUIT);
    /// A request to end.
    pub const TERM: Self = Self(libc::SIGTERM);
    /// The first signal whose meaning is the program's own.
    pub const USR1: Self = Self(libc::SIGUSR1);
    /// The second signal whose meaning is the program's own.
    pub const USR2: Self = Self(libc::SIGUSR2);
    /// The process gave up.
    pub const ABRT: Self = Self(libc::SIGABRT);
    /// The end, without notice.
    pub const KILL: Self = Self(libc::SIGKILL);

    pub(crate) const CHLD: Self = Self(libc::SIGCHLD);
    pub(crate) const CONT: Self = Self(libc::SIGCONT);
    pub(crate) const PIPE: Self = Self(libc::SIGPIPE);
    pub(crate) const STOP: Self = Self(libc::SIGSTOP);
    pub(crate) const SYS: Self = Self(libc::SIGSYS);
    pub(crate) const TSTP: Self = Self(libc::SIGTSTP);
    pub(crate) const TTIN: Self = Self(libc::SIGTTIN);
    pub(crate) const TTOU: Self = Self(libc::SIGTTOU);
    pub(crate) const XFSZ: Self = Self(libc::SIGXFSZ);

    /// The signals that muster passes on to its workers.
    pub const PASSED_ON: [Self; 6] =
        [Self::TERM, Self::INT, Self::HUP, Self::QUIT, Self::USR1, Self::USR2];

    /// The status that a shell reports for a process killed by this signal.
    pub fn status(self) -> u8 {
        128 | self.0 as u8
    }

    /// The signal that a shell's status stands for, if it stands for one.
    pub(crate) fn from_status(status: u8) -> Option<Self> {
        Self::try_from(i32::from(status) - 128).ok()
    }

    /// Its bit in the masks that `/proc` shows.
    pub(crate) fn bit(self) -> u64 {
        1 << (self.0 - 1)
    }

    /// Sends it to one process. One that is gone, or not ours to signal, is passed over.
    pub(crate) fn send(self, process: Pid) {
        // SAFETY: `kill` touches no memory.
        unsafe { libc::kill(process.as_raw_pid(), self.0) };
    }

    /// Sends it to every process of a group.
    pub(crate) fn send_to_group(self, group: Pid) {
        // To `kill`, group 1 means every process there is.
        if !group.is_init() {
            // SAFETY: `killpg` touches no memory.
            unsafe { libc::killpg(group.as_raw_pid(), self.0) };
        }
    }

    pub(crate) fn is_ignored(self) -> bool {
        // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(self.0, ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    }

    pub(crate) fn ignore(self) {
        // SAFETY: no handler is installed, so no code of ours runs in signal context.
        unsafe { libc::signal(self.0, libc::SIG_IGN) };
    }

    /// Restores the default action. Safe to call between `fork` and `exec`.
    pub(crate) fn reset(self) {
        // SAFETY: no handler is installed, so no code of ours runs in signal context.
        unsafe { libc::signal(self.0, libc::SIG_DFL) };
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match signal_name(self.0) {
            Some(name) => f.write_str(name),
            None => write!(f, "signal {}", self.0),
        }
    }
}

/// A word that names no signal.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a signal; write a name such as SIGTERM")]
pub struct UnknownSignal(String);

impl FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        let upper = word.trim().to_ascii_uppercase();
        let name = format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper));
        let number = (1..libc::SIGRTMIN()).find(|&number| signal_name(number) == Some(&name));
        number.map(Self).ok_or_else(|| UnknownSignal(word.to_owned()))
    }
}

impl TryFrom<i32> for Signal {
    type Error = UnknownSignal;

    fn try_from(number: i32) -> Result<Self, Self::Error> {
        let is_signal = (1..=libc::SIGRTMAX()).contains(&number);
        is_signal.then_some(Self(number)).ok_or_else(|| UnknownSignal(number.to_string()))
    }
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
                libc::sigaddset(&mut set, signal.0);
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
        // SAFETY: the field is a plain integer, whichever part of the union the kernel filled in.
        if info.si_code == libc::SI_KERNEL {
            Self::TERMINAL
        } else {
            Self(unsafe { info.si_pid() })
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_parse_as_people_type_them() {
        for word in ["SIGUSR1", "USR1", "usr1", " sigusr1"] {
            assert_eq!(word.parse::<Signal>().unwrap(), Signal::USR1);
        }
        assert!("SIGNOPE".parse::<Signal>().is_err());
        assert!("".parse::<Signal>().is_err());
    }

    proptest! {
        #[test]
        fn a_word_is_refused_or_is_the_signals_own_name(word in "(?i)(sig){0,2}(term|usr[123]|é|9)?") {
            if let Ok(signal) = word.parse::<Signal>() {
                prop_assert!(signal.to_string().ends_with(&word.to_uppercase()));
            }
        }
    }
}
