//! Keeping the loop turning while the supervisor's caller is busy.
//!
//! Planning and writing the report use files and locks, which a stalled mount or another process
//! can hold up for ever. So the loop moves to a second thread meanwhile, and goes on serving signals,
//! the timeout and the other nodes. No worker runs at such a time. A blocked call cannot be
//! interrupted, so if the job ends and the call does not, that thread ends the process.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{io, process, thread};

use muster_core::types::{Cause, Policy};

use super::Supervisor;

/// How long blocked work may go on once the job should have ended.
const OVERRUN: Duration = Duration::from_secs(3);
/// How long the last message has to reach a stderr that may be blocked too.
const FINAL_FLUSH: Duration = Duration::from_millis(200);

impl Supervisor {
    /// Runs `work`, which may block. If it is still running 3 s after the job has ended for some
    /// cause, `give_up` is called on another thread, and the process exits with the status that it
    /// returns. A job that had ended before the call counts only after a signal or the timeout.
    pub fn serve_while<T>(
        &mut self,
        policy: &Policy,
        give_up: impl FnOnce(&Cause) -> u8 + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        self.node.agent.configure(policy.clone(), self.scheduler);
        self.serve_meanwhile(give_up, work)
    }

    pub(super) fn serve_meanwhile<T>(
        &mut self,
        give_up: impl FnOnce(&Cause) -> u8 + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        let Ok((done, working)) = io::pipe() else { return work() };
        thread::scope(|scope| {
            let serve = || {
                if let Some(cause) = self.serve_until(&done) {
                    let status = give_up(&cause);
                    self.scratch.remove();
                    thread::sleep(FINAL_FLUSH);
                    process::exit(status.into());
                }
            };
            // Without the thread, signals merely wait until the work is done.
            let _ = thread::Builder::new().name("loop".into()).spawn_scoped(scope, serve);
            let _working = working;
            work()
        })
    }

    /// Turns the loop until `done` closes. Gives why the job has ended, if that takes too long.
    fn serve_until(&mut self, done: &io::PipeReader) -> Option<Cause> {
        let (was_finished, mut limit) = (self.node.is_finished(), None);
        loop {
            let agent = &self.node.agent;
            let interruption =
                agent.leaving().filter(|it| matches!(it, Cause::Stopped(_) | Cause::TimedOut));
            let cause =
                interruption.or(agent.result().filter(|_| !was_finished).and_then(|it| it.cause()));
            limit = limit.or(cause.map(|_| Instant::now() + OVERRUN));
            if limit.is_some_and(|limit| Instant::now() >= limit) {
                return cause.cloned();
            }
            if self.turn(limit, Some(done.as_fd())) {
                return None;
            }
        }
    }
}
