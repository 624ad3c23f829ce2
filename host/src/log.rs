//! muster's own words, which all go to stderr.

use std::fmt::{self, Write as _};
use std::io;
use std::sync::{Mutex, OnceLock, PoisonError};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use muster_runtime::NEWS;
use muster_runtime::output::Voice;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::secrets::Secrets;
use crate::text;

/// The longest line shown. A plugin's message may be megabytes.
const LINE_CHARS: usize = 1_000;
const LINES: usize = 20;

static VOICE: OnceLock<Voice> = OnceLock::new();
static SECRETS: Mutex<Option<Secrets>> = Mutex::new(None);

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
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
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
        let log = log.with_writer(|| Stderr);
        match self.log_format {
            Format::Text => log.event_format(ForPeople).init(),
            Format::Json => log.json().flatten_event(true).with_target(false).init(),
        }
    }
}

/// Sends the log through the supervisor from now on, so that a blocked stderr holds nothing up.
pub fn speak_through(voice: Voice) {
    VOICE.get_or_init(|| voice);
}

/// Masks these in every message from now on.
pub fn conceal(secrets: Secrets) {
    *SECRETS.lock().unwrap_or_else(PoisonError::into_inner) = Some(secrets);
}

/// Is given one whole event in each write.
struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut text = String::from_utf8_lossy(event);
        if let Some(secrets) = &*SECRETS.lock().unwrap_or_else(PoisonError::into_inner) {
            text = secrets.mask(&text).into_owned().into();
        }
        if AutoStream::choice(&io::stderr()) == ColorChoice::Never {
            text = anstream::adapter::strip_str(&text).to_string().into();
        }
        match VOICE.get() {
            Some(voice) => voice.say(&text),
            None => io::stderr().write_all(text.as_bytes())?,
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ForPeople;

impl<S, N> FormatEvent<S, N> for ForPeople
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = Message::default();
        event.record(&mut message);
        if event.metadata().target() == NEWS {
            return writeln!(out, "muster: {}", message.0.replace('\n', "\n  "));
        }
        let (label, style) = match *event.metadata().level() {
            Level::ERROR => ("error: ", AnsiColor::Red.on_default().bold()),
            Level::WARN => ("warning: ", AnsiColor::Yellow.on_default().bold()),
            Level::INFO => ("", Style::new()),
            _ => ("debug: ", Style::new().dimmed()),
        };
        write!(out, "muster: {style}{label}{style:#}")?;
        for (number, line) in message.0.split('\n').take(LINES).enumerate() {
            let indent = if number == 0 { "" } else { "  " };
            writeln!(out, "{indent}{}", text::printable(&text::shorten(line, LINE_CHARS)))?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // Writing to a string cannot fail.
        let _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}
