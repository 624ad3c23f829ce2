//! Finding and ending the descendants of this process.
//!
//! A subreaper inherits every orphan below it, so walking down from it finds all that the job
//! started, whatever their session or group. Only `/proc` and `kill` are needed: no pidfd, no
//! cgroup, no privilege.

use std::collections::HashMap;
use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, getpid, waitid};

use super::stat::{Stat, parse_pid};
use super::{Signal, SignalExt};

/// Whether this process has any child but the `spared`, living or not yet reaped.
pub(crate) fn has_children_but(spared: &[Pid]) -> bool {
    match listed_children() {
        Some(children) => children.iter().any(|child| !spared.contains(child)),
        None => !descendants(spared).is_empty(),
    }
}

/// This process's children, without a walk over all of `/proc`. Not every kernel lists them.
fn listed_children() -> Option<Vec<Pid>> {
    // Children are started by the main thread, and orphans go to it too.
    let list = fs::read_to_string(format!("/proc/self/task/{}/children", getpid())).ok()?;
    Some(list.split_whitespace().filter_map(parse_pid).collect())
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

/// The machine's processes, as they were at one time.
#[derive(Default)]
pub(crate) struct Tree {
    children: HashMap<Pid, Vec<Pid>>,
    stats: HashMap<Pid, Stat>,
}

impl Tree {
    pub(crate) fn read() -> Self {
        let mut tree = Self::default();
        // The numbers in a /proc mounted for another PID namespace would name the wrong processes.
        let own = fs::read_link("/proc/self").ok().and_then(|link| parse_pid(link.to_str()?));
        if own != Some(getpid()) {
            return tree;
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?));
        for stat in pids.filter_map(Stat::read) {
            if let Some(parent) = stat.parent {
                tree.children.entry(parent).or_default().push(stat.pid);
            }
            tree.stats.insert(stat.pid, stat);
        }
        tree
    }

    pub(crate) fn stat(&self, process: Pid) -> Option<&Stat> {
        self.stats.get(&process)
    }

    pub(crate) fn children(&self, process: Pid) -> &[Pid] {
        self.children.get(&process).map_or(&[], Vec::as_slice)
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
    pub(crate) fn walk(&self, root: Pid, mut visit: impl FnMut(Pid) -> bool) {
        let mut pending = vec![root];
        while let Some(process) = pending.pop() {
            if visit(process) {
                // /proc is not read in an instant, so a reused number can close a loop.
                pending.extend(self.children(process).iter().filter(|&&child| child != root));
            }
        }
    }
}
