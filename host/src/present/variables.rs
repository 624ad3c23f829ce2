//! The plan's variables, as briefly as they can be told.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::{Table, WIDTH};
use crate::planning::{Plan, Variable};
use crate::secrets::Secrets;
use crate::text;

/// A name and what each worker gets under it.
pub type Row<'a> = (&'a str, Vec<Option<&'a Variable>>);

/// The variables that are the same for all workers, and those that are a worker's own.
pub fn partition<'a>(plan: &'a Plan) -> (Vec<(&'a str, &'a Variable)>, Vec<Row<'a>>) {
    let own: BTreeSet<_> = plan.workers.iter().flat_map(|worker| worker.own.keys()).collect();
    let shared = plan.shared.iter().filter(|(name, _)| !own.contains(name));
    let row = |name: &&'a String| {
        let values =
            plan.workers.iter().map(|worker| worker.own.get(*name).or(plan.shared.get(*name)));
        (name.as_str(), values.collect())
    };
    (
        shared.map(|(name, variable)| (name.as_str(), variable)).collect(),
        own.iter().map(row).collect(),
    )
}

pub fn list_variables(out: &mut String, plan: &Plan, secrets: &Secrets) -> fmt::Result {
    let (shared, own) = partition(plan);
    let words = shared.into_iter().filter_map(|(name, variable)| match variable.to_set() {
        Some(value) => Some(format!("{name}={}", secrets.mask_variable(name, value))),
        None => variable.to_unset().then(|| format!("{name} (removed)")),
    });
    writeln!(out, "\nEvery worker")?;
    flow(out, words)?;

    // Names with the same values share a line.
    let mut lines: Vec<(String, String)> = Vec::new();
    for row in &own {
        let values = series(row, secrets, WIDTH * 2 / 3);
        match lines.iter_mut().find(|(_, other)| *other == values) {
            Some((names, _)) => write!(names, ", {}", row.0)?,
            None => lines.push((row.0.into(), values)),
        }
    }
    let mut table = Table::indented();
    for (names, values) in &lines {
        if names.chars().count() > WIDTH / 3 {
            table.row([names.as_str()]);
            table.row(["", values]);
        } else {
            table.row([names.as_str(), values]);
        }
    }
    write!(out, "\nEach worker of this muster\n{table}")
}

/// Fills lines with words.
fn flow(out: &mut String, words: impl Iterator<Item = String>) -> fmt::Result {
    let mut column = 0;
    for word in words {
        let word = text::printable(&word);
        let word = text::shorten(&word, WIDTH - 2);
        let width = 2 + word.chars().count();
        if column + width > WIDTH {
            writeln!(out)?;
            column = 0;
        }
        write!(out, "  {word}")?;
        column += width;
    }
    writeln!(out)
}

/// All workers' values on a line: what they have in common once, as in `/logs/{0, 1 … 7}/error`.
pub fn series((name, variables): &Row, secrets: &Secrets, width: usize) -> String {
    let value = |variable: &Option<&Variable>| match variable.map(|variable| &variable.value) {
        Some(Some(value)) => secrets.mask_variable(name, value).into_owned(),
        Some(None) => "(removed)".into(),
        None => "(as inherited)".into(),
    };
    let values: Vec<_> = variables.iter().map(value).collect();
    let (prefix, middles, suffix) = factor(&values);
    let list = match middles[..] {
        [] => return text::shorten(prefix, width).into(),
        [first, second, _, _, .., last] if middles.len() > 8 => {
            format!("{first}, {second} … {last}")
        }
        _ => middles.join(", "),
    };
    if prefix.is_empty() && suffix.is_empty() {
        return text::shorten(&list, width).into();
    }
    let (list, suffix) = (text::shorten(&list, width / 2), text::shorten(suffix, width / 4));
    let room = width.saturating_sub(list.chars().count() + suffix.chars().count() + 2);
    format!("{}{{{list}}}{suffix}", text::shorten(prefix, room))
}

/// Splits values into a common prefix, the parts that differ and a common suffix, without cutting
/// a word or a number. Values that are all equal are all prefix.
fn factor(values: &[String]) -> (&str, Vec<&str>, &str) {
    let Some(first) = values.first().filter(|first| values.iter().any(|value| value != *first))
    else {
        return (values.first().map_or("", String::as_str), Vec::new(), "");
    };
    let common = |a: &mut dyn Iterator<Item = char>, b: &mut dyn Iterator<Item = char>| -> usize {
        a.zip(b).take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum()
    };
    let head = values
        .iter()
        .map(|value| common(&mut first.chars(), &mut value.chars()))
        .min()
        .unwrap_or(0);
    let prefix = first[..head].trim_end_matches(char::is_alphanumeric);
    let rests: Vec<_> = values.iter().map(|value| &value[prefix.len()..]).collect();
    let tail = rests
        .iter()
        .map(|rest| common(&mut rests[0].chars().rev(), &mut rest.chars().rev()))
        .min()
        .unwrap_or(0);
    let suffix = first[first.len() - tail..].trim_start_matches(char::is_alphanumeric);
    (prefix, rests.iter().map(|rest| &rest[..rest.len() - suffix.len()]).collect(), suffix)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn numbers_are_kept_whole() {
        let values = ["/a/10/e.json", "/a/110/e.json"].map(String::from);
        assert_eq!(factor(&values), ("/a/", vec!["10", "110"], "/e.json"));
    }

    proptest! {
        #[test]
        fn the_parts_make_up_each_value(values in prop::collection::vec("[aé/,]{0,5}", 2..4)) {
            let (prefix, middles, suffix) = factor(&values);
            for (at, value) in values.iter().enumerate() {
                prop_assert_eq!(&format!("{prefix}{}{suffix}", middles.get(at).unwrap_or(&"")), value);
            }
        }
    }
}
