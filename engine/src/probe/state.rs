//! What is known of one Python process from its probe's messages. It has no effects.

use std::time::{Duration, Instant};

use muster_core::diagnosis::WINDOWS;
use muster_core::types::{Activity, Call, CallState};

use super::message::{PendingCall, Sample};
use crate::python::stack;

/// A probe that sends samples has stopped answering after this long.
const SILENCE: Duration = Duration::from_secs(3);
/// How long a call is remembered after it has ended. When one rank gives up, the others' calls fail
/// before muster learns of the failure.
const CALL_MEMORY: Duration = Duration::from_secs(10);
const MAX_CALLS: usize = 16;
const MAX_DUMP_LINES: usize = 20_000;

pub(super) struct ProbeState {
    heard: Instant,
    has_exited: bool,
    pub(super) has_collectives: bool,
    pub(super) is_debugging: bool,
    calls: Vec<TrackedCall>,
    pub(super) waiting_shares: Vec<u16>,
    /// How many windows have ended.
    pub(super) windows: u32,
    /// Where the main thread last stood still.
    still_stack: Vec<String>,
    /// The answer to the request for a stack that is under way.
    pub(super) answer: Option<Vec<String>>,
    /// What the fault handler has written since it was last signalled.
    dump: Vec<String>,
}

struct TrackedCall {
    call: PendingCall,
    reported: Instant,
    ended: Option<Instant>,
}

impl ProbeState {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            heard: now,
            has_exited: false,
            has_collectives: false,
            is_debugging: false,
            calls: Vec::new(),
            waiting_shares: Vec::new(),
            windows: 0,
            still_stack: Vec::new(),
            answer: None,
            dump: Vec::new(),
        }
    }

    pub(super) fn on_sample(&mut self, now: Instant, sample: Sample) {
        (self.heard, self.has_collectives) = (now, true);
        if sample.is_moving || sample.calls.is_some() {
            self.end_calls(now);
        }
        self.calls.retain(|it| it.ended.is_none_or(|ended| now - ended < CALL_MEMORY));
        for call in sample.calls.into_iter().flatten() {
            // A later call in the same group shows that the earlier one is over and done with.
            self.calls.retain(|it| it.ended.is_none() || it.call.group != call.group);
            self.calls.push(TrackedCall { call, reported: now, ended: None });
        }
        self.calls.drain(..self.calls.len().saturating_sub(MAX_CALLS));
        // After a call has timed out, where the rank waited says more than its exit handlers do.
        if !self.calls.iter().any(|it| it.state(now) == CallState::TimedOut) {
            self.still_stack = sample.stack;
        }
        self.dump.clear();
        if let Some(window) = sample.window {
            self.windows += 1;
            let kept = if window.waiting.is_some() { WINDOWS - 1 } else { 0 };
            self.waiting_shares.drain(..self.waiting_shares.len().saturating_sub(kept));
            self.waiting_shares.extend(window.waiting);
        }
    }

    pub(super) fn on_dump_line(&mut self, line: String) {
        if self.dump.len() < MAX_DUMP_LINES {
            self.dump.push(line);
        }
    }

    pub(super) fn forget_dump(&mut self) {
        self.dump.clear();
    }

    pub(super) fn has_dump(&self) -> bool {
        !self.dump.is_empty()
    }

    pub(super) fn on_exit(&mut self, now: Instant) {
        (self.has_exited, self.is_debugging) = (true, false);
        self.end_calls(now);
    }

    pub(super) fn has_exited(&self) -> bool {
        self.has_exited
    }

    /// What the process is doing, going by its messages alone.
    pub(super) fn activity(&self, now: Instant) -> Activity {
        match self {
            Self { has_exited: true, .. } => Activity::Exited,
            Self { is_debugging: true, .. } => Activity::Debugged,
            Self { has_collectives: false, .. } => Activity::Unobserved,
            _ if now - self.heard >= SILENCE => Activity::Unresponsive,
            _ => Activity::Observed,
        }
    }

    pub(super) fn calls(&self, now: Instant) -> Vec<Call> {
        let describe = |it: &TrackedCall| Call {
            group: it.call.group.clone(),
            operation: it.call.operation.clone(),
            partners: it.call.partners.clone(),
            waited: it.waited(now),
            state: it.state(now),
        };
        self.calls.iter().map(describe).collect()
    }

    /// How long the oldest call that it is still in has lasted.
    pub(super) fn longest_wait(&self, now: Instant) -> Option<Duration> {
        self.calls.iter().filter(|it| it.ended.is_none()).map(|it| it.waited(now)).max()
    }

    /// The main thread's frames, innermost first.
    pub(super) fn stack(&self) -> Vec<String> {
        let dumped = Some(stack::main_thread(&self.dump)).filter(|frames| !frames.is_empty());
        self.answer.clone().or(dumped).unwrap_or_else(|| self.still_stack.clone())
    }

    fn end_calls(&mut self, now: Instant) {
        self.calls.iter_mut().for_each(|it| it.ended = it.ended.or(Some(now)));
    }
}

impl TrackedCall {
    fn waited(&self, now: Instant) -> Duration {
        Duration::from_millis(self.call.age_ms)
            .saturating_add(self.ended.unwrap_or(now) - self.reported)
    }

    fn state(&self, now: Instant) -> CallState {
        let timeout = self.call.timeout_ms.filter(|&limit| limit > 0).map(Duration::from_millis);
        match self.ended {
            _ if timeout.is_some_and(|limit| self.waited(now) >= limit) => CallState::TimedOut,
            Some(_) => CallState::Left,
            None => CallState::Pending,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn waiting(timeout_ms: u64) -> Sample {
        let call = json!({"group": "", "operation": "barrier", "partners": "unknown", "age_ms": 500, "timeout_ms": timeout_ms});
        from_value(json!({"calls": [call], "stack": ["barrier"]})).unwrap()
    }

    fn moving() -> Sample {
        Sample { is_moving: true, ..Sample::default() }
    }

    #[test]
    fn a_call_is_remembered_for_a_while_as_left_or_timed_out() {
        for (timeout_ms, ended, stack) in
            [(60_000, CallState::Left, 0), (2_000, CallState::TimedOut, 1)]
        {
            let start = Instant::now();
            let (mut probe, at) = (ProbeState::new(start), |s| start + Duration::from_secs(s));
            probe.on_sample(start, waiting(timeout_ms));
            assert_eq!(probe.longest_wait(at(1)), Some(Duration::from_millis(1_500)));
            assert_eq!(probe.calls(at(1))[0].state, CallState::Pending);
            probe.on_sample(at(2), moving());
            assert_eq!((probe.calls(at(9))[0].state, probe.stack().len()), (ended, stack));
            assert_eq!(probe.longest_wait(at(9)), None);
            probe.on_sample(at(12), moving());
            assert_eq!(probe.calls(at(12)), []);
        }
    }

    #[test]
    fn only_a_probe_that_sends_samples_can_fall_silent() {
        let start = Instant::now();
        let mut probe = ProbeState::new(start);
        assert_eq!(probe.activity(start + SILENCE), Activity::Unobserved);
        probe.on_sample(start, moving());
        assert_eq!(probe.activity(start), Activity::Observed);
        assert_eq!(probe.activity(start + SILENCE), Activity::Unresponsive);
    }
}
