//! What `/proc` says about one process.

use std::fs;

use rustix::process::Pid;

use super::{Signal, SignalExt};

const SHELLS: [&str; 9] = ["ash", "bash", "busybox", "csh", "dash", "ksh", "sh", "tcsh", "zsh"];

/// The fields of `/proc/PID/stat` that muster uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) pid: Pid,
    /// `None` for a parent outside this PID namespace, and likewise for the session.
    pub(crate) parent: Option<Pid>,
    pub(crate) session: Option<Pid>,
    pub(crate) group: Option<Pid>,
    /// Whether every thread has exited, and only the status is left.
    pub(crate) is_zombie: bool,
    /// Whether it is running or reading a disk, and not waiting for anything else.
    pub(crate) is_busy: bool,
    /// Whether a signal has stopped it, and whether a debugger has.
    pub(crate) is_stopped: bool,
    pub(crate) is_traced: bool,
    /// With the id, this tells a process from a later one that reuses the id.
    pub(super) start_time: u64,
    /// Bit N - 1 stands for signal N.
    pub(super) ignored: u64,
    pub(super) caught: u64,
}

impl Stat {
    pub(crate) fn read(process: Pid) -> Option<Self> {
        Self::parse(process, &fs::read(format!("/proc/{process}/stat")).ok()?)
    }

    /// Reads `PID (NAME) STATE PARENT ...`, where the name may hold any bytes.
    fn parse(pid: Pid, stat: &[u8]) -> Option<Self> {
        let after_name = str::from_utf8(&stat[memchr::memrchr(b')', stat)? + 1..]).ok()?;
        let fields: Vec<&str> = after_name.split_whitespace().collect();
        // Fields are numbered as in proc_pid_stat(5), where the state is the third.
        let field = |number: usize| fields.get(number - 3).copied().unwrap_or_default();
        let integer = |number| field(number).parse::<u64>().unwrap_or_default();
        Some(Self {
            pid,
            parent: parse_pid(field(4)),
            group: parse_pid(field(5)),
            session: parse_pid(field(6)),
            is_zombie: matches!(field(3), "Z" | "X") && integer(20) <= 1,
            is_busy: matches!(field(3), "R" | "D"),
            is_stopped: field(3) == "T",
            is_traced: field(3) == "t",
            start_time: integer(22),
            ignored: integer(33),
            caught: integer(34),
        })
    }

    /// Whether this very process is running now.
    pub(crate) fn is_alive(&self) -> bool {
        Self::read(self.pid).is_some_and(|now| now.start_time == self.start_time && !now.is_zombie)
    }

    /// Whether it has a handler for `signal`.
    pub(crate) fn catches(&self, signal: Signal) -> bool {
        self.caught & signal.bit() != 0
    }

    pub(crate) fn ignores(&self, signal: Signal) -> bool {
        self.ignored & signal.bit() != 0
    }
}

/// What a process is executing, as far as that matters to signalling it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Python,
    Shell,
    Other,
}

impl Program {
    /// Classifies a process by its executable, since a script or a title changes the process's own
    /// name.
    pub(crate) fn of(process: Pid) -> Self {
        let executable = fs::read_link(format!("/proc/{process}/exe")).unwrap_or_default();
        let name = executable.file_name().unwrap_or_default().to_string_lossy();
        // A version may follow, and so may " (deleted)" after an upgrade.
        match name.split(|letter: char| !letter.is_ascii_alphabetic()).next() {
            Some("python" | "pypy") => Self::Python,
            Some("platform") if name.starts_with("platform-python") => Self::Python,
            Some(stem) if SHELLS.contains(&stem) => Self::Shell,
            _ => Self::Other,
        }
    }
}

pub(crate) fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|&number| number > 0).and_then(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustix::process::{getpid, getppid};

    use super::*;

    fn parent_in(stat: &[u8]) -> Option<Pid> {
        Stat::parse(getpid(), stat)?.parent
    }

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        assert_eq!(parent_in(b"70 (a) S 1 \xff) R 42 70 70 0"), Pid::from_raw(42));
        assert_eq!(parent_in(b"1 (init) S 0 1 1 0"), None);
    }

    #[test]
    fn the_fields_are_those_that_the_kernel_writes() {
        let own = Stat::read(getpid()).unwrap();
        assert_eq!(own.parent, getppid());
        assert!(own.is_alive());
        // Every Rust program ignores SIGPIPE.
        assert!(own.ignores(Signal::PIPE) && !own.catches(Signal::PIPE));
        assert!(!Stat { start_time: own.start_time + 1, ..own }.is_alive());
    }

    proptest! {
        #[test]
        fn no_name_changes_the_parent(name in "[() S0-9é]{0,15}", parent in 1..i32::MAX) {
            let stat = format!("70 ({name}) R {parent} 70 70 0");
            prop_assert_eq!(parent_in(stat.as_bytes()), Pid::from_raw(parent));
        }
    }
}
