//! Finding and ending the descendants of this process.
//!
//! A subreaper inherits every orphan below it, so walking down from it finds all that the job
//! started, whatever their session or group. Only `/proc` and `kill` are needed: no pidfd, no
//! cgroup, no privilege.

use std::collections::HashMap;
use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, waitid};

use super::Signal;

/// Whether this process has any child but the `spared`, living or not yet reaped.
pub(crate) fn has_children_but(spared: &[Pid]) -> bool {
    if spared.is_empty() { has_children() } else { !descendants(spared).is_empty() }
}

fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::All, peek), Err(Errno::CHILD))
}

/// Every descendant, parents first, leaving out the `spared` and all below them.
pub(crate) fn descendants(spared: &[Pid]) -> Vec<Pid> {
    if !has_children() {
        return Vec::new();
    }
    let mut found = Vec::new();
    Tree::read().walk(getpid(), |process| {
        let is_included = !spared.contains(&process);
        found.extend(is_included.then_some(process));
        is_included
    });
    found.split_off(1)
}

/// Sends a signal to every descendant. One that forks meanwhile can leave a child unsignalled,
/// so a caller that must end them all repeats this whenever a child of its own exits.
pub(crate) fn signal_descendants(signal: Signal, spared: &[Pid]) {
    descendants(spared).into_iter().for_each(|process| signal.send(process));
}

/// Each process's children, as they were at one time.
pub(crate) struct Tree(HashMap<Pid, Vec<Pid>>);

impl Tree {
    pub(crate) fn read() -> Self {
        let mut children = HashMap::<Pid, Vec<Pid>>::new();
        // The numbers in a /proc mounted for another PID namespace would name the wrong processes.
        let own = fs::read_link("/proc/self").ok().and_then(|link| parse_pid(link.to_str()?));
        if own != Some(getpid()) {
            return Self(children);
        }
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some(process) = entry.file_name().to_str().and_then(parse_pid)
                && let Ok(stat) = fs::read(entry.path().join("stat"))
                && let Some(parent) = parent_in(&stat)
            {
                children.entry(parent).or_default().push(process);
            }
        }
        Self(children)
    }

    /// The processes from `root` down that match, leaving out those below another that does.
    pub(crate) fn topmost(&self, root: Pid, matches: impl Fn(Pid) -> bool) -> Vec<Pid> {
        let mut found = Vec::new();
        self.walk(root, |process| {
            let is_match = matches(process);
            found.extend(is_match.then_some(process));
            !is_match
        });
        found
    }

    /// Visits `root`, and the children of each process for which `visit` returns true.
    fn walk(&self, root: Pid, mut visit: impl FnMut(Pid) -> bool) {
        let mut pending = vec![root];
        while let Some(process) = pending.pop() {
            if visit(process) {
                // /proc is not read in an instant, so a reused number can close a loop.
                let children = self.0.get(&process).into_iter().flatten();
                pending.extend(children.filter(|&&child| child != root));
            }
        }
    }
}

/// Reads `PID (NAME) STATE PARENT ...`, where the name may hold any bytes.
fn parent_in(stat: &[u8]) -> Option<Pid> {
    let after_name = &stat[memchr::memrchr(b')', stat)? + 1..];
    parse_pid(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?)
}

fn parse_pid(text: &str) -> Option<Pid> {
    text.parse().ok().filter(|&number| number > 0).and_then(Pid::from_raw)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        assert_eq!(parent_in(b"70 (a) S 1 \xff) R 42 70 70 0"), Pid::from_raw(42));
        assert_eq!(parent_in(b"1 (init) S 0 1 1 0"), None);
    }

    proptest! {
        #[test]
        fn no_name_changes_the_parent(name in "[() S0-9é]{0,15}", parent in 1..i32::MAX) {
            let stat = format!("70 ({name}) R {parent} 70 70 0");
            prop_assert_eq!(parent_in(stat.as_bytes()), Pid::from_raw(parent));
        }
    }
}
