//! Merging many streams into one destination, in whole, tagged lines. Pure: bytes in, bytes out.
//!
//! Whole lines and timely prompts pull in opposite directions. A line that stays unfinished is
//! shown as far as it goes, and its source then holds the cursor: other sources' lines wait for it
//! to finish. If it does not, the cursor is taken away, and the line is repeated whole when it
//! ends. A progress bar gives way at once, since its next frame repeats it anyway.

use std::mem;
use std::time::{Duration, Instant};

use memchr::{memchr, memchr_iter, memrchr};

use super::bar;

/// How long a line stays unfinished before it is taken for a prompt or a bar.
const PROMPT_DELAY: Duration = Duration::from_millis(40);
/// How long lines wait for the cursor.
const MAX_CURSOR_WAIT: Duration = Duration::from_secs(2);
/// The most that is held for one source. A longer line is passed on as it comes.
const HOLD_LIMIT: usize = 256 * 1024;
/// Buffered stdio writes multiples of this, cutting lines anywhere. Such a cut is no prompt.
const STDIO_BLOCK: usize = 4096;
const ERASE_LINE: &[u8] = b"\r\x1b[K";

/// How one source's bytes are shown.
#[derive(Clone, Debug)]
pub(super) enum Style {
    /// As they come. For a source that has the destination to itself.
    Verbatim,
    /// In lines, each after `tag`. A bar that is not drawn shows only its last frame.
    Lines { tag: Vec<u8>, draws_bars: bool },
}

#[derive(Default)]
struct Source {
    is_verbatim: bool,
    tag: Vec<u8>,
    draws_bars: bool,
    /// Whole lines that wait for the cursor, and then the unfinished line.
    held: Vec<u8>,
    /// How much of `held` is whole lines.
    whole: usize,
    /// How much of the first line of `held` has been shown, if any has.
    shown: Option<usize>,
    /// Whether the first line of `held` is a progress bar.
    is_bar: bool,
    /// When to show the unfinished line.
    due: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Console {
    is_terminal: bool,
    sources: Vec<Source>,
    /// The source whose unfinished line ends the output so far.
    cursor_holder: Option<usize>,
    /// Since when another source has been waiting for the cursor.
    contested: Option<Instant>,
    /// Whether verbatim output ended in the middle of a line.
    is_mid_line: bool,
    out: Vec<u8>,
}

impl Console {
    pub(super) fn new(is_terminal: bool) -> Self {
        Self { is_terminal, ..Self::default() }
    }

    /// Adds a source, and returns its number.
    pub(super) fn add(&mut self, style: Style) -> usize {
        self.sources.push(match style {
            Style::Verbatim => Source { is_verbatim: true, ..Source::default() },
            Style::Lines { tag, draws_bars } => Source { tag, draws_bars, ..Source::default() },
        });
        self.sources.len() - 1
    }

    pub(super) fn set_tag(&mut self, id: usize, tag: &[u8]) {
        tag.clone_into(&mut self.sources[id].tag);
    }

    /// Whether the source may be given more. If not, its buffer is full while it waits for the cursor.
    pub(super) fn has_room(&self, id: usize) -> bool {
        self.sources[id].held.len() < HOLD_LIMIT
    }

    pub(super) fn write(&mut self, id: usize, data: &[u8], now: Instant) {
        let source = &mut self.sources[id];
        if source.is_verbatim {
            self.out.extend_from_slice(data);
            self.is_mid_line = !data.ends_with(b"\n");
            return;
        }
        if let Some(newline) = memrchr(b'\n', data) {
            source.whole = source.held.len() + newline + 1;
            source.due = None;
        }
        source.held.extend_from_slice(data);
        if source.whole < source.held.len() && !data.len().is_multiple_of(STDIO_BLOCK) {
            source.due.get_or_insert(now + PROMPT_DELAY);
        }
        let holder = self.cursor_holder;
        self.serve(id, now);
        if self.contested.is_some() && (self.cursor_holder != holder || self.is_cursor_free()) {
            self.serve_waiting(now);
        }
    }

    /// Handles a source that has closed. If its last line has no newline, one is added.
    pub(super) fn close(&mut self, id: usize, now: Instant) {
        let source = &self.sources[id];
        if source.whole < source.held.len() || (source.whole == 0 && source.shown.is_some()) {
            self.write(id, b"\n", now);
        }
    }

    /// Closes and forgets every source.
    pub(super) fn close_all(&mut self, now: Instant) {
        (0..self.sources.len()).for_each(|id| self.close(id, now));
        self.sources.clear();
    }

    /// Adds whole lines of muster's own. They do not wait for the cursor.
    pub(super) fn say(&mut self, lines: &str, now: Instant) {
        self.free_cursor(now);
        self.out.extend_from_slice(lines.as_bytes());
        self.serve_waiting(now);
    }

    /// When [`Self::tick`] next has something to do.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let showable = self.sources.iter().enumerate().filter(|&(id, _)| self.may_show(id));
        let prompts = showable.filter_map(|(_, source)| source.due);
        prompts.chain(self.contested.map(|since| since + MAX_CURSOR_WAIT)).min()
    }

    /// Acts on the passing of time. Call it only when the sources have been read, since a line
    /// whose end is still in the pipe is not unfinished.
    pub(super) fn tick(&mut self, now: Instant) {
        if self.contested.is_some_and(|since| now >= since + MAX_CURSOR_WAIT) {
            self.free_cursor(now);
            self.serve_waiting(now);
        }
        for id in 0..self.sources.len() {
            if self.sources[id].due.is_some_and(|due| now >= due) && self.may_show(id) {
                self.show_unfinished(id, now);
            }
        }
    }

    /// The bytes to write to the destination.
    pub(super) fn take(&mut self) -> Vec<u8> {
        // A copy, so that lines are put together in memory that no other core has in its cache.
        // Building them in the writing thread's old buffers takes twice as long.
        let bytes = self.out.clone();
        self.out.clear();
        self.out.shrink_to(HOLD_LIMIT);
        bytes
    }

    fn may_write(&self, id: usize) -> bool {
        self.cursor_holder == Some(id) || self.is_cursor_free()
    }

    /// Whether the cursor is free, or held by a bar.
    fn is_cursor_free(&self) -> bool {
        self.cursor_holder.is_none_or(|holder| self.sources[holder].is_bar)
    }

    /// Whether an unfinished line may be dealt with: a bar that is not drawn needs no cursor.
    fn may_show(&self, id: usize) -> bool {
        self.may_write(id) || self.sources[id].has_hidden_bar()
    }

    fn serve(&mut self, id: usize, now: Instant) {
        let source = &mut self.sources[id];
        if source.is_bar && source.has_hidden_bar() {
            source.keep_last_frame();
        }
        if !self.may_write(id) {
            if self.sources[id].whole > 0 || !self.has_room(id) {
                self.contested.get_or_insert(now);
            }
            return;
        }
        if self.sources[id].whole > 0 {
            self.write_whole_lines(id, now);
        }
        if self.cursor_holder == Some(id) || !self.has_room(id) {
            self.show_unfinished(id, now);
        }
    }

    fn serve_waiting(&mut self, now: Instant) {
        self.contested = None;
        // Whole lines go first, or an endless line would block the others again at once.
        for id in 0..self.sources.len() {
            if self.sources[id].whole > 0 && self.may_write(id) {
                self.write_whole_lines(id, now);
            }
        }
        (0..self.sources.len()).for_each(|id| self.serve(id, now));
    }

    fn write_whole_lines(&mut self, id: usize, now: Instant) {
        let has_cursor = self.cursor_holder.take_if(|&mut holder| holder == id).is_some();
        self.free_cursor(now);
        let (source, out) = (&mut self.sources[id], &mut self.out);
        let lines = &source.held[..source.whole];
        let may_hold_bars = memchr(b'\r', lines).is_some();
        out.reserve(lines.len() + lines.len() / 8);
        let mut start = 0;
        for end in memchr_iter(b'\n', lines) {
            let line = &lines[mem::replace(&mut start, end + 1)..end];
            let is_bar = mem::take(&mut source.is_bar) || (may_hold_bars && bar::redraws(line, 2));
            match source.shown.take() {
                Some(shown) if has_cursor && is_bar => bar::draw(out, &source.tag, line, shown),
                Some(shown) if has_cursor => out.extend_from_slice(&line[shown..]),
                // The line was shown in full before others interrupted it.
                Some(shown) if shown == line.len() => continue,
                _ if is_bar => {
                    let from = if source.draws_bars { 0 } else { bar::last_frame(line) };
                    bar::draw(out, &source.tag, line, from);
                }
                _ => {
                    out.extend_from_slice(&source.tag);
                    out.extend_from_slice(line);
                }
            }
            out.push(b'\n');
        }
        source.held.drain(..mem::take(&mut source.whole));
    }

    fn show_unfinished(&mut self, id: usize, now: Instant) {
        let source = &mut self.sources[id];
        source.due = None;
        if source.has_hidden_bar() {
            if self.cursor_holder == Some(id) {
                self.free_cursor(now);
            }
            let source = &mut self.sources[id];
            (source.is_bar, source.shown, source.due) = (true, None, None);
            source.keep_last_frame();
            if self.has_room(id) || !self.may_write(id) {
                return;
            }
        }
        let has_cursor = self.cursor_holder == Some(id);
        if !has_cursor {
            self.free_cursor(now);
        }
        self.cursor_holder = Some(id);
        self.sources[id].show(&mut self.out, has_cursor);
    }

    /// Gets the destination to the start of a line.
    fn free_cursor(&mut self, now: Instant) {
        if mem::take(&mut self.is_mid_line) {
            self.out.push(b'\n');
        }
        let Some(holder) = self.cursor_holder.take() else { return };
        let source = &mut self.sources[holder];
        if source.is_bar && self.is_terminal {
            self.out.extend_from_slice(ERASE_LINE);
            (source.shown, source.due) = (None, Some(now));
        } else {
            self.out.push(b'\n');
        }
    }
}

impl Source {
    fn has_hidden_bar(&self) -> bool {
        !self.draws_bars && self.whole == 0 && bar::redraws(&self.held, 1)
    }

    fn keep_last_frame(&mut self) {
        // The last frame keeps its `\r`, which marks the line as a bar.
        self.held.drain(..bar::last_frame(&self.held).saturating_sub(1));
        self.shown = None;
    }

    /// Shows the unfinished line: what is new of it if it has the cursor, or else all of it.
    fn show(&mut self, out: &mut Vec<u8>, has_cursor: bool) {
        let from = self.shown.filter(|_| has_cursor);
        self.is_bar = bar::redraws(&self.held, 1);
        if self.is_bar {
            bar::draw(out, &self.tag, &self.held, from.unwrap_or(0));
            self.keep_last_frame();
        } else {
            out.extend_from_slice(if from.is_none() { &self.tag } else { &[] });
            out.extend_from_slice(&self.held[from.unwrap_or(0)..]);
        }
        if self.held.len() >= HOLD_LIMIT {
            self.held.clear();
            self.is_bar = false;
        }
        self.shown = Some(self.held.len());
    }
}

#[cfg(test)]
mod tests;
