//! Signals by name, and how a process ended.

use std::fmt;
use std::str::FromStr;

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

    /// The signals that muster passes on to its workers.
    pub const PASSED_ON: [Self; 6] =
        [Self::TERM, Self::INT, Self::HUP, Self::QUIT, Self::USR1, Self::USR2];

    /// The status that a shell reports for a process killed by this signal.
    pub fn status(self) -> u8 {
        128 | self.0 as u8
    }
}

/// What only muster itself needs of a signal. `muster-runtime` re-exports the type without this.
#[doc(hidden)]
impl Signal {
    pub const CHLD: Self = Self(libc::SIGCHLD);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const STOP: Self = Self(libc::SIGSTOP);
    pub const SYS: Self = Self(libc::SIGSYS);
    pub const TSTP: Self = Self(libc::SIGTSTP);
    pub const TTIN: Self = Self(libc::SIGTTIN);
    pub const TTOU: Self = Self(libc::SIGTTOU);
    pub const XFSZ: Self = Self(libc::SIGXFSZ);

    pub fn number(self) -> i32 {
        self.0
    }

    /// The signal that a shell's status stands for, if it stands for one.
    pub fn from_status(status: u8) -> Option<Self> {
        Self::try_from(i32::from(status) - 128).ok()
    }

    /// Whether a key sends it. Only these kill the workers when they are repeated: schedulers repeat
    /// SIGTERM, and that must not cost a checkpoint.
    pub fn is_interrupt(self) -> bool {
        matches!(self, Self::INT | Self::QUIT)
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

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    /// It exited with this status.
    Code(u8),
    /// This signal killed it.
    Signal(Signal),
}

impl Exit {
    /// The status as a shell reports it: the code, or 128 plus the signal.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.status(),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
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
