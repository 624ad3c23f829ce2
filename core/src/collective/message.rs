//! The messages of an exchange. They are the same on a worker's socket and on the link.
//!
//! A message is a byte for its kind and then its fields. Numbers are 32-bit and big-endian, and
//! bytes follow their length. `python/muster/_exchange.py` speaks this too.

use std::fmt;
use std::str::FromStr;

use super::MAX_BYTES;
use crate::types::{Exit, Signal};

const LABEL_BYTES: usize = 1024;

/// The longest message: the values of a whole exchange, or one value and its label.
pub const MAX_MESSAGE_BYTES: usize = MAX_BYTES + 2 * LABEL_BYTES;

/// What a value adds to an answer besides its own bytes.
pub(super) const VALUE_OVERHEAD: usize = 8;

/// What all workers must agree on for one exchange: its operation and its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label(String);

/// Text that cannot label an exchange.
#[derive(Debug, thiserror::Error)]
#[error("the name of an exchange must be one line of less than 1 KiB")]
pub struct BadLabel;

impl FromStr for Label {
    type Err = BadLabel;

    fn from_str(text: &str) -> Result<Self, BadLabel> {
        (text.len() <= LABEL_BYTES && is_one_line(text)).then(|| Self(text.into())).ok_or(BadLabel)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0)
    }
}

/// What the root is told about one worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The worker.
    pub rank: u32,
    /// What it does.
    pub action: Action,
}

/// What a worker does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// It gives a value, and waits for everyone's.
    Give {
        /// Which exchange it is for.
        label: Label,
        /// The bytes.
        value: Vec<u8>,
    },
    /// It will give nothing more, and waits for the others to exit.
    Finish,
    /// It has exited.
    Exit(Exit),
}

/// What the root tells everyone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// By rank. Empty values are left out, so that a barrier costs the same in a job of any size.
    Values(Vec<(u32, Vec<u8>)>),
    /// Why this exchange cannot be completed.
    Refused(String),
    /// Every worker has exited or finished.
    AllLeft,
}

impl Call {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let begin = |kind| Writer::new(kind).number(self.rank);
        match &self.action {
            Action::Give { label, value } => begin(0).bytes(label.0.as_bytes()).bytes(value),
            Action::Finish => begin(1),
            Action::Exit(Exit::Code(code)) => begin(2).number((*code).into()),
            Action::Exit(Exit::Signal(signal)) => begin(3).number(signal.0.cast_unsigned()),
        }
        .0
    }

    /// `None` if the bytes are not one.
    pub fn decode(message: &[u8]) -> Option<Self> {
        let (kind, mut fields) = Reader::new(message)?;
        let rank = fields.number()?;
        let action = match kind {
            0 => {
                Action::Give { label: fields.line()?.parse().ok()?, value: fields.bytes()?.into() }
            }
            1 => Action::Finish,
            2 => Action::Exit(Exit::Code(fields.number()?.try_into().ok()?)),
            3 => Action::Exit(Exit::Signal(Signal(fields.number()?.try_into().ok()?))),
            _ => return None,
        };
        fields.is_empty().then_some(Self { rank, action })
    }
}

impl Answer {
    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Values(values) => values
                .iter()
                .fold(Writer::new(0), |message, (rank, value)| message.number(*rank).bytes(value)),
            Self::Refused(reason) => Writer::new(1).bytes(reason.as_bytes()),
            Self::AllLeft => Writer::new(2),
        }
        .0
    }

    /// `None` if the bytes are not one.
    pub fn decode(message: &[u8]) -> Option<Self> {
        let (kind, mut fields) = Reader::new(message)?;
        let answer = match kind {
            0 => {
                let mut values = Vec::new();
                while !fields.is_empty() {
                    values.push((fields.number()?, fields.bytes()?.into()));
                }
                values.is_sorted_by(|one, next| one.0 < next.0).then_some(Self::Values(values))?
            }
            1 => Self::Refused(fields.line()?.into()),
            2 => Self::AllLeft,
            _ => return None,
        };
        fields.is_empty().then_some(answer)
    }
}

fn is_one_line(text: &str) -> bool {
    !text.contains(char::is_control)
}

struct Writer(Vec<u8>);

impl Writer {
    fn new(kind: u8) -> Self {
        Self(vec![kind])
    }

    fn number(mut self, number: u32) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    fn bytes(self, bytes: &[u8]) -> Self {
        let mut this = self.number(bytes.len() as u32);
        this.0.extend_from_slice(bytes);
        this
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn new(message: &'a [u8]) -> Option<(u8, Self)> {
        let (&kind, fields) =
            message.split_first().filter(|_| message.len() <= MAX_MESSAGE_BYTES)?;
        Some((kind, Self(fields)))
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.0.split_off(..4)?.try_into().ok()?))
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()? as usize;
        self.0.split_off(..length)
    }

    fn line(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok().filter(|text| is_one_line(text))
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
