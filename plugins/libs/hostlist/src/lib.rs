//! Slurm's hostlists, such as `login,gpu[01-04,7]`.
//!
//! A few bytes can describe billions of names, so a list is measured before any is built.
//!
//! ```
//! assert_eq!(hostlist::expand("a,n[08-10]", 4).unwrap(), ["a", "n08", "n09", "n10"]);
//! assert_eq!(hostlist::expand("a,n[08-10]", 3), Err(hostlist::Error::TooMany(3)));
//! ```

#[cfg(test)]
mod tests;

use std::fmt;

/// The longest name that DNS allows.
const MAX_NAME_BYTES: usize = 253;

/// Why some text is not a hostlist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// A bracket lacks its partner, or is inside another.
    Unbalanced,
    /// A bracket holds something other than numbers and ranges.
    NotANumber,
    /// A range's low end is above its high end.
    Backward,
    /// A name is longer than any host's.
    LongName,
    /// There are more names than this limit.
    TooMany(usize),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unbalanced => f.write_str("its brackets do not pair up"),
            Self::NotANumber => f.write_str("a bracket may hold only numbers and LOW-HIGH ranges"),
            Self::Backward => f.write_str("a range counts down"),
            Self::LongName => write!(f, "a name is longer than {MAX_NAME_BYTES} bytes"),
            Self::TooMany(limit) => write!(f, "it names more than {limit} hosts"),
        }
    }
}

impl std::error::Error for Error {}

/// The names in `text`, in Slurm's order and with any duplicates, unless they exceed `limit`.
pub fn expand(text: &str, limit: usize) -> Result<Vec<String>, Error> {
    let patterns: Vec<_> = split(text).map(Pattern::parse).collect::<Result<_, _>>()?;
    let total = patterns.iter().map(Pattern::len).fold(0, usize::saturating_add);
    if total > limit {
        return Err(Error::TooMany(limit));
    }
    let mut names = Vec::with_capacity(total);
    for pattern in &patterns {
        pattern.expand_into(&mut names);
    }
    Ok(names)
}

/// Splits at the commas and spaces that are outside brackets.
fn split(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |letter: char| {
        inside = (inside || letter == '[') && letter != ']';
        !inside && (letter == ',' || letter.is_ascii_whitespace())
    };
    text.split(is_separator).filter(|pattern| !pattern.is_empty())
}

/// One entry of a list, such as `r[1-2]n[1-8]-ib`.
struct Pattern<'a> {
    groups: Vec<Group<'a>>,
    suffix: &'a str,
}

/// A bracket, and the text before it.
struct Group<'a> {
    prefix: &'a str,
    ranges: Vec<Range>,
}

struct Range {
    low: u64,
    high: u64,
    /// Numbers are padded with zeros to the length of the low end as written.
    width: usize,
}

impl<'a> Pattern<'a> {
    fn parse(mut text: &'a str) -> Result<Self, Error> {
        let mut groups = Vec::new();
        while let Some((prefix, rest)) = text.split_once('[') {
            let (bracket, rest) = rest.split_once(']').ok_or(Error::Unbalanced)?;
            if prefix.contains(']') || bracket.contains('[') {
                return Err(Error::Unbalanced);
            }
            let ranges = bracket.split(',').map(Range::parse).collect::<Result<_, _>>()?;
            groups.push(Group { prefix, ranges });
            text = rest;
        }
        if text.contains(']') {
            return Err(Error::Unbalanced);
        }
        if groups.iter().map(Group::longest).sum::<usize>() + text.len() > MAX_NAME_BYTES {
            return Err(Error::LongName);
        }
        Ok(Self { groups, suffix: text })
    }

    fn len(&self) -> usize {
        self.groups.iter().map(Group::len).fold(1, usize::saturating_mul)
    }

    /// Slurm varies the last group fastest, and then the others from left to right.
    fn expand_into(&self, names: &mut Vec<String>) {
        let groups: Vec<_> = self.groups.iter().map(Group::expand).collect();
        let Some((last, leading)) = groups.split_last() else {
            return names.push(self.suffix.into());
        };
        let mut stem = String::new();
        for mut combination in 0..self.len() / last.len() {
            stem.clear();
            for parts in leading {
                stem.push_str(&parts[combination % parts.len()]);
                combination /= parts.len();
            }
            names.extend(last.iter().map(|part| [&stem, part.as_str(), self.suffix].concat()));
        }
    }
}

impl Group<'_> {
    fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).fold(0, usize::saturating_add)
    }

    fn longest(&self) -> usize {
        self.prefix.len() + self.ranges.iter().map(Range::longest).max().unwrap_or(0)
    }

    fn expand(&self) -> Vec<String> {
        let parts = |&Range { low, high, width }| {
            (low..=high).map(move |number| format!("{}{number:0width$}", self.prefix))
        };
        self.ranges.iter().flat_map(parts).collect()
    }
}

impl Range {
    fn parse(text: &str) -> Result<Self, Error> {
        // `parse` alone would accept a sign.
        let number = |digits: &str| match digits.parse() {
            Ok(number) if !digits.starts_with('+') => Ok(number),
            _ => Err(Error::NotANumber),
        };
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        let range = Self { low: number(low)?, high: number(high)?, width: low.len() };
        if range.low > range.high { Err(Error::Backward) } else { Ok(range) }
    }

    fn len(&self) -> usize {
        usize::try_from(self.high - self.low).map_or(usize::MAX, |span| span.saturating_add(1))
    }

    fn longest(&self) -> usize {
        self.width.max(self.high.checked_ilog10().unwrap_or(0) as usize + 1)
    }
}
