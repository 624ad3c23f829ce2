//! The stores that can hold a job's record. They move it, and decide nothing.

use muster_core::protocol::{StoreAnswer, StoreError, StoreRequest};

/// One job's place in a store.
pub trait Store: Send {
    /// Carries out one request. It blocks, but only for the time limit that the store was given.
    fn call(&mut self, request: &StoreRequest) -> Result<StoreAnswer, StoreError>;
}
