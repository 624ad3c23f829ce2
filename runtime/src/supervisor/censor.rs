//! Lets a closure stand where the engine takes a plain function.
//!
//! The engine's supervisor can move between threads, so it cannot hold a closure that is not `Send`.
//! But it calls its redactor only on its caller's thread, so the closure waits in a thread-local.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

type Closure = dyn Fn(&str) -> String;

thread_local! {
    static CURRENT: RefCell<Option<Weak<Closure>>> = const { RefCell::new(None) };
}

/// Owns the closure that [`apply`] calls. It is not `Send`, which keeps its holder on this thread.
#[derive(Default)]
pub(super) struct Censor(Option<Rc<Closure>>);

impl Censor {
    pub(super) fn set(&mut self, closure: impl Fn(&str) -> String + 'static) {
        CURRENT.set(Some(Rc::downgrade(self.0.insert(Rc::new(closure)))));
    }
}

/// Censors `text` with this thread's closure, if there is one.
pub(super) fn apply(text: &str) -> String {
    let closure = CURRENT.with_borrow(|current| current.as_ref()?.upgrade());
    closure.map_or_else(|| text.to_owned(), |closure| closure(text))
}
