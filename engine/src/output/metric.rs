//! Numbers and text collected from the workers' output.

use std::str::FromStr;

use regex::bytes::Regex;

/// The most samples kept of one metric.
const SAMPLE_LIMIT: usize = 512;
const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// What to collect. It parses from `NAME=REGEX`; the first group that matches is the value.
#[derive(Clone, Debug)]
pub struct Metric {
    name: String,
    pattern: Regex,
}

/// A metric definition that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BadMetric {
    /// It has no name, or no `=`.
    #[error("expected NAME=REGEX, such as 'loss=loss: (\\S+)'")]
    Shape,
    /// Its expression does not compile.
    #[error("{0}")]
    Syntax(#[from] regex::Error),
    /// Its expression captures nothing.
    #[error("the expression has no group; put parentheses around the value, as in 'loss: (\\S+)'")]
    NoGroup,
}

impl Metric {
    /// The name that it is reported under.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl FromStr for Metric {
    type Err = BadMetric;

    fn from_str(definition: &str) -> Result<Self, BadMetric> {
        let parts = definition.split_once('=').filter(|(name, _)| !name.is_empty());
        let (name, pattern) = parts.ok_or(BadMetric::Shape)?;
        let pattern = Regex::new(pattern)?;
        if pattern.captures_len() < 2 {
            return Err(BadMetric::NoGroup);
        }
        Ok(Self { name: name.to_owned(), pattern })
    }
}

/// What was collected for one metric, over all attempts.
///
/// It follows the lowest rank that printed the metric: a mix of ranks would be no curve at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// The metric's name.
    pub name: String,
    /// The rank that it follows, or `None` if nothing matched.
    pub rank: Option<u32>,
    /// How many values that rank printed.
    pub count: u64,
    /// The last of them, as printed.
    pub last: Option<String>,
    /// The least and the greatest of those that were finite numbers.
    pub range: Option<(f64, f64)>,
    /// An even selection of the finite numbers, in order: all of them, up to 512.
    pub samples: Vec<f64>,
    numbers: u64,
    /// How often the samples were thinned to half.
    halvings: u32,
}

impl Series {
    /// How many bars muster shows.
    pub(crate) const SPARKLINE_WIDTH: usize = 32;

    /// The last value, if it is a finite number.
    pub fn last_number(&self) -> Option<f64> {
        number(self.last.as_deref()?)
    }

    /// The samples as at most `width` bars, each the mean of its share.
    pub fn sparkline(&self, width: usize) -> String {
        let (count, width) = (self.samples.len(), width.min(self.samples.len()));
        let share = |bar: usize| &self.samples[bar * count / width..(bar + 1) * count / width];
        let mean = |share: &[f64]| share.iter().map(|x| x / share.len() as f64).sum::<f64>();
        let means: Vec<f64> = (0..width).map(share).map(mean).collect();
        let low = means.iter().copied().fold(f64::INFINITY, f64::min);
        let high = means.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        // A flat series divides 0 by 0, and NaN casts to the lowest bar.
        let level = |mean: &f64| ((mean - low) / (high - low) * 7.0).round() as usize;
        means.iter().map(|mean| SPARKS[level(mean).min(7)]).collect()
    }

    fn record(&mut self, rank: u32, text: &str) {
        if self.rank != Some(rank) {
            *self = Self { name: self.name.clone(), rank: Some(rank), ..Self::default() };
        }
        self.count += 1;
        self.last = Some(text.to_owned());
        let Some(value) = number(text) else { return };
        let (low, high) = self.range.unwrap_or((value, value));
        self.range = Some((low.min(value), high.max(value)));
        if self.numbers.is_multiple_of(1 << self.halvings) {
            if self.samples.len() == SAMPLE_LIMIT {
                self.samples = self.samples.iter().copied().step_by(2).collect();
                self.halvings += 1;
            }
            self.samples.push(value);
        }
        self.numbers += 1;
    }
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Applies metrics to lines.
#[derive(Default)]
pub(super) struct Collector(Vec<(Regex, Series)>);

impl Collector {
    pub(super) fn new(metrics: &[Metric]) -> Self {
        let start = |metric: &Metric| {
            (metric.pattern.clone(), Series { name: metric.name.clone(), ..Series::default() })
        };
        Self(metrics.iter().map(start).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn series(&self) -> impl Iterator<Item = &Series> {
        self.0.iter().map(|(_, series)| series)
    }

    /// Returns whether the line had a value.
    pub(super) fn scan(&mut self, rank: u32, line: &[u8]) -> bool {
        let mut has_value = false;
        for (pattern, series) in &mut self.0 {
            if series.rank.is_some_and(|followed| followed < rank) || !pattern.is_match(line) {
                continue;
            }
            for groups in pattern.captures_iter(line) {
                let value = groups.iter().skip(1).flatten().next();
                let value = value.map_or(&[][..], |group| group.as_bytes().trim_ascii());
                if !value.is_empty() {
                    series.record(rank, &String::from_utf8_lossy(value));
                    has_value = true;
                }
            }
        }
        has_value
    }

    pub(super) fn finish(self) -> Vec<Series> {
        self.0.into_iter().map(|(_, series)| series).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(definition: &str, lines: impl IntoIterator<Item = (u32, String)>) -> Series {
        let mut collector = Collector::new(&[definition.parse().unwrap()]);
        lines.into_iter().for_each(|(rank, line)| _ = collector.scan(rank, line.as_bytes()));
        collector.finish().remove(0)
    }

    #[test]
    fn a_series_follows_the_lowest_rank_and_keeps_text() {
        let lines = [(2, "loss=9"), (1, "loss=-2e-1"), (2, "loss=8"), (1, "loss=3 loss=nan")];
        let series = collect(r"l=loss=(\S+)", lines.map(|(rank, line)| (rank, line.to_owned())));
        assert_eq!((series.rank, series.count), (Some(1), 3));
        assert_eq!((series.last.as_deref(), series.last_number()), (Some("nan"), None));
        assert_eq!((series.range, &series.samples[..]), (Some((-0.2, 3.0)), &[-0.2, 3.0][..]));
    }

    #[test]
    fn a_long_series_is_thinned_evenly() {
        let series = collect(r"n=(\d+)", (0..10_000).map(|step| (0, step.to_string())));
        let expected: Vec<f64> = (0..10_000).step_by(32).map(f64::from).collect();
        assert_eq!(series.samples, expected);
        assert_eq!(series.sparkline(8), "▁▂▃▄▅▆▇█");
    }

    #[test]
    fn flat_and_empty_series_have_sparklines() {
        assert_eq!(collect(r"n=(\d+)", vec![(0, "5".to_owned()); 3]).sparkline(8), "▁▁▁");
        assert_eq!(collect(r"n=(\d+)", []).sparkline(8), "");
    }
}
