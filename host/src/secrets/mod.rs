//! Keeps secrets out of logs, plans, reports and snapshots, and changes nothing else in them.
//!
//! A value is secret because of the name that it comes under (`names`): as a variable, a flag, a
//! JSON key or an assignment, or as the password in a URL (`discovery`). [`Secrets`] learns such
//! values with their escaped forms (`spellings`), and finds all of them in one pass over a text,
//! since platforms and programs copy one value into many places. A value that could be there by
//! chance, such as `1234`, is masked or left according to the text around it (`context`).
//!
//! Mask a text before cutting it. The remains of a secret that was cut may not be recognised.

mod context;
mod discovery;
mod names;
mod spellings;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

pub use names::is_secret_name;

use crate::text;
use context::Occurrence;

const MASK: &str = "***";

/// Shorter values are not masked. Masking every `1` or `no` would ruin the text and hide nothing.
const SHORTEST_SECRET: usize = 4;

/// A longer secret is searched for in pieces of this many characters. That bounds the matches
/// that can end at one place, which keeps the search linear, and it finds most of a secret that
/// another program has cut short.
const PIECE_CHARS: usize = 32;

/// The secrets that are known so far.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    patterns: BTreeMap<String, Scope>,
    /// Built at the first search after the patterns change. None if there are too many to build.
    searcher: OnceLock<Option<AhoCorasick>>,
}

/// Where a pattern is masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    /// It would not be there by chance.
    Anywhere,
    /// A common word or number: under a secret's name, or where it is no part of something else.
    Alone,
    /// A path, or a part of an address that the job needs: under a secret's name only.
    Named,
}

impl Scope {
    fn of(secret: &str) -> Self {
        let all = |class: fn(&u8) -> bool| secret.as_bytes().iter().all(class);
        // Base64 can begin with a slash too, but it has capitals.
        let is_path = secret.starts_with('/')
            && secret.matches('/').count() > 1
            && all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'/' | b'.' | b'_' | b'-'));
        match secret.len() {
            ..256 if is_path => Self::Named,
            ..6 => Self::Alone,
            ..13 if all(u8::is_ascii_digit) || all(u8::is_ascii_lowercase) => Self::Alone,
            _ => Self::Anywhere,
        }
    }
}

impl Secrets {
    /// The secrets in this process's environment, which is scanned once.
    pub fn inherited() -> Self {
        static INHERITED: LazyLock<Secrets> = LazyLock::new(|| {
            let mut secrets = Secrets::default();
            for (name, value) in env::vars_os() {
                secrets.learn(&text::from_os(name), &text::from_os(value));
            }
            secrets
        });
        INHERITED.clone()
    }

    /// Learns the value if its name is secret, and any secrets inside it.
    pub fn learn(&mut self, name: &str, value: &str) {
        discovery::in_value(name, value, &mut |secret| self.add(secret));
    }

    /// Learns from `--token VALUE`, from `--token=VALUE`, and from inside each word.
    pub fn learn_arguments(&mut self, words: &[String]) {
        discovery::in_arguments(words, &mut |secret| self.add(secret));
    }

    /// Takes over all that `newer` knows, and all that it spares.
    pub fn merge(&mut self, newer: Self) {
        self.patterns.extend(newer.patterns);
        self.searcher.take();
    }

    /// Keeps these hosts, ports and paths whole. A known secret that would be masked in one of
    /// them is from now on masked only under a secret's name.
    pub fn spare(&mut self, needed: impl IntoIterator<Item = impl AsRef<str>>) {
        for text in needed {
            let text = text.as_ref();
            let found: Vec<_> = self.find("", text).collect();
            for range in found {
                if let Some(scope) = self.patterns.get_mut(&text[range]) {
                    *scope = Scope::Named;
                }
            }
        }
    }

    /// The text with `***` in place of each known secret. Each line of a secret is known by
    /// itself, so the text may be masked one line at a time.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_under("", text)
    }

    /// A variable's value, or a file's text, as it may be shown.
    pub fn mask_variable<'a>(&self, name: &str, value: &'a str) -> Cow<'a, str> {
        // A plain word after `--monitor-key` is no secret, but under `WANDB_KEY` it may be one.
        let is_whole = is_secret_name(name) && !names::is_switch(value.trim());
        match is_whole || names::holds_secret(name, value.trim()) {
            true => value.replacen(value.trim(), MASK, 1).into(),
            false => self.mask_under(name, value),
        }
    }

    /// Masks a command's arguments, or any other list of texts.
    pub fn mask_words(&self, words: &[String]) -> Vec<String> {
        discovery::with_flags(words)
            .map(|(flag, word)| self.mask_under(flag, word).into())
            .collect()
    }

    fn add(&mut self, secret: &str) {
        for line in spellings::lines(secret) {
            if line.len() < SHORTEST_SECRET || names::is_switch(line) {
                continue;
            }
            let scope = Scope::of(line);
            let width = if scope == Scope::Anywhere { PIECE_CHARS } else { line.len() };
            for piece in spellings::pieces(line, width) {
                for spelling in spellings::of(&piece) {
                    self.patterns.entry(spelling).or_insert(scope);
                }
            }
            self.searcher.take();
        }
    }

    fn mask_under<'a>(&self, name: &str, text: &'a str) -> Cow<'a, str> {
        let mut hidden: Vec<_> = self.find(name, text).chain(self.find_cut(text)).collect();
        if hidden.is_empty() {
            return text.into();
        }
        hidden.sort_by_key(|range| range.start);
        let (mut masked, mut copied) = (String::new(), 0);
        for range in hidden {
            // Parts that touch or overlap share one mask.
            if range.start > copied || masked.is_empty() {
                masked.extend([&text[copied..range.start], MASK]);
            }
            copied = copied.max(range.end);
        }
        (masked + &text[copied..]).into()
    }

    /// The parts to mask in a text that comes under `name`. Without a searcher that is all of it.
    fn find(&self, name: &str, text: &str) -> impl Iterator<Item = Range<usize>> {
        // A DFA would take far longer to build than muster spends searching.
        let searcher = self.searcher.get_or_init(|| {
            let kind = Some(AhoCorasickKind::NoncontiguousNFA);
            AhoCorasick::builder().kind(kind).build(self.patterns.keys()).ok()
        });
        let matches = searcher.iter().flat_map(move |it| it.find_overlapping_iter(text));
        let is_secret = move |range: &Range<usize>| {
            let occurrence = Occurrence { name, text, range: range.clone() };
            match self.patterns.get(&text[range.clone()]) {
                Some(Scope::Named) => occurrence.is_named_secret(),
                Some(Scope::Alone) => occurrence.is_named_secret() || occurrence.stands_alone(),
                Some(Scope::Anywhere) | None => true,
            }
        };
        let everything = searcher.is_none().then_some(0..text.len());
        matches.map(|found| found.range()).filter(is_secret).chain(everything)
    }

    /// The starts of secrets that were cut at a `…`. Plugins shorten the values that they quote,
    /// and cannot mask them first.
    fn find_cut(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let begins_secret = |part: &str| {
            let next = self.patterns.range(part.to_owned()..).next();
            next.is_some_and(|(it, scope)| *scope == Scope::Anywhere && it.starts_with(part))
        };
        text.match_indices('…').filter_map(move |(end, _)| {
            let starts =
                text[..end].char_indices().rev().take(PIECE_CHARS).skip(SHORTEST_SECRET - 1);
            starts.map(|(start, _)| start..end).filter(|it| begins_secret(&text[it.clone()])).last()
        })
    }
}
