//! Runs a plugin's code: no WASI, a fresh store for each call, and a budget.

mod budget;
mod engine;
mod v1;

use std::cell::OnceCell;
use std::sync::LazyLock;

use wasmtime::component::Component;
use wasmtime::{Engine, Store};

pub use v1::{detect, plan, prefer};

use crate::limits;
use crate::plugin::{Denial, Permit};
use crate::refusal::Refusal;
use budget::{Budget, Overrun};

/// A plugin's answer or refusal, unless it came to grief.
pub type Reply<T> = Result<Result<T, Refusal>, Trap>;

/// Why a call ended without an answer.
#[derive(Debug, thiserror::Error)]
pub enum Trap {
    #[error(transparent)]
    Denied(Denial),
    #[error(transparent)]
    Overrun(Overrun),
    #[error("it crashed ({0})")]
    Crashed(wasmtime::Trap),
    #[error("it could not be run: {0}")]
    Failed(String),
}

impl From<wasmtime::Error> for Trap {
    fn from(error: wasmtime::Error) -> Self {
        match error.downcast_ref() {
            Some(wasmtime::Trap::OutOfFuel) => Self::Overrun(Overrun::Fuel),
            Some(wasmtime::Trap::StackOverflow) => Self::Overrun(Overrun::Stack),
            Some(trap) => Self::Crashed(*trap),
            None => (error.downcast().map(Self::Denied))
                .or_else(|error| error.downcast().map(Self::Overrun))
                .unwrap_or_else(|error| Self::Failed(error.root_cause().to_string())),
        }
    }
}

/// A plugin's native code, loaded on first use.
pub struct Code {
    precompiled: &'static [u8],
    component: OnceCell<Component>,
}

impl Code {
    /// # Safety
    ///
    /// The bytes run as native code, so they must be what wasmtime compiled, unaltered.
    pub unsafe fn precompiled(bytes: &'static [u8]) -> Self {
        Self { precompiled: bytes, component: OnceCell::new() }
    }

    fn component(&self) -> Result<&Component, Trap> {
        if let Some(component) = self.component.get() {
            return Ok(component);
        }
        // SAFETY: the constructor's caller vouched for the bytes.
        let component = unsafe { Component::deserialize(engine()?, self.precompiled) }?;
        Ok(self.component.get_or_init(|| component))
    }
}

fn engine() -> Result<&'static Engine, Trap> {
    static ENGINE: LazyLock<wasmtime::Result<Engine>> =
        LazyLock::new(|| engine::new(env!("MUSTER_TARGET")));
    ENGINE.as_ref().map_err(|error| Trap::Failed(format!("{error:#}")))
}

/// The host's side of one call.
struct Session {
    permit: Permit,
    budget: Budget,
}

fn fresh_store(permit: &Permit) -> Result<Store<Session>, Trap> {
    let mut store =
        Store::new(engine()?, Session { permit: permit.clone(), budget: Budget::default() });
    store.limiter(|session| &mut session.budget);
    store.set_fuel(budget::FUEL)?;
    store.set_hostcall_fuel(limits::INPUT_BYTES);
    Ok(store)
}
