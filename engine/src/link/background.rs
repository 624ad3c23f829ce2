//! A station on a thread of its own.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Blame, Cause, Meeting, News, Order, Paragraph, Report, Station, Verdict};

/// How often a station that is about to close is asked whether it may.
const CLOSING_POLL: Duration = Duration::from_millis(50);

enum Errand {
    /// With the moment at which it was made.
    Report(Report, Instant),
    Post(Vec<u8>),
}

/// A member's link to the others. It can be read when there is news, and nothing in it blocks.
///
/// Dropping it after the last verdict waits briefly until the others have that too. Dropping it
/// earlier makes this member lost to them.
pub struct Link {
    /// `None` tells the thread to end.
    errands: Option<Sender<Errand>>,
    news: Receiver<News>,
    bell: Bell,
    thread: Option<JoinHandle<()>>,
}

impl Link {
    /// Begins the roll call.
    pub fn open(meeting: Meeting) -> io::Result<Self> {
        let station = Station::new(meeting)?;
        let ((errands, errands_out), (news_in, news)) = (mpsc::channel(), mpsc::channel());
        let (bell, far_bell) = Bell::pair()?;
        let thread = thread::Builder::new()
            .name("link".into())
            .spawn(move || serve(station, &errands_out, &news_in, &far_bell))?;
        Ok(Self { errands: Some(errands), news, bell, thread: Some(thread) })
    }

    /// See [`Station::report`].
    pub fn report(&self, report: Report) {
        self.send(Errand::Report(report, Instant::now()));
    }

    /// See [`Station::post`].
    pub fn post(&self, parcel: Vec<u8>) {
        self.send(Errand::Post(parcel));
    }

    /// All that has come, in order.
    pub fn news(&self) -> Vec<News> {
        self.bell.silence();
        let mut news = Vec::new();
        loop {
            match self.news.try_recv() {
                Ok(item) => news.push(item),
                Err(TryRecvError::Empty) => return news,
                // The thread has panicked, and nobody must wait for it.
                Err(TryRecvError::Disconnected) => {
                    let cause =
                        Cause::Aborted(Paragraph::new("the link to the other nodes failed"));
                    let verdict = Verdict::outright(Blame { member: None, cause });
                    news.push(News::Order(Order::Verdict(verdict)));
                    return news;
                }
            }
        }
    }

    fn send(&self, errand: Errand) {
        if self.errands.as_ref().is_some_and(|errands| errands.send(errand).is_ok()) {
            self.bell.ring();
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.0.as_fd()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.errands = None;
        self.bell.ring();
        // A panic there has been printed already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn serve(mut station: Station, errands: &Receiver<Errand>, news: &Sender<News>, bell: &Bell) {
    loop {
        bell.silence();
        let is_closing = run_errands(&mut station, errands);
        let items = station.turn();
        if !items.is_empty() && items.into_iter().all(|item| news.send(item).is_ok()) {
            bell.ring();
        }
        if is_closing && !station.is_needed() {
            return;
        }
        let left = station.deadline().map(|at| at.saturating_duration_since(Instant::now()));
        let left = left.into_iter().chain(is_closing.then_some(CLOSING_POLL)).min();
        let mut fds = [PollFd::new(&station, PollFlags::IN), PollFd::new(&bell.0, PollFlags::IN)];
        // Whatever ends the wait, the next turn finds what there is to do.
        let _ = poll(&mut fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
    }
}

/// Gives whether the link has been dropped.
fn run_errands(station: &mut Station, errands: &Receiver<Errand>) -> bool {
    loop {
        match errands.try_recv() {
            Ok(Errand::Report(Report::Trouble { cause, age }, made)) => {
                station.report(Report::Trouble { cause, age: age + made.elapsed() });
            }
            Ok(Errand::Report(report, _)) => station.report(report),
            Ok(Errand::Post(parcel)) => station.post(parcel),
            Err(error) => return error == TryRecvError::Disconnected,
        }
    }
}

/// One of two ends, each of which can wake whoever polls the other.
struct Bell(UnixStream);

impl Bell {
    fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        one.set_nonblocking(true)?;
        other.set_nonblocking(true)?;
        Ok((Self(one), Self(other)))
    }

    fn ring(&self) {
        // If it is full, it is ringing already.
        let _ = (&self.0).write(&[0]);
    }

    fn silence(&self) {
        while matches!((&self.0).read(&mut [0; 256]), Ok(256)) {}
    }
}
