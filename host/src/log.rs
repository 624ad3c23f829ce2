//! muster's own messages, which all go to stderr.
//!
//! Every message is masked here, before it is cut or escaped, so its sender need not mask it.

use std::fmt;
use std::io;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use muster_engine::observe::JOB_TARGET;
use muster_engine::output::LogWriter;
use serde_json::Value;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::secrets::Secrets;
use crate::text;

/// The longest line shown. A plugin's message may be megabytes.
const LINE_CHARS: usize = 1_000;
const LINES: usize = 20;
/// The field that names the kind of event. Only JSON shows it.
const EVENT: &str = "event";

static WRITER: OnceLock<LogWriter> = OnceLock::new();
static SECRETS: LazyLock<Mutex<Secrets>> = LazyLock::new(|| Secrets::inherited().into());

#[derive(clap::Args)]
#[command(next_help_heading = "Messages")]
pub struct Settings {
    /// Say more about what muster and its plugins are doing
    #[arg(short, long, global = true)]
    verbose: bool,

    /// Say nothing but warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,

    /// How muster writes its own messages: for people, or as one JSON object a line
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Settings {
    pub fn start(&self) {
        let level = match (self.verbose, self.quiet) {
            (true, _) => Level::DEBUG,
            (_, true) => Level::WARN,
            _ => Level::INFO,
        };
        let log = tracing_subscriber::fmt().with_max_level(level).log_internal_errors(false);
        log.with_writer(|| Stderr).event_format(self.log_format).init();
    }
}

/// Sends the log through the supervisor from now on, so that a blocked stderr holds nothing up.
pub fn set_writer(writer: LogWriter) {
    WRITER.get_or_init(|| writer);
}

/// Masks the secrets in muster's own arguments, as well as those in its variables.
pub fn conceal_arguments(arguments: &[String]) {
    secrets().learn_arguments(arguments);
}

/// Masks these too, in every message from now on.
pub fn add_secrets(more: Secrets) {
    secrets().merge(more);
}

/// Masks a text as a message would be, for a caller that cuts it or sends it elsewhere.
pub fn mask(text: &str) -> String {
    secrets().mask(text).into_owned()
}

fn secrets() -> MutexGuard<'static, Secrets> {
    SECRETS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes to stderr. Each write is one whole event.
struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut text = String::from_utf8_lossy(event);
        if AutoStream::choice(&io::stderr()) == ColorChoice::Never {
            text = anstream::adapter::strip_str(&text).to_string().into();
        }
        match WRITER.get() {
            Some(writer) => writer.say(&text),
            None => io::stderr().write_all(text.as_bytes())?,
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S, N> FormatEvent<S, N> for Format
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        match self {
            Self::Text => write_text(out, event),
            Self::Json => write_json(out, event),
        }
    }
}

/// The event's message and other fields, by name, with their secrets masked.
fn masked_fields(event: &Event<'_>) -> Vec<(&'static str, String)> {
    let mut fields = Vec::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        let text = format!("{value:?}");
        // An event's kind is a word of muster's own, which `Debug` has put in quotes.
        let text = if field.name() == EVENT { text.trim_matches('"').into() } else { mask(&text) };
        fields.push((field.name(), text));
    });
    fields
}

fn write_text(mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
    let part = |(name, value)| if name == "message" { value } else { format!(" {name}={value}") };
    let message: String =
        masked_fields(event).into_iter().filter(|(name, _)| *name != EVENT).map(part).collect();
    if event.metadata().target() == JOB_TARGET {
        return writeln!(out, "muster: {}", message.replace('\n', "\n  "));
    }
    let (label, style) = match *event.metadata().level() {
        Level::ERROR => ("error: ", AnsiColor::Red.on_default().bold()),
        Level::WARN => ("warning: ", AnsiColor::Yellow.on_default().bold()),
        Level::INFO => ("", Style::new()),
        _ => ("debug: ", Style::new().dimmed()),
    };
    write!(out, "muster: {style}{label}{style:#}")?;
    for (number, line) in message.split('\n').take(LINES).enumerate() {
        let indent = if number == 0 { "" } else { "  " };
        writeln!(out, "{indent}{}", text::printable(&text::shorten(line, LINE_CHARS)))?;
    }
    Ok(())
}

/// Writes an event as JSON, with each field masked by itself. The library's own JSON could be
/// masked only as a whole line, keys and timestamp included.
fn write_json(mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
    write!(out, r#"{{"timestamp":""#)?;
    SystemTime.format_time(&mut out)?;
    write!(out, r#"","level":"{}""#, event.metadata().level())?;
    for (name, value) in masked_fields(event) {
        write!(out, ",{}:{}", Value::from(name), Value::from(value))?;
    }
    writeln!(out, "}}")
}
