//! What one call of a plugin may use.

use wasmtime::ResourceLimiter;

use super::engine::MEMORY_BYTES;
use crate::limits;

/// About two seconds of WebAssembly.
pub const FUEL: u64 = 5_000_000_000;

/// Fuel does not run while the host answers, so questions have a budget of their own.
const QUESTIONS: usize = 100_000;
const ANSWER_BYTES: usize = 16 * limits::INPUT_BYTES;
const LOG_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Overrun {
    #[error("it ran past its fuel budget of about two seconds")]
    Fuel,
    #[error("it asked for more than its {} of memory", limits::describe(MEMORY_BYTES))]
    Memory,
    #[error("it overflowed its stack")]
    Stack,
    #[error(
        "it asked more than {QUESTIONS} questions, or read more than {}",
        limits::describe(ANSWER_BYTES)
    )]
    Questions,
    #[error("it logged more than {}", limits::describe(LOG_BYTES))]
    Log,
}

#[derive(Default)]
pub struct Budget {
    memory: usize,
    questions: usize,
    answers: usize,
    log: usize,
}

fn spend(used: &mut usize, amount: usize, limit: usize, overrun: Overrun) -> Result<(), Overrun> {
    *used = used.saturating_add(amount);
    if *used > limit { Err(overrun) } else { Ok(()) }
}

impl Budget {
    pub fn question(&mut self, bytes: usize) -> Result<(), Overrun> {
        spend(&mut self.questions, 1, QUESTIONS, Overrun::Questions)?;
        spend(&mut self.answers, bytes, ANSWER_BYTES, Overrun::Questions)
    }

    pub fn log(&mut self, message: &str) -> Result<(), Overrun> {
        spend(&mut self.log, message.len() + 1, LOG_BYTES, Overrun::Log)
    }

    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        spend(&mut self.memory, bytes, MEMORY_BYTES, Overrun::Memory)?;
        Ok(true)
    }
}

/// One total for all memories and tables; wasmtime's own limits apply to each apart.
impl ResourceLimiter for Budget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        256
    }

    fn memories(&self) -> usize {
        8
    }

    fn tables(&self) -> usize {
        64
    }
}
