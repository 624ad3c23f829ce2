//! Why a job cannot start.

use crate::contract::File;

/// muster's own failure, or a plugin's refusal: where, what, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {cause}{}{remedy}", if remedy.is_empty() { "" } else { "\n" })]
pub struct Refusal {
    pub location: String,
    pub cause: String,
    pub remedy: String,
    /// What a platform wants written on failure.
    pub files: Vec<File>,
}

impl Refusal {
    /// The status with which muster exits when it refuses or fails.
    pub const EXIT_STATUS: u8 = muster_core::types::STATUS_ABORTED;

    /// `location` is the variable, file or flag at fault; `cause` is a clause that says what is
    /// wrong and gives the value; `remedy` is a sentence.
    pub fn new(
        location: impl Into<String>,
        cause: impl ToString,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            location: location.into(),
            cause: cause.to_string(),
            remedy: remedy.into(),
            files: Vec::new(),
        }
    }

    /// For a mistyped name.
    pub fn unknown<'a>(
        flag: &str,
        noun: &str,
        given: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut known: Vec<_> = known.collect();
        known.sort_unstable();
        known.dedup();
        Self::new(
            flag,
            format!("there is no {noun} `{given}`"),
            format!("Choose from: {}.", known.join(", ")),
        )
    }
}
