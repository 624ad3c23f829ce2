//! Which of a worker's processes a signal is meant for.
//!
//! The process that muster starts is often not the trainer. It may be a *wrapper*, such as a shell
//! script or `timeout`, and the trainer has *helpers* below and beside it, such as data loaders or
//! a `tee`. A signal to the whole group would kill the helpers that the trainer needs to finish its
//! step, and a signal to the wrapper alone would never reach the trainer.
//!
//! The trainer is recognised by its handler for the signal: the kernel shows which signals each
//! process catches. Nothing here sends a signal, and only [`Family::read`] looks at the system.

use rustix::process::Pid;

use super::Signal;
use super::stat::{Program, Stat};
use super::tree::Tree;

/// A process and its living descendants.
#[derive(Debug)]
pub(crate) struct Family {
    pub(crate) stat: Stat,
    program: Program,
    children: Vec<Family>,
}

/// Who gets a stop signal first.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct StopTargets {
    /// These get the signal now. If there are none, nobody has anything to save.
    pub(crate) trainers: Vec<Stat>,
    /// These would die of the signal, repeat it, or go on to their next command. They are paused
    /// until the trainers have exited, and get the signal then.
    pub(crate) wrappers: Vec<Stat>,
}

/// Deeper trees than this are cut off, so that a runaway recursion cannot overflow the stack.
const MAX_DEPTH: usize = 64;

impl Family {
    /// `None` if `root` has exited.
    pub(crate) fn read(root: Pid, tree: &Tree) -> Option<Self> {
        Self::read_to(MAX_DEPTH, root, tree)
    }

    fn read_to(depth: usize, root: Pid, tree: &Tree) -> Option<Self> {
        let stat = *tree.stat(root).filter(|stat| !stat.is_zombie)?;
        let children = tree.children(root).iter();
        let children = children.filter_map(|&pid| Self::read_to(depth.checked_sub(1)?, pid, tree));
        Some(Self { stat, program: Program::of(root), children: children.collect() })
    }

    /// The trainer is the first of these that has a handler: a Python in the foreground, any
    /// Python, another program in the foreground, a shell.
    pub(crate) fn stop_targets(&self, signal: Signal) -> StopTargets {
        let trainers = self.trainers(signal);
        if trainers.is_empty() {
            let shells = self.topmost(&|it| it.is_shell() && it.stat.catches(signal));
            let is_needed = |it: &Self| !it.is_background() || it.is_python();
            // A shell runs its trap only once its foreground command has ended.
            let trainers = shells.iter().flat_map(|shell| shell.connected(&is_needed)).collect();
            return StopTargets { trainers, wrappers: self.wrappers_of(&shells, signal) };
        }
        let wrappers = self.wrappers_of(&trainers, signal);
        StopTargets { trainers: trainers.iter().map(|it| it.stat).collect(), wrappers }
    }

    /// Who gets a signal after which the job goes on. A wrapper that traps the signal is trusted
    /// to pass it on, unless it is waiting for the trainer in the foreground and so cannot.
    pub(crate) fn forward_targets(&self, signal: Signal) -> Vec<Pid> {
        let trainers = self.trainers(signal);
        let trapping = self.topmost(&|it| it.traps(signal));
        let is_relayed = |trainer: &&Self| {
            trainer.is_background() && trapping.iter().any(|shell| shell.contains(trainer))
        };
        let direct = trainers.iter().copied().filter(|trainer| !is_relayed(trainer));
        let mut targets: Vec<_> = direct.chain(trapping.iter().copied()).collect();
        if targets.is_empty() {
            targets = self.topmost(&|it| it.is_python() && !it.is_background());
        }
        if targets.is_empty() {
            targets.push(self);
        }
        targets.iter().map(|it| it.stat.pid).collect()
    }

    /// After a signal that went to every process: those that may be saving their work. A trainer
    /// may have removed its handler by now, so only plain background commands are left out.
    pub(crate) fn survivors(&self, signal: Signal) -> Vec<Stat> {
        let is_busy = self.is_python() || self.stat.catches(signal) || !self.is_background();
        let below = self.children.iter().flat_map(|child| child.survivors(signal));
        is_busy.then_some(self.stat).into_iter().chain(below).collect()
    }

    /// Whether it holds a trainer, which may have removed its handler since it got `signal`.
    pub(crate) fn may_be_saving(&self, signal: Signal) -> bool {
        let is_trainer =
            |it: &Self| it.stat.catches(signal) || it.is_python() && !it.is_background();
        !self.topmost(&is_trainer).is_empty()
    }

    /// Whether a Python in it has a handler for `signal`.
    pub(crate) fn has_python_handler(&self, signal: Signal) -> bool {
        !self.topmost(&|it| it.is_python() && it.stat.catches(signal)).is_empty()
    }

    /// The trainers, unless they are shell scripts.
    fn trainers(&self, signal: Signal) -> Vec<&Self> {
        let mut found = self.topmost(&|it| it.is_python() && it.stat.catches(signal));
        if found.iter().any(|it| !it.is_background()) {
            found.retain(|it| !it.is_background());
        }
        if found.is_empty() {
            // Any other program below a Python is that Python's helper.
            found = self.topmost(&|it| it.is_python() || !it.is_shell() && it.stat.catches(signal));
            found.retain(|it| !it.is_python() && !it.is_background());
        }
        found
    }

    /// The ancestors of `trainers` that must be paused. One that catches the signal and is no
    /// shell keeps running, since it may be a profiler or a container that the trainer needs.
    fn wrappers_of(&self, trainers: &[&Self], signal: Signal) -> Vec<Stat> {
        let is_ancestor = |it: &Self| {
            trainers.iter().any(|trainer| it.stat != trainer.stat && it.contains(trainer))
        };
        if !is_ancestor(self) {
            return Vec::new();
        }
        let own = (self.is_shell() || !self.stat.catches(signal)).then_some(self.stat);
        let below = self.children.iter().flat_map(|child| child.wrappers_of(trainers, signal));
        own.into_iter().chain(below).collect()
    }

    fn topmost(&self, matches: &dyn Fn(&Self) -> bool) -> Vec<&Self> {
        if matches(self) {
            return vec![self];
        }
        self.children.iter().flat_map(|child| child.topmost(matches)).collect()
    }

    /// This process, and the descendants that are joined to it by processes that match.
    fn connected(&self, matches: &dyn Fn(&Self) -> bool) -> Vec<Stat> {
        let below = self.children.iter().filter(|child| matches(child));
        [self.stat].into_iter().chain(below.flat_map(|child| child.connected(matches))).collect()
    }

    fn contains(&self, other: &Self) -> bool {
        self.stat == other.stat || self.children.iter().any(|child| child.contains(other))
    }

    fn is_python(&self) -> bool {
        self.program == Program::Python
    }

    fn is_shell(&self) -> bool {
        self.program == Program::Shell
    }

    /// Whether a shell has a trap for `signal` that it will survive. With a trap on EXIT, bash
    /// catches every fatal signal, SIGSYS among them, only to run that trap and die.
    fn traps(&self, signal: Signal) -> bool {
        self.is_shell() && self.stat.catches(signal) && !self.stat.catches(Signal::SYS)
    }

    /// A script's `command &` starts with SIGINT and SIGQUIT ignored. Trainers often change the
    /// first, and bash always ignores the second.
    fn is_background(&self) -> bool {
        self.stat.ignores(if self.is_shell() { Signal::INT } else { Signal::QUIT })
    }
}

#[cfg(test)]
mod tests {
    use super::Program::{Other, Python, Shell};
    use super::*;
    use crate::process::SignalExt;

    const TERM: Signal = Signal::TERM;
    const USR1: Signal = Signal::USR1;

    fn process(pid: i32, program: Program, caught: &[Signal], children: Vec<Family>) -> Family {
        let stat = Stat {
            pid: Pid::from_raw(pid).unwrap(),
            parent: None,
            session: None,
            group: None,
            is_zombie: false,
            is_busy: false,
            is_stopped: false,
            is_traced: false,
            start_time: 0,
            ignored: 0,
            caught: caught.iter().map(|signal| signal.bit()).sum(),
        };
        Family { stat, program, children }
    }

    fn background(mut family: Family) -> Family {
        family.stat.ignored = Signal::INT.bit() | Signal::QUIT.bit();
        family
    }

    fn trainer(pid: i32) -> Family {
        process(pid, Python, &[TERM, USR1], vec![process(pid + 1, Python, &[TERM], vec![])])
    }

    /// The trainers and the wrappers.
    fn stop(family: &Family) -> [Vec<i32>; 2] {
        let StopTargets { trainers, wrappers } = family.stop_targets(TERM);
        [trainers, wrappers].map(|stats| stats.iter().map(|it| it.pid.as_raw_pid()).collect())
    }

    fn forward(family: &Family) -> Vec<i32> {
        family.forward_targets(USR1).iter().map(|pid| pid.as_raw_pid()).collect()
    }

    #[test]
    fn a_stop_goes_to_the_trainer_and_to_none_of_its_helpers() {
        assert_eq!(stop(&trainer(10)), [vec![10], vec![]]);
        let (tee, server) = (process(2, Other, &[], vec![]), background(trainer(20)));
        let timeout = process(3, Other, &[TERM], vec![trainer(10)]);
        assert_eq!(stop(&process(1, Shell, &[], vec![tee, server, timeout])), [vec![10], vec![1]]);
    }

    #[test]
    fn a_wrapper_that_would_repeat_a_stop_is_paused() {
        let relay = process(1, Shell, &[TERM], vec![background(trainer(10))]);
        assert_eq!(stop(&relay), [vec![10], vec![1]]);
    }

    #[test]
    fn a_python_without_a_handler_waits_only_for_pythons_that_have_one() {
        let spawner = process(1, Python, &[], vec![trainer(10), trainer(20)]);
        assert_eq!(stop(&spawner), [vec![10, 20], vec![1]]);
        let with_uploader = process(1, Python, &[], vec![process(2, Other, &[TERM], vec![])]);
        assert_eq!(with_uploader.stop_targets(TERM), StopTargets::default());
    }

    #[test]
    fn a_compiled_program_or_a_shell_can_be_the_trainer() {
        let compiled = process(2, Other, &[TERM], vec![process(3, Other, &[], vec![])]);
        assert_eq!(stop(&process(1, Shell, &[], vec![compiled])), [vec![2], vec![1]]);
        let [waited_for, helper] = [3, 4].map(|pid| process(pid, Other, &[], vec![]));
        let script = process(2, Shell, &[TERM], vec![waited_for, background(helper)]);
        assert_eq!(stop(&process(1, Shell, &[], vec![script])), [vec![2, 3], vec![1]]);
    }

    #[test]
    fn a_user_signal_passes_a_wrapper_unless_the_wrapper_can_relay_it() {
        assert_eq!(forward(&process(1, Shell, &[], vec![trainer(10)])), [10]);
        assert_eq!(forward(&process(1, Shell, &[USR1], vec![background(trainer(10))])), [1]);
        assert_eq!(forward(&process(1, Shell, &[USR1], vec![trainer(10)])), [10, 1]);
        let with_exit_trap = process(1, Shell, &[USR1, Signal::SYS], vec![background(trainer(10))]);
        assert_eq!(forward(&with_exit_trap), [10]);
        assert_eq!(forward(&process(1, Shell, &[], vec![process(2, Python, &[], vec![])])), [2]);
        assert_eq!(forward(&process(1, Shell, &[], vec![process(2, Other, &[], vec![])])), [1]);
    }
}
