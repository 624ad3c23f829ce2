//! One GPU's history, and what it says about the GPU. It has no effects.

use std::time::{Duration, Instant};

use muster_core::types::{GpuHealth, GpuStatus, Line};

use super::xid::{self, Severity};
use crate::devices::watch::Reading;

/// Throttling comes and goes, so it counts for this long after it was seen.
const THROTTLE_MEMORY: Duration = Duration::from_secs(30);
/// A GPU's memory counts as free again with this much more in use than at first.
const MEMORY_MARGIN: u64 = 512 << 20;
const CONTAINED_MEMORY_ERROR: u64 = 94;
const MAX_XIDS: usize = 32;

#[derive(Default)]
pub(super) struct GpuRecord {
    latest: Option<Reading>,
    /// The memory in use before the attempt's workers started.
    used_before: Option<u64>,
    errors_before: Option<u64>,
    /// The Xid errors of this attempt, and any earlier one that rules the GPU out.
    xids: Vec<u64>,
    throttled: Option<(Instant, String)>,
}

impl GpuRecord {
    pub(super) fn on_reading(&mut self, now: Instant, reading: Reading) {
        self.errors_before = self.errors_before.or(reading.uncorrected_errors);
        if let Some(reason) = &reading.throttled_by {
            self.throttled = Some((now, reason.clone()));
        }
        self.latest = Some(reading);
    }

    pub(super) fn on_xid(&mut self, xid: u64) {
        let has_room = self.xids.len() < MAX_XIDS || xid::interpret(xid).0 >= Severity::Suspect;
        if has_room && !self.xids.contains(&xid) {
            self.xids.push(xid);
        }
    }

    pub(super) fn begin_attempt(&mut self) {
        let latest = self.latest.as_ref();
        (self.used_before, self.errors_before) =
            (latest.and_then(|it| it.used_bytes), latest.and_then(|it| it.uncorrected_errors));
        self.xids.retain(|&xid| xid::interpret(xid).0 >= Severity::Bad);
    }

    /// How much more memory is in use than before the last attempt, if that is notably more.
    pub(super) fn memory_still_taken(&self) -> Option<u64> {
        self.latest
            .as_ref()?
            .used_bytes?
            .checked_sub(self.used_before?)
            .filter(|&more| more > MEMORY_MARGIN)
    }

    /// Each as a clause that follows the GPU's name, the worst first.
    pub(super) fn problems(&self) -> Vec<(Severity, String)> {
        let mut problems = Vec::from_iter(self.xids.iter().map(|&xid| xid::interpret(xid)));
        let reading = self.latest.clone().unwrap_or_default();
        let errors = reading.uncorrected_errors.unwrap_or(0);
        let has_new_errors = errors > self.errors_before.unwrap_or(errors)
            && !self.xids.contains(&CONTAINED_MEMORY_ERROR);
        let recovery = if reading.recovery_action == 2 {
            "needs its node rebooted, its driver says"
        } else {
            "needs a reset, its driver says"
        };
        let conditions = [
            (reading.is_lost, Severity::Fatal, "has fallen off the bus"),
            (has_new_errors, Severity::Bad, "had an uncorrectable memory error"),
            (reading.has_remap_failed, Severity::Bad, "has bad memory that it could not retire"),
            (reading.recovery_action != 0, Severity::Bad, recovery),
            (
                reading.is_remap_pending,
                Severity::Note,
                "has bad memory to retire at its next reset",
            ),
            (
                errors > 0,
                Severity::Note,
                "has had uncorrectable memory errors since its driver was loaded",
            ),
        ];
        problems.extend(
            conditions
                .into_iter()
                .filter(|it| it.0)
                .map(|(_, severity, text)| (severity, text.into())),
        );
        problems.sort_by_key(|&(severity, _)| std::cmp::Reverse(severity));
        problems
    }

    pub(super) fn throttled_by(&self, now: Instant) -> Option<Line> {
        self.throttled
            .as_ref()
            .filter(|(seen, _)| now - *seen < THROTTLE_MEMORY)
            .map(|(_, reason)| reason.into())
    }

    /// Figures that are not `is_fresh` are left out.
    pub(super) fn status(&self, index: u32, is_fresh: bool, now: Instant) -> GpuStatus {
        let (worst, reading) =
            (self.problems().into_iter().next(), self.latest.as_ref().filter(|_| is_fresh));
        GpuStatus {
            index,
            health: match (&worst, reading) {
                (Some((severity, _)), _) if *severity >= Severity::Bad => GpuHealth::Bad,
                (Some(_), _) => GpuHealth::Warning,
                (None, Some(_)) => GpuHealth::Ok,
                (None, None) => GpuHealth::Unknown,
            },
            problem: worst.map(|(_, problem)| problem.into()),
            utilization: reading.and_then(|it| it.utilization),
            used_bytes: reading.and_then(|it| it.used_bytes),
            total_bytes: reading.and_then(|it| it.total_bytes),
            temperature: reading.and_then(|it| it.temperature),
            throttled_by: self.throttled_by(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_memory_error_that_was_not_contained_makes_a_gpu_bad() {
        let health = |counts: &[u64], xids: &[u64]| {
            let (mut gpu, now) = (GpuRecord::default(), Instant::now());
            xids.iter().for_each(|&xid| gpu.on_xid(xid));
            for &count in counts {
                gpu.on_reading(
                    now,
                    Reading { uncorrected_errors: Some(count), ..Reading::default() },
                );
            }
            gpu.status(0, true, now).health
        };
        assert_eq!(health(&[0, 0], &[]), GpuHealth::Ok);
        assert_eq!(health(&[3, 3], &[]), GpuHealth::Warning);
        assert_eq!(health(&[3, 4], &[]), GpuHealth::Bad);
        assert_eq!(health(&[3, 4], &[94]), GpuHealth::Warning);
    }
}
