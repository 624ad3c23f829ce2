//! One of the JSON files in `input/config`.

use std::fmt::Display;

use muster_sdk::{Refusal, Surroundings, excerpt};
use python_values::{Dict, Value};

const REMEDY: &str = "SageMaker writes this file. If it was made or changed by hand, correct it.";

pub struct ConfigFile {
    pub path: String,
    pub content: Dict,
}

impl ConfigFile {
    pub fn read(node: &dyn Surroundings, path: &str) -> Result<Option<Self>, Refusal> {
        let Some(text) = node.read_file(path)? else { return Ok(None) };
        let cause = match text.parse() {
            Ok(Value::Dict(content)) => return Ok(Some(Self { path: path.into(), content })),
            Ok(_) => "it does not hold a JSON object".into(),
            Err(error) => error.to_string(),
        };
        Err(Refusal::new(path, cause, REMEDY))
    }

    /// Reads a file that may be empty of entries, and so may as well be missing.
    pub fn read_or_warn(
        node: &dyn Surroundings,
        path: String,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Refusal> {
        Ok(Self::read(node, &path)?.unwrap_or_else(|| {
            warnings.push(format!("{path} is missing, and is taken to be empty."));
            Self { path, content: Dict::default() }
        }))
    }

    /// Says that `field` is wrong in the way that `problem` goes on to describe.
    pub fn refuse(&self, field: &str, problem: impl Display) -> Refusal {
        Refusal::new(&self.path, format!("{} {problem}", excerpt(field)), REMEDY)
    }

    /// Says that `field` holds `found` in place of the `wanted` kind of value.
    pub fn refuse_kind(&self, field: &str, found: Option<&Value>, wanted: &str) -> Refusal {
        match found.map(|value| excerpt(&value.json().to_string())) {
            Some(found) => self.refuse(field, format_args!("is {found}, not {wanted}")),
            None => self.refuse(field, "is missing"),
        }
    }
}

/// Whether the kernel would take `name` as part of a variable's name.
pub fn fits_variable_name(name: &str) -> bool {
    !name.contains(['=', '\0'])
}
