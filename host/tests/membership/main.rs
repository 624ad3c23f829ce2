//! Jobs whose nodes may change. The cases in `tests/cases/membership` hold their plans.

mod options;
mod rounds;
#[path = "../support/mod.rs"]
mod support;
