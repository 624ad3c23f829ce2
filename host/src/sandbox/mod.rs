//! Runs a plugin's code: no WASI, a fresh store for each call, and a budget.

mod budget;
mod cache;
mod code;
mod compiler;
mod engine;
mod progress;
mod shortage;
mod stopwatch;
mod v1;
mod view;

use wasmtime::component::Component;
use wasmtime::{Engine, Store};

pub use budget::Usage;
pub use code::Code;
pub use compiler::serve_if_compiler_child;
pub use v1::{detect, plan, prefer};
pub use view::View;

use crate::limits;
use crate::refusal::Refusal;
use budget::{Budget, Overrun};
use shortage::Shortage;
use stopwatch::Stopwatch;

/// What came of one call, and what it cost. `D` is the [`View`]'s reason for a denial.
pub struct Call<T, D> {
    /// The plugin's answer or refusal, if it got as far as either.
    pub reply: Result<Result<T, Refusal>, Failure<D>>,
    pub usage: Usage,
}

/// Why a call ended without an answer.
pub enum Failure<D> {
    /// The plugin asked a question that its view does not allow.
    Denied(D),
    Trapped(Trap),
}

/// Why a plugin's code could not be run to its end.
#[derive(Debug, thiserror::Error)]
pub enum Trap {
    #[error(transparent)]
    Overrun(Overrun),
    #[error("it crashed ({0})")]
    Crashed(String),
    #[error("it could not be compiled: {0}")]
    Uncompilable(String),
    #[error("it could not be run: {0}")]
    Failed(String),
    /// The node is at fault, not the plugin.
    #[error("muster could not run it: {0}")]
    Starved(Shortage),
}

impl From<wasmtime::Error> for Trap {
    fn from(error: wasmtime::Error) -> Self {
        match error.downcast_ref() {
            Some(wasmtime::Trap::OutOfFuel) => Self::Overrun(Overrun::Fuel),
            Some(wasmtime::Trap::StackOverflow) => Self::Overrun(Overrun::Stack),
            Some(trap) => Self::Crashed(trap.to_string()),
            None if Shortage::is_of_memory(&error) => Self::Starved(Shortage::Memory),
            // wasmtime keeps the type of this error to itself.
            None if error.root_cause().to_string().contains("fuel allocated for hostcalls") => {
                Self::Overrun(Overrun::Answer)
            }
            None => match error.downcast() {
                Ok(overrun) => Self::Overrun(overrun),
                Err(error) => Self::Failed(error.root_cause().to_string()),
            },
        }
    }
}

/// The host's side of one call.
struct Session<V> {
    view: V,
    budget: Budget,
    /// The SDKs log a panic or an exception just before the crash.
    last_logged: Option<String>,
}

/// Makes one call in a store of its own.
fn call<T, V: View>(
    code: &Code,
    view: &V,
    enter: impl FnOnce(&mut Store<Session<V>>, &Component) -> wasmtime::Result<Result<T, Refusal>>,
) -> Call<T, V::Denial> {
    let prepared = code.load().and_then(|component| {
        let mut store = fresh_store(component.engine(), view)?;
        // The stopwatch needs a thread, and the built-in plugins are trusted to do without it.
        let stopwatch = (!code.is_built_in()).then(|| Stopwatch::start(&mut store)).transpose()?;
        Ok((component, store, stopwatch))
    });
    let (component, mut store, _stopwatch) = match prepared {
        Ok(prepared) => prepared,
        Err(trap) => return Call { reply: Err(Failure::Trapped(trap)), usage: Usage::default() },
    };
    let reply = enter(&mut store, component).map_err(|error| {
        match (error.downcast().map_err(Trap::from), &store.data().last_logged) {
            (Ok(denial), _) => Failure::Denied(denial),
            (Err(Trap::Crashed(how)), Some(line)) => {
                Failure::Trapped(Trap::Crashed(format!("{how}, after: {line}")))
            }
            (Err(trap), _) => Failure::Trapped(trap),
        }
    });
    let fuel = Usage::LIMIT.fuel - store.get_fuel().unwrap_or_default();
    Call { reply, usage: Usage { fuel, memory: store.data().budget.memory() } }
}

fn fresh_store<V: View>(engine: &Engine, view: &V) -> Result<Store<Session<V>>, Trap> {
    let session = Session { view: view.clone(), budget: Budget::default(), last_logged: None };
    let mut store = Store::new(engine, session);
    store.limiter(|session| &mut session.budget);
    store.set_fuel(Usage::LIMIT.fuel)?;
    store.set_hostcall_fuel(limits::INPUT_BYTES);
    Ok(store)
}
