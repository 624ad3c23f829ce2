//! Saying why a job cannot start.

use std::str::FromStr;

use crate::Refusal;

impl Refusal {
    /// `location` is the variable, file or flag at fault; `cause` is a clause that says what is
    /// wrong and gives the value; `remedy` is a sentence.
    pub fn new(
        location: impl Into<String>,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self {
            location: location.into(),
            cause: cause.into(),
            remedy: remedy.into(),
            files: Vec::new(),
            extra: Vec::new(),
        }
    }
}

/// The start of some input, in backquotes, short enough for a message.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("`{}…`", &text[..end]),
        None => format!("`{text}`"),
    }
}

/// Reads a whole number from the variable or flag called `location`.
pub fn parse_number<T: FromStr>(location: &str, text: &str) -> Result<T, Refusal> {
    text.trim().parse().map_err(|_| {
        let cause = format!("{} is not a whole number in the allowed range", excerpt(text));
        Refusal::new(location, cause, "Give it in plain digits.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_is_cut_between_characters() {
        assert_eq!(excerpt(&"é".repeat(61)), format!("`{}…`", "é".repeat(60)));
        assert_eq!(excerpt("short"), "`short`");
    }
}
