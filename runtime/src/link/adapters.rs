//! One member's end of the link, with and without a thread of its own.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use muster_engine::net::{self, SocketEndpoint};

use super::translator::Translator;
use super::{Meeting, News, Report};

/// One member's end of the link. Call [`Self::turn`] when it can be read, and at its deadline.
pub struct Station {
    endpoint: SocketEndpoint,
    translator: Translator,
}

impl Station {
    /// Begins the roll call.
    pub fn new(meeting: Meeting) -> io::Result<Self> {
        let endpoint = SocketEndpoint::new(meeting.into_config(), None)?;
        Ok(Self { endpoint, translator: Translator::default() })
    }

    /// When the next turn is due if nothing comes.
    pub fn deadline(&self) -> Option<Instant> {
        self.endpoint.deadline()
    }

    /// Does what can be done without waiting, and gives the news.
    pub fn turn(&mut self) -> Vec<News> {
        self.translator.news(self.endpoint.turn())
    }

    /// Tells the hub. After [`Report::Trouble`] and [`Report::Done`], a verdict is sure to come.
    /// Take a turn afterwards.
    pub fn report(&mut self, report: Report) {
        self.endpoint.send(self.translator.report(report));
    }

    /// Sends a parcel to member 0, or from member 0 to every other member.
    pub fn post(&mut self, parcel: Vec<u8>) {
        self.endpoint.send(self.translator.parcel(parcel));
    }

    /// Whether the last verdict has come, and others may still need this station to hear it.
    pub fn is_needed(&self) -> bool {
        self.endpoint.needed_until().is_some()
    }
}

impl AsFd for Station {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.as_fd()
    }
}

/// A member's link to the others. It can be read when there is news, and nothing in it blocks.
///
/// Dropping it after the last verdict waits briefly until the others have that too. Dropping it
/// earlier makes this member lost to them.
pub struct Link {
    link: RefCell<net::Link>,
    translator: RefCell<Translator>,
    /// A duplicate of the link's descriptor, which could not be lent out of the cell.
    ready: OwnedFd,
}

impl Link {
    /// Begins the roll call.
    pub fn open(meeting: Meeting) -> io::Result<Self> {
        let link = net::Link::open(meeting.into_config(), None)?;
        let ready = link.fd().expect("an opened link has a descriptor").try_clone_to_owned()?;
        Ok(Self { link: link.into(), translator: RefCell::default(), ready })
    }

    /// See [`Station::report`].
    pub fn report(&self, report: Report) {
        self.link.borrow_mut().send(self.translator.borrow().report(report));
    }

    /// See [`Station::post`].
    pub fn post(&self, parcel: Vec<u8>) {
        self.link.borrow_mut().send(self.translator.borrow().parcel(parcel));
    }

    /// All that has come, in order.
    pub fn news(&self) -> Vec<News> {
        self.translator.borrow_mut().news(self.link.borrow_mut().receive())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}
