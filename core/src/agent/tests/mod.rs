//! An agent in a job of one, with its real endpoint and coordinator, and made-up workers.

mod exits;
mod hangs;
mod node;
mod properties;
mod rounds;
mod signals;
