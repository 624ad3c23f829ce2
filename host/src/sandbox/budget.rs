//! What one call of a plugin may use.

use wasmtime::ResourceLimiter;

use super::engine::MEMORY_BYTES;
use crate::limits;

/// What one call used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// One unit is about one WebAssembly instruction.
    pub fuel: u64,
    pub memory: usize,
}

impl Usage {
    /// The fuel is about two seconds of ordinary code.
    pub const LIMIT: Self = Self { fuel: 5_000_000_000, memory: MEMORY_BYTES };
}

pub const PROCESSOR_SECONDS: i64 = 10;

/// Fuel does not run while the host answers, so questions have a budget of their own. It is
/// counted rather than timed, so that a slow disk fails no plugin and all nodes decide alike.
const EFFORT: usize = 1_000_000;
const QUESTION_BYTES: usize = 4 << 10;
const ANSWER_BYTES: usize = 16 * limits::INPUT_BYTES;
const LOG_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Overrun {
    #[error("it ran past its fuel budget of about two seconds")]
    Fuel,
    #[error("it ran past its budget of {PROCESSOR_SECONDS} seconds of processor time")]
    Time,
    #[error("it asked for more than its {} of memory", limits::describe(MEMORY_BYTES))]
    Memory,
    #[error("it overflowed its stack")]
    Stack,
    #[error("it asked too many questions about the node")]
    Questions,
    #[error("it asked about a name longer than {}", limits::describe(QUESTION_BYTES))]
    LongQuestion,
    #[error("it read more than {}", limits::describe(ANSWER_BYTES))]
    Reading,
    #[error("its answer is larger than the limit of {}", limits::describe(limits::INPUT_BYTES))]
    Answer,
    #[error("it logged more than {}", limits::describe(LOG_BYTES))]
    Log,
}

/// Questions, by how much work they are.
#[derive(Clone, Copy)]
pub enum Question {
    Fact,
    Search,
    Path,
    Metadata,
}

#[derive(Default)]
pub struct Budget {
    memory: usize,
    effort: usize,
    answers: usize,
    log: usize,
}

fn spend(used: &mut usize, amount: usize, limit: usize, overrun: Overrun) -> Result<(), Overrun> {
    *used = used.saturating_add(amount);
    if *used > limit { Err(overrun) } else { Ok(()) }
}

impl Budget {
    pub fn ask(&mut self, question: Question, subject: &str) -> Result<(), Overrun> {
        if subject.len() > QUESTION_BYTES {
            return Err(Overrun::LongQuestion);
        }
        let effort = match question {
            Question::Fact => 10 + subject.len() / 8,
            Question::Search => 100 + subject.len(),
            // Each directory on the way may be a link.
            Question::Path => 10 * (1 + subject.matches('/').count()),
            Question::Metadata => 10_000,
        };
        spend(&mut self.effort, effort, EFFORT, Overrun::Questions)
    }

    pub fn receive<'a>(
        &mut self,
        answers: impl IntoIterator<Item = &'a String>,
    ) -> Result<(), Overrun> {
        answers.into_iter().try_for_each(|answer| {
            spend(&mut self.effort, 1, EFFORT, Overrun::Questions)?;
            spend(&mut self.answers, answer.len(), ANSWER_BYTES, Overrun::Reading)
        })
    }

    pub fn memory(&self) -> usize {
        self.memory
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
