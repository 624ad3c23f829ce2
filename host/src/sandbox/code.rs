//! A plugin's native code: built in, cached, or compiled on first use.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use wasmtime::Engine;
use wasmtime::component::Component;

use super::cache::Entry;
use super::{Shortage, Trap, engine};
use crate::limits;

/// The compiler takes no fuel, so a file made to keep it busy is given up on.
const COMPILE_LIMIT: Duration = Duration::from_secs(600);
/// How long to wait for another muster, which may be stopped or stuck, before doing its work too.
const WAIT_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

const TARGET: &str = env!("MUSTER_TARGET");

static BUILT_IN: LazyLock<wasmtime::Result<Engine>> =
    LazyLock::new(|| Engine::new(&engine::config(TARGET)?));
/// Its code can be interrupted, for the stopwatch.
static PORTABLE: LazyLock<wasmtime::Result<Engine>> =
    LazyLock::new(|| Engine::new(engine::config(TARGET)?.epoch_interruption(true)));

fn ready(engine: &'static wasmtime::Result<Engine>) -> Result<&'static Engine, Trap> {
    engine.as_ref().map_err(|error| Trap::Failed(format!("{error:#}")))
}

pub struct Code {
    form: Form,
    component: OnceCell<Component>,
}

enum Form {
    Precompiled(&'static [u8]),
    Portable(Portable),
}

struct Portable {
    component: Arc<[u8]>,
    digest: String,
    /// The plugin, for messages.
    label: String,
}

impl Code {
    /// # Safety
    ///
    /// The bytes run as native code, so they must be what wasmtime compiled, unaltered.
    pub unsafe fn precompiled(bytes: &'static [u8]) -> Self {
        Self { form: Form::Precompiled(bytes), component: OnceCell::new() }
    }

    /// WebAssembly from anyone. Its digest names it in the cache.
    pub fn portable(component: Vec<u8>, digest: &str, label: String) -> Self {
        let portable = Portable { component: component.into(), digest: digest.into(), label };
        Self { form: Form::Portable(portable), component: OnceCell::new() }
    }

    pub fn is_built_in(&self) -> bool {
        matches!(self.form, Form::Precompiled(_))
    }

    /// Compiling starts threads, which stay.
    pub fn load(&self) -> Result<&Component, Trap> {
        if let Some(component) = self.component.get() {
            return Ok(component);
        }
        let component = match &self.form {
            // SAFETY: the constructor's caller vouched for the bytes.
            Form::Precompiled(bytes) => unsafe { Component::deserialize(ready(&BUILT_IN)?, bytes) },
            Form::Portable(portable) => {
                let native = portable.native()?;
                // SAFETY: the bytes come straight from the compiler, or intact from a cache that
                // no other user can write.
                unsafe { Component::deserialize(ready(&PORTABLE)?, native) }
            }
        }?;
        Ok(self.component.get_or_init(|| component))
    }
}

impl Portable {
    fn native(&self) -> Result<Vec<u8>, Trap> {
        let mut settings = DefaultHasher::new();
        ready(&PORTABLE)?.precompile_compatibility_hash().hash(&mut settings);
        let uncached = |error| {
            let remedy = "Set MUSTER_CACHE_DIR to a directory with room that you alone can write.";
            tracing::warn!("{} is compiled at every start: {error}\n{remedy}", self.label);
        };
        let entry = match Entry::locate(&format!("{}-{:016x}", self.digest, settings.finish())) {
            Ok(entry) => entry,
            Err(error) => return self.compile().inspect(|_| uncached(error)),
        };

        let mut progress =
            Progress::new(format!("waiting for another muster to compile {}", self.label));
        let _turn = loop {
            if let Some(native) = entry.read() {
                return Ok(native);
            }
            match entry.try_take_turn() {
                Some(turn) => break Some(turn),
                None if progress.tick() > WAIT_LIMIT => break None,
                None => thread::sleep(POLL),
            }
        };
        // Another may have finished between the look and the lock.
        if let Some(native) = entry.read() {
            return Ok(native);
        }
        let native = self.compile()?;
        entry.write(&native).unwrap_or_else(uncached);
        Ok(native)
    }

    fn compile(&self) -> Result<Vec<u8>, Trap> {
        tracing::debug!("compiling {}", self.label);
        let (engine, component) = (ready(&PORTABLE)?, Arc::clone(&self.component));
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new()
            .spawn(move || sender.send(engine.precompile_component(&component)))
            .map_err(|error| Trap::Starved(Shortage::Threads(error)))?;

        let size = limits::describe(self.component.len());
        let mut progress = Progress::new(format!("compiling {} ({size})", self.label));
        let cause = loop {
            match receiver.recv_timeout(POLL) {
                Ok(Ok(native)) => return Ok(native),
                Ok(Err(error)) if Shortage::is_of_memory(&error) => return Err(error.into()),
                Ok(Err(error)) => break error.root_cause().to_string(),
                Err(RecvTimeoutError::Disconnected) => break "the compiler crashed".into(),
                Err(RecvTimeoutError::Timeout) if progress.tick() > COMPILE_LIMIT => {
                    break format!("it took over {} s", COMPILE_LIMIT.as_secs());
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        };
        Err(Trap::Uncompilable(cause))
    }
}

/// Says what is taking so long: first after a second, then every ten.
struct Progress {
    activity: String,
    started: Instant,
    next: Duration,
}

impl Progress {
    fn new(activity: String) -> Self {
        Self { activity, started: Instant::now(), next: Duration::from_secs(1) }
    }

    /// Gives the time so far.
    fn tick(&mut self) -> Duration {
        let elapsed = self.started.elapsed();
        if elapsed >= self.next {
            tracing::info!("{}: {} s so far", self.activity, elapsed.as_secs());
            self.next = elapsed + Duration::from_secs(10);
        }
        elapsed
    }
}
