//! What an agent does when it is signalled or suspended, and how it leaves the job.

use std::mem;
use std::time::Duration;

use super::watchdog::Pause;
use super::{Agent, Output, State};
use crate::protocol::AgentMessage;
use crate::types::{Cause, Signal};

/// How long a node that leaves before the first round waits for the coordinator's answer.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

impl Agent {
    pub(super) fn on_signal(&mut self, now: Duration, signal: Signal, is_typed: bool) {
        if !self.policy.stop_signals.contains(&signal) {
            return self.workers.iter_mut().for_each(|workers| workers.forward(now, signal));
        }
        let is_repeat = mem::replace(&mut self.has_stop_signal, true);
        self.set_suspended(now, false);
        match &mut self.workers {
            Some(workers) => workers.on_stop_signal(now, signal, is_repeat, is_typed),
            None if is_repeat && signal.is_interrupt() => self.disconnect(),
            None => {}
        }
        self.leave(now, Cause::Stopped(signal));
    }

    pub(super) fn set_suspended(&mut self, now: Duration, is_suspended: bool) {
        // The watchdog restarts after a SIGSTOP too, of which SIGCONT is the only sign.
        self.watchdog.restart(now);
        self.note_suspended(now, is_suspended);
        self.workers.iter_mut().for_each(|workers| workers.set_suspended(now, is_suspended));
    }

    pub(super) fn note_suspended(&mut self, now: Duration, is_suspended: bool) {
        self.is_suspended = is_suspended;
        self.watchdog.set_pause(now, Pause::Suspended, is_suspended);
    }

    /// Asks the coordinator to end the job.
    pub(super) fn leave(&mut self, now: Duration, cause: Cause) {
        if self.leaving.is_some() {
            return;
        }
        self.leaving = Some(cause.clone());
        let status = cause.status();
        self.send(AgentMessage::Failure { cause, age: Duration::ZERO });
        match self.state {
            State::SettingUp => self.leave_at = Some(now + LEAVE_TIMEOUT),
            // The coordinator that this node has now knows nothing of its last round.
            _ if self.detached_by.is_some() => self.disconnect(),
            State::BetweenRounds(_) | State::Planning | State::AwaitingStart(_) => {
                // If `Start` is already on its way, the coordinator counts this node as done.
                self.send(AgentMessage::Done { status, has_succeeded: false });
                self.wait_for_others(now, State::AwaitingResult);
            }
            State::Working | State::AwaitingResult | State::Finished => {}
        }
    }

    /// Drops the link to the coordinator, which then counts this node as lost.
    pub(super) fn disconnect(&mut self) {
        if self.result.is_none() && mem::take(&mut self.is_connected) {
            self.outputs.push_back(Output::Disconnect);
        }
    }
}
