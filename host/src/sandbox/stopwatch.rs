//! A limit on processor time, for the few instructions that take far longer than their fuel says.
//!
//! Unlike the clock, processor time does not run while the machine is busy or a driver is slow.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use wasmtime::{Store, UpdateDeadline};

use super::budget::{Overrun, PROCESSOR_SECONDS};
use super::{Shortage, Trap};

const TICK: Duration = Duration::from_millis(100);

/// While it lives, the store's code is interrupted at each tick to have its time checked.
pub struct Stopwatch {
    _running: Sender<()>,
}

impl Stopwatch {
    pub fn start<T>(store: &mut Store<T>) -> Result<Self, Trap> {
        let seconds = || clock_gettime(ClockId::ThreadCPUTime).tv_sec;
        let deadline = seconds() + PROCESSOR_SECONDS;
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |_| match seconds() < deadline {
            true => Ok(UpdateDeadline::Continue(1)),
            false => Err(Overrun::Time.into()),
        });
        let (engine, (running, stopped)) = (store.engine().clone(), mpsc::channel());
        let tick = move || {
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                engine.increment_epoch();
            }
        };
        let thread = thread::Builder::new().spawn(tick);
        thread.map_err(|error| Trap::Starved(Shortage::Threads(error)))?;
        Ok(Self { _running: running })
    }
}
