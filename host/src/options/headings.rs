//! The headings in the help that gather options from several files.

pub const COMMON: &str = "Common options";
pub const NODES: &str = "Several nodes";

/// Leaves all but the common options out of `-h`. `--help` still shows them.
pub fn shorten_help(option: clap::Arg) -> clap::Arg {
    let is_uncommon = option.get_help_heading().is_some_and(|heading| heading != COMMON);
    if is_uncommon && !option.is_global_set() { option.hide_short_help(true) } else { option }
}
