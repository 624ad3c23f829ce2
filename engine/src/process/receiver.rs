//! The signals that reach the supervisor, through the guard or directly.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use muster_core::agent::DUPLICATE_WINDOW;
use rustix::process::set_parent_process_death_signal;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::scratch::Scratch;
use super::signal::{Sender, SignalSet};
use super::{Signal, guard};

/// A copy of a signal that comes this soon by another way is the same request: one to muster's other
/// process, or from a wrapper that relays Ctrl-C.
const RELAY_WINDOW: Duration = Duration::from_secs(1);

/// Something that happened to muster itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Received {
    /// One of [`Signal::PASSED_ON`].
    Signal {
        signal: Signal,
        is_typed: bool,
    },
    /// A child exited or stopped.
    Child,
    Suspended,
    Resumed,
    GuardDied,
}

pub(crate) struct SignalReceiver {
    direct: SignalDelivery<UnixStream, WithRawSiginfo>,
    /// `None` once the guard is dead.
    guard: Option<UnixStream>,
    is_listening: bool,
    requests: Requests,
}

impl SignalReceiver {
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
        let harmless = [Signal::CHLD, Signal::CONT, Signal::USR1, Signal::USR2].map(Signal::number);
        let direct = SignalDelivery::with_pipe(read, write, WithRawSiginfo, harmless)?;
        Ok(Self { direct, guard: Some(guard), is_listening: false, requests: Requests::default() })
    }

    /// From now on, signals and the guard's death wait here to be read.
    pub(crate) fn listen(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.is_listening, true) {
            return Ok(());
        }
        // signal-hook installs a handler before it gives it anything to do.
        SignalSet::of(guard::relayed_signals()).block_only();
        let handle = self.direct.handle();
        let added =
            guard::relayed_signals().try_for_each(|signal| handle.add_signal(signal.number()));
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
    pub(crate) fn read(&mut self, now: Instant) -> Vec<Received> {
        let direct = self.direct.pending().filter_map(|info| {
            let signal = Signal::try_from(info.si_signo).ok()?;
            Some(Arrival { signal, route: Route::Direct, sender: Sender::of(&info) })
        });
        let mut arrivals: Vec<_> = direct.collect();
        arrivals.extend(self.read_guard());
        let messages = arrivals.into_iter().filter_map(|arrival| match arrival.signal {
            Signal::CHLD => Some(Received::Child),
            Signal::CONT => Some(Received::Resumed),
            // Only the guard's copy is sure to be followed by a SIGCONT.
            Signal::TSTP => (arrival.route == Route::Guard).then_some(Received::Suspended),
            _ if self.requests.is_duplicate(arrival, now) => None,
            signal => {
                Some(Received::Signal { signal, is_typed: arrival.sender == Sender::TERMINAL })
            }
        });
        messages.chain(self.guard.is_none().then_some(Received::GuardDied)).collect()
    }

    fn read_guard(&mut self) -> Vec<Arrival> {
        let mut bytes = Vec::new();
        let result = self.guard.as_ref().map(|mut guard| guard.read_to_end(&mut bytes));
        if !matches!(result, Some(Err(error)) if error.kind() == ErrorKind::WouldBlock) {
            self.guard = None;
        }
        let arrival = |&[signal, sender]: &[[u8; 4]; 2]| {
            let signal = Signal::try_from(i32::from_ne_bytes(signal)).ok()?;
            Some(Arrival {
                signal,
                route: Route::Guard,
                sender: Sender(i32::from_ne_bytes(sender)),
            })
        };
        bytes.as_chunks().0.as_chunks().0.iter().filter_map(arrival).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Direct,
    Guard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Arrival {
    signal: Signal,
    route: Route,
    sender: Sender,
}

/// The first copy of each recent request. One request often arrives as several signals.
#[derive(Default)]
struct Requests(Vec<(Arrival, Instant)>);

impl Requests {
    fn is_duplicate(&mut self, arrival: Arrival, now: Instant) -> bool {
        self.0.retain(|&(_, at)| now - at < RELAY_WINDOW);
        let latest = self.0.iter().rfind(|(first, _)| first.signal == arrival.signal);
        let is_duplicate = latest.is_some_and(|&(first, at)| {
            first != arrival || now - at < DUPLICATE_WINDOW && first.sender != Sender::TERMINAL
        });
        if !is_duplicate {
            self.0.push((arrival, now));
        }
        is_duplicate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a SIGINT so many milliseconds after `first` is the same request.
    fn is_duplicate(first: Sender, second: Sender, route: Route, after: u64) -> bool {
        let (mut requests, now) = (Requests::default(), Instant::now());
        let arrival = |signal, route, sender| Arrival { signal, route, sender };
        assert!(!requests.is_duplicate(arrival(Signal::INT, Route::Guard, first), now));
        assert!(!requests.is_duplicate(arrival(Signal::USR1, Route::Guard, first), now));
        requests
            .is_duplicate(arrival(Signal::INT, route, second), now + Duration::from_millis(after))
    }

    #[test]
    fn copies_of_one_request_count_once() {
        let (timeout, wrapper) = (Sender(7), Sender(8));
        assert!(is_duplicate(timeout, timeout, Route::Guard, 5));
        assert!(is_duplicate(timeout, timeout, Route::Direct, 900));
        assert!(is_duplicate(Sender::TERMINAL, wrapper, Route::Guard, 900));
    }

    #[test]
    fn a_second_request_counts() {
        assert!(!is_duplicate(Sender::TERMINAL, Sender::TERMINAL, Route::Guard, 5));
        assert!(!is_duplicate(Sender(7), Sender(7), Route::Guard, 200));
        assert!(!is_duplicate(Sender(7), Sender(8), Route::Direct, 1_000));
    }
}
