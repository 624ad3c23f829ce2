//! The signals that reach the supervisor, through the guard or directly.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::set_parent_process_death_signal;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::scratch::Scratch;
use super::signal::SignalSet;
use super::{Signal, guard};

/// How far apart the guard's and the supervisor's copies of one signal can arrive.
const ECHO_WINDOW: Duration = Duration::from_secs(1);

/// Something that happened to muster itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Message {
    /// One of [`Signal::PASSED_ON`].
    Signal(Signal),
    /// A child exited or stopped.
    Child,
    Suspended,
    Resumed,
    GuardDied,
}

pub(crate) struct Inbox {
    direct: SignalDelivery<UnixStream, SignalOnly>,
    /// `None` once the guard is dead.
    guard: Option<UnixStream>,
    is_listening: bool,
    echoes: Echoes,
}

impl Inbox {
    /// Splits off the guard, and returns in the supervisor. Until [`Self::listen`], a signal that
    /// asks muster to end has its default effect.
    pub(crate) fn split(scratch: &Scratch) -> io::Result<Self> {
        guard::split(scratch, Self::new)
    }

    /// As [`Self::split`], where the parent process holds the other end of `guard`.
    pub(crate) fn under(guard: UnixStream) -> io::Result<Self> {
        guard::adopt(guard, Self::new)
    }

    fn new(guard: UnixStream) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let harmless = [Signal::CHLD, Signal::CONT, Signal::USR1, Signal::USR2].map(|s| s.0);
        let direct = SignalDelivery::with_pipe(read, write, SignalOnly, harmless)?;
        Ok(Self { direct, guard: Some(guard), is_listening: false, echoes: Echoes::default() })
    }

    /// From now on, signals and the guard's death wait here to be read.
    pub(crate) fn listen(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_listening, true) {
            return Ok(());
        }
        // signal-hook installs a handler before it gives it anything to do.
        SignalSet::of(guard::relayed_signals()).block_only();
        let handle = self.direct.handle();
        let added = guard::relayed_signals().try_for_each(|signal| handle.add_signal(signal.0));
        SignalSet::of([]).block_only();
        added?;
        set_parent_process_death_signal(None)?;
        self.guard.as_ref().map_or(Ok(()), |mut guard| guard.write_all(&[0]))
    }

    /// The descriptors that become readable when there is a message.
    pub(crate) fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.guard.iter().chain([self.direct.get_read()]).map(AsFd::as_fd)
    }

    /// Everything that has arrived. Never blocks.
    pub(crate) fn read(&mut self, now: Instant) -> Vec<Message> {
        let direct = self.direct.pending().map(|number| (Signal(number), Route::Direct));
        let mut arrivals: Vec<_> = direct.collect();
        arrivals.extend(self.read_guard().into_iter().map(|n| (Signal(n.into()), Route::Guard)));
        let messages = arrivals.into_iter().filter_map(|(signal, route)| match signal {
            Signal::CHLD => Some(Message::Child),
            Signal::CONT => Some(Message::Resumed),
            // Only the guard's copy is sure to be followed by a SIGCONT.
            Signal::TSTP => (route == Route::Guard).then_some(Message::Suspended),
            _ => (!self.echoes.is_echo(signal, route, now)).then_some(Message::Signal(signal)),
        });
        messages.chain(self.guard.is_none().then_some(Message::GuardDied)).collect()
    }

    fn read_guard(&mut self) -> Vec<u8> {
        let mut numbers = Vec::new();
        let result = self.guard.as_ref().map(|mut guard| guard.read_to_end(&mut numbers));
        if !matches!(result, Some(Err(error)) if error.kind() == ErrorKind::WouldBlock) {
            self.guard = None;
        }
        numbers
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Direct,
    Guard,
}

/// Slurm, systemd and `pkill` signal both of muster's processes. That is one request, not two.
#[derive(Default)]
struct Echoes {
    unpaired: Vec<(Signal, Route, Instant)>,
}

impl Echoes {
    fn is_echo(&mut self, signal: Signal, route: Route, now: Instant) -> bool {
        self.unpaired.retain(|&(.., at)| now - at < ECHO_WINDOW);
        let twin = self.unpaired.iter().position(|&(other, by, _)| other == signal && by != route);
        match twin {
            Some(index) => drop(self.unpaired.remove(index)),
            None => self.unpaired.push((signal, route, now)),
        }
        twin.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_prompt_copy_by_the_other_route_is_an_echo() {
        let (mut echoes, now) = (Echoes::default(), Instant::now());
        assert!(!echoes.is_echo(Signal::INT, Route::Direct, now));
        assert!(!echoes.is_echo(Signal::USR1, Route::Guard, now));
        assert!(echoes.is_echo(Signal::INT, Route::Guard, now));
        assert!(!echoes.is_echo(Signal::INT, Route::Guard, now));
        assert!(!echoes.is_echo(Signal::INT, Route::Guard, now));
        assert!(!echoes.is_echo(Signal::INT, Route::Direct, now + ECHO_WINDOW));
    }
}
