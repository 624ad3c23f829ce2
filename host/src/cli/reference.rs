//! Generates `docs/commands.md` from the command line's own description, and keeps it fresh.

use std::path::Path;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

const PREFACE: &str = "# Commands

Generated from `muster --help`. After a change, run `UPDATE_REFERENCE=1 cargo test --lib reference`.
";

/// The page so far, and the groups of options that it has, so that each is listed once.
struct Reference {
    text: String,
    groups: Vec<(String, String)>,
}

impl Reference {
    fn add(&mut self, command: &mut Command) {
        let name = command.get_bin_name().unwrap_or(command.get_name()).to_owned();
        let about = command.get_about().expect("every command says what it does").to_string();
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        self.text += &format!("\n## `{name}`\n\n{about}.\n\n```text\n{usage}\n```\n");

        let mut shared = Vec::new();
        for (heading, rows) in groups(command) {
            let table = format!("| {} | |\n|---|---|\n{rows}", heading.unwrap_or("Argument"));
            match (heading, self.groups.iter().find(|(listed, _)| *listed == table)) {
                (Some(_), Some((_, owner))) if owner == "muster" => {}
                (Some(heading), Some((_, owner))) => shared.push((heading, owner.clone())),
                _ => {
                    self.text += &format!("\n{table}");
                    self.groups.push((table, name.clone()));
                }
            }
        }
        for same_owner in shared.chunk_by(|one, next| one.1 == next.1) {
            let headings: Vec<_> = same_owner.iter().map(|(heading, _)| *heading).collect();
            self.text += &format!("\nAs for `{}`: {}.\n", same_owner[0].1, headings.join(", "));
        }
        let is_own = |command: &&mut Command| command.get_name() != "help";
        command.get_subcommands_mut().filter(is_own).for_each(|command| self.add(command));
    }
}

fn groups(command: &Command) -> Vec<(Option<&str>, String)> {
    let mut groups: Vec<(Option<&str>, String)> = Vec::new();
    for arg in command.get_arguments().filter(|arg| !arg.is_hide_set() && arg.get_id() != "help") {
        match groups.iter_mut().find(|(heading, _)| *heading == arg.get_help_heading()) {
            Some((_, rows)) => *rows += &row(arg),
            None => groups.push((arg.get_help_heading(), row(arg))),
        }
    }
    groups
}

fn row(arg: &Arg) -> String {
    let short = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let mut help = arg.get_help().unwrap_or_else(|| panic!("{arg} has no help")).to_string();
    if arg.get_action().takes_values() {
        let values = arg.get_possible_values();
        let values: Vec<_> = values.iter().map(|value| value.get_name()).collect();
        if !values.is_empty() {
            help += &format!(" [one of: {}]", values.join(", "));
        }
        if let [default] = arg.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    format!("| `{short}{arg}` | {} |\n", help.replace('|', r"\|"))
}

#[test]
fn the_published_reference_is_that_of_this_muster() {
    let mut muster = super::Cli::command();
    muster.build();
    let mut reference = Reference { text: PREFACE.into(), groups: Vec::new() };
    reference.add(&mut muster);

    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/commands.md");
    if env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(&page, &reference.text).unwrap();
    }
    let is_fresh = fs::read_to_string(page).unwrap() == reference.text;
    assert!(is_fresh, "docs/commands.md is stale; its first lines say how to update it");
}
