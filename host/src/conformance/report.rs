//! The suite's results, for people and as JUnit XML.

use std::fmt::{self, Write};

use crate::plugin::Plugin;
use crate::sandbox::Usage;
use crate::text::{self, counted};

pub struct Report {
    plugin: String,
    version: String,
    cases: Vec<Check>,
    laws: Vec<Check>,
    calls: u64,
    peak: Usage,
}

pub struct Check {
    pub name: String,
    pub verdict: Verdict,
}

pub enum Verdict {
    /// With what it rests on, if that is worth saying.
    Passed(String),
    Skipped(String),
    Failed(Vec<String>),
}

impl Verdict {
    /// A pass, unless there was nothing to judge.
    pub fn after(count: usize, noun: &str, why_none: &str) -> Self {
        match count {
            0 => Self::Skipped(why_none.into()),
            _ => Self::Passed(counted(count as u64, noun)),
        }
    }
}

impl Report {
    pub(super) fn new(plugin: &Plugin, cases: Vec<Check>, laws: Vec<Check>) -> Self {
        let (calls, peak) = (plugin.journal.calls(), plugin.journal.peak());
        let version = plugin.manifest.version.clone();
        Self { plugin: plugin.to_string(), version, cases, laws, calls, peak }
    }

    pub fn has_passed(&self) -> bool {
        self.totals()[2] == 0
    }

    /// Passed, skipped and failed.
    fn totals(&self) -> [usize; 3] {
        let mut totals = [0; 3];
        for check in self.cases.iter().chain(&self.laws) {
            totals[match check.verdict {
                Verdict::Passed(_) => 0,
                Verdict::Skipped(_) => 1,
                Verdict::Failed(_) => 2,
            }] += 1;
        }
        totals
    }

    pub fn junit(&self) -> Result<String, fmt::Error> {
        let ([passed, skipped, failed], suite) = (self.totals(), xml(&self.plugin));
        let tests = passed + skipped + failed;
        let mut out = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
        writeln!(
            out,
            r#"  <testsuite name="{suite}" tests="{tests}" failures="{failed}" errors="0" skipped="{skipped}">"#
        )?;
        for (group, checks) in [("cases", &self.cases), ("laws", &self.laws)] {
            for Check { name, verdict } in checks {
                let body = match verdict {
                    Verdict::Passed(_) => String::new(),
                    Verdict::Skipped(reason) => format!(r#"<skipped message="{}"/>"#, xml(reason)),
                    Verdict::Failed(lines) => {
                        let lines: Vec<_> = lines.iter().map(|line| xml(line)).collect();
                        let message =
                            lines.iter().find(|line| !is_setting(line)).map_or("", String::as_str);
                        format!(r#"<failure message="{message}">{}</failure>"#, lines.join("\n"))
                    }
                };
                let name = xml(name);
                writeln!(
                    out,
                    r#"    <testcase classname="{group}" name="{name}">{body}</testcase>"#
                )?;
            }
        }
        Ok(out + "  </testsuite>\n</testsuites>\n")
    }
}

/// Whether a line of a failure only says what the plugin was given.
fn is_setting(line: &str) -> bool {
    line.starts_with("given ") || line.starts_with("and ")
}

/// A plugin's text, cut short and made safe to print. It may be megabytes of anything.
fn shown(line: &str) -> String {
    text::printable(&text::shorten(line, 1_000)).into_owned()
}

fn xml(line: &str) -> String {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let line = shown(line).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}");
    escapes.into_iter().fold(line, |line, (character, escape)| line.replace(character, escape))
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = shown(&self.name);
        match &self.verdict {
            Verdict::Passed(note) if note.is_empty() => writeln!(f, "  pass  {name}"),
            Verdict::Passed(note) => writeln!(f, "  pass  {name} ({note})"),
            Verdict::Skipped(reason) => writeln!(f, "  skip  {name} ({reason})"),
            Verdict::Failed(lines) => {
                writeln!(f, "  FAIL  {name}")?;
                let mut lines = lines.iter().flat_map(|line| line.lines().take(5));
                lines.try_for_each(|line| writeln!(f, "          {}", shown(line)))
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}", self.plugin, self.version)?;
        for (heading, checks) in [("Cases", &self.cases), ("Laws", &self.laws)] {
            if !checks.is_empty() {
                writeln!(f, "\n{heading}")?;
                checks.iter().try_for_each(|check| check.fmt(f))?;
            }
        }
        let (Usage { fuel, memory }, limit) = (self.peak, Usage::LIMIT);
        let (millions, mebibytes) = (|fuel| fuel as f64 / 1e6, |bytes| bytes as f64 / 1_048_576.0);
        writeln!(f, "\nThe most used in any of {}", counted(self.calls, "call"))?;
        writeln!(f, "  fuel    {:.2} of {} million", millions(fuel), millions(limit.fuel))?;
        writeln!(f, "  memory  {:.1} of {} MiB", mebibytes(memory), mebibytes(limit.memory))?;
        let [passed, skipped, failed] = self.totals();
        writeln!(f, "\n{passed} passed, {failed} failed, {skipped} skipped")
    }
}
