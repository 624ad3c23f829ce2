//! One line of the doctor's report.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Nothing is wrong.
    Ok,
    /// A job can run, but may be slow or fail later.
    Warning,
    /// A job would fail, hang or compute wrongly.
    Failure,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failure => "failure",
        }
    }
}

/// The outcome of one check. The constructors make sure that every problem has a remedy.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The check's stable name.
    pub check: &'static str,
    /// The index of the GPU that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<usize>,
    /// How bad it is.
    pub status: Status,
    /// What was found.
    pub message: String,
    /// What to do about it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Display) -> Self {
        Self { check, gpu: None, status: Status::Ok, message: message.to_string(), remedy: None }
    }

    pub fn warning(check: &'static str, message: impl Display, remedy: impl Display) -> Self {
        Self {
            status: Status::Warning,
            remedy: Some(remedy.to_string()),
            ..Self::ok(check, message)
        }
    }

    pub fn failure(check: &'static str, message: impl Display, remedy: impl Display) -> Self {
        Self { status: Status::Failure, ..Self::warning(check, message, remedy) }
    }

    /// What the finding is about, for a person.
    pub fn subject(&self) -> String {
        self.gpu.map_or_else(|| self.check.to_owned(), |index| format!("GPU {index}"))
    }

    pub fn about_gpu(self, index: usize) -> Self {
        Self { gpu: Some(index), ..self }
    }
}

/// A size in the largest binary unit that it fills.
pub fn size(bytes: u64) -> String {
    match bytes {
        0..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}
