//! Advice on a command line that is wrong, beyond what clap says of it.

use clap::error::{ContextKind, ContextValue};

use crate::{log, text};

/// Adds muster's own tips to an error, and makes the words that it quotes safe to print.
pub fn improve(mut error: clap::Error, arguments: &[String]) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(word)) = error.get(kind) {
            let word = text::printable(&log::mask(word)).into_owned();
            error.insert(kind, ContextValue::String(word));
        }
    }
    if let Some(tip) = line_ending_advice(arguments).or_else(|| run_advice(&error)) {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

/// A shell keeps the `\r` of a Windows line ending as part of the line's last word. muster does not
/// remove it, because a script's argument may be meant to have one.
pub fn line_ending_advice(arguments: &[String]) -> Option<String> {
    let position = arguments.iter().position(|word| word.ends_with('\r'))?;
    Some(format!(
        "argument {position} ends in a carriage return; if a script with Windows line endings runs muster, convert it with dos2unix"
    ))
}

/// For `muster train.py`, which is how torchrun is called.
fn run_advice(error: &clap::Error) -> Option<String> {
    match error.get(ContextKind::InvalidSubcommand)? {
        ContextValue::String(word) if word.ends_with(".py") => {
            Some(format!("to launch it, use 'muster run {word}'"))
        }
        _ => None,
    }
}
