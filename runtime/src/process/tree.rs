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

/// Whether this process has any child, living or not yet reaped.
pub(crate) fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::All, peek), Err(Errno::CHILD))
}

/// Every descendant, parents first, leaving out the `spared` and all below them.
pub(crate) fn descendants(spared: &[Pid]) -> Vec<Pid> {
    if !has_children() {
        return Vec::new();
    }
    let mut children = children_by_parent();
    let mut found = vec![getpid()];
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        let below = children.remove(parent).unwrap_or_default();
        found.extend(below.into_iter().filter(|child| !spared.contains(child)));
        visited += 1;
    }
    found.split_off(1)
}

/// Sends a signal to every descendant. One that forks meanwhile can leave a child unsignalled,
/// so a caller that must end them all repeats this whenever a child of its own exits.
pub(crate) fn signal_descendants(signal: Signal) {
    descendants(&[]).into_iter().for_each(|process| signal.send(process));
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    // The numbers in a /proc mounted for another PID namespace would name the wrong processes.
    let own = fs::read_link("/proc/self").ok().and_then(|link| parse_pid(link.to_str()?));
    if own != Some(getpid()) {
        return children;
    }
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = entry.file_name().to_str().and_then(parse_pid)
            && let Ok(stat) = fs::read(entry.path().join("stat"))
            && let Some(parent) = parent_in(&stat)
        {
            children.entry(parent).or_default().push(process);
        }
    }
    children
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
    use super::*;

    #[test]
    fn a_process_cannot_hide_behind_its_name() {
        assert_eq!(parent_in(b"70 (a) S 1 \xff) R 42 70 70 0"), Pid::from_raw(42));
        assert_eq!(parent_in(b"1 (init) S 0 1 1 0"), None);
    }
}
