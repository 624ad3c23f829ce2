//! What a plugin's calls cost, and what went wrong in them.

use std::cell::{Cell, RefCell};

use super::Denial;
use super::validate::Fault;
use crate::sandbox::{Failure, Trap, Usage};

/// A fault of the plugin's own, as opposed to a refusal of its input.
#[derive(Debug, thiserror::Error)]
pub enum Misconduct {
    #[error(transparent)]
    Denied(Denial),
    #[error(transparent)]
    Trapped(#[from] Trap),
    #[error(transparent)]
    Invalid(Fault),
    #[error("{0}")]
    Other(String),
}

/// A clause that says what else it did wrong.
impl From<String> for Misconduct {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

impl From<Failure<Denial>> for Misconduct {
    fn from(failure: Failure<Denial>) -> Self {
        match failure {
            Failure::Denied(denial) => Self::Denied(denial),
            Failure::Trapped(trap) => Self::Trapped(trap),
        }
    }
}

impl From<Fault> for Misconduct {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied(denial) => Self::Denied(denial),
            other => Self::Invalid(other),
        }
    }
}

#[derive(Default)]
pub struct Journal {
    calls: Cell<u64>,
    peak: Cell<Usage>,
    misconduct: RefCell<Option<Misconduct>>,
}

impl Journal {
    pub(super) fn note_call(&self, usage: Usage) {
        let peak = self.peak.get();
        self.calls.set(self.calls.get() + 1);
        self.peak
            .set(Usage { fuel: peak.fuel.max(usage.fuel), memory: peak.memory.max(usage.memory) });
    }

    pub(super) fn note_misconduct(&self, misconduct: Misconduct) {
        self.misconduct.replace(Some(misconduct));
    }

    pub fn calls(&self) -> u64 {
        self.calls.get()
    }

    /// The most that any one call used.
    pub fn peak(&self) -> Usage {
        self.peak.get()
    }

    /// The latest misconduct since this was last asked.
    pub fn take_misconduct(&self) -> Option<Misconduct> {
        self.misconduct.take()
    }
}
