//! Obeying signals and the timeout while muster itself is blocked.
//!
//! Planning and writing the report use files and locks that a stalled mount or another process can
//! hold up for ever. Such a call cannot be interrupted, so a second thread ends the process.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use super::{Ending, Policy, Supervisor, wait};
use crate::process::Signal;
use crate::process::inbox::{Inbox, Message};

/// How long blocked work may go on once the job should have ended.
const OVERRUN: Duration = Duration::from_secs(3);
/// How long the last message has to reach a stderr that may be blocked too.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// What can end the job, for code that waits outside the supervisor's loop.
pub(super) struct Interrupts<'a> {
    pub(super) inbox: &'a mut Inbox,
    /// Messages stay here for the loop, should the wait end by itself.
    pub(super) unread: &'a mut Vec<Message>,
    pub(super) stop_signals: &'a [Signal],
    pub(super) timeout: Option<Instant>,
}

impl Interrupts<'_> {
    /// Why the job must end, if it must.
    pub(super) fn check(&mut self) -> Option<Ending> {
        let now = Instant::now();
        self.unread.extend(self.inbox.read(now));
        let signal = self.unread.iter().find_map(|message| message.stop_signal(self.stop_signals));
        let is_late = self.timeout.is_some_and(|timeout| now >= timeout);
        signal.map(Ending::Stopped).or(is_late.then_some(Ending::TimedOut))
    }

    /// Waits until `done` closes. Gives the reason to end the job, if that takes too long.
    fn wait_for(&mut self, done: &io::PipeReader, mut ending: Option<Ending>) -> Option<Ending> {
        while ending.is_none() {
            let fds = [done.as_fd()].into_iter().chain(self.inbox.fds());
            if wait::readable(fds, self.timeout).ok()?[0] {
                return None;
            }
            ending = self.check();
        }
        let is_done = wait::readable([done.as_fd()].into_iter(), Some(Instant::now() + OVERRUN));
        ending.filter(|_| is_done.is_ok_and(|ready| !ready[0]))
    }
}

impl Supervisor {
    /// Runs `work`, which may block. If it is still running [`OVERRUN`] after a stop signal or the
    /// timeout, `give_up` is called on another thread, and the process exits with the status that
    /// it returns. No worker may be running.
    #[doc(hidden)]
    pub fn watch<T>(
        &mut self,
        policy: &Policy,
        give_up: impl FnOnce(Ending) -> u8 + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        let Ok((done, running)) = io::pipe() else { return work() };
        let (earlier, scratch) = (self.final_ending, self.scratch.clone());
        let mut interrupts = self.interrupts(policy);
        thread::scope(|scope| {
            let watch = || {
                let ending = earlier.or_else(|| interrupts.check());
                if let Some(ending) = interrupts.wait_for(&done, ending) {
                    let status = give_up(ending);
                    scratch.remove();
                    thread::sleep(LAST_WORDS);
                    process::exit(status.into());
                }
            };
            // Without the thread, the work is merely unwatched.
            let _ = thread::Builder::new().name("watchdog".into()).spawn_scoped(scope, watch);
            let _running = running;
            work()
        })
    }

    pub(super) fn interrupts<'a>(&'a mut self, policy: &'a Policy) -> Interrupts<'a> {
        Interrupts {
            inbox: &mut self.inbox,
            unread: &mut self.unread,
            stop_signals: &policy.stop_signals,
            timeout: policy.timeout.and_then(|limit| self.started.checked_add(limit)),
        }
    }
}
