//! A plugin's native code: built in, cached, or compiled on first use.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use wasmtime::Engine;
use wasmtime::component::Component;

use super::cache::Entry;
use super::progress::{POLL, Progress};
use super::{Trap, compiler, engine};

/// How long to wait for another muster, which may be stopped or stuck, before doing its work too.
const WAIT_LIMIT: Duration = Duration::from_secs(120);

const TARGET: &str = env!("MUSTER_TARGET");

static BUILT_IN: LazyLock<wasmtime::Result<Engine>> =
    LazyLock::new(|| Engine::new(&engine::config(TARGET)?));
/// Its code can be interrupted, for the stopwatch.
static PORTABLE: LazyLock<wasmtime::Result<Engine>> =
    LazyLock::new(|| Engine::new(engine::config(TARGET)?.epoch_interruption(true)));

fn ready(engine: &'static wasmtime::Result<Engine>) -> Result<&'static Engine, Trap> {
    engine.as_ref().map_err(|error| Trap::Failed(format!("{error:#}")))
}

pub(super) fn portable_engine() -> Result<&'static Engine, Trap> {
    ready(&PORTABLE)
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

    /// Puts the native code where every user of this machine finds it.
    pub fn share(&self) -> Result<(), Trap> {
        let Form::Portable(portable) = &self.form else { return Ok(()) };
        let (key, native) = (portable.key()?, portable.native()?);
        if let Err(error) = Entry::write_shared(&key, &native) {
            tracing::warn!("each user will compile {} at its first use: {error}", portable.label);
        }
        Ok(())
    }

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
        let key = self.key()?;
        if let Some(native) = Entry::read_shared(&key) {
            return Ok(native);
        }
        let uncached = |error| {
            let remedy = "Set MUSTER_CACHE_DIR to a directory with room that you alone can write.";
            tracing::warn!("{} is compiled at every start: {error}\n{remedy}", self.label);
        };
        let entry = match Entry::locate(&key) {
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
        // Another muster may have compiled the plugin before this one got the lock.
        if let Some(native) = entry.read() {
            return Ok(native);
        }
        let native = self.compile()?;
        entry.write(&native).unwrap_or_else(uncached);
        Ok(native)
    }

    fn compile(&self) -> Result<Vec<u8>, Trap> {
        compiler::compile(&self.component, &self.label)
    }

    /// Names this plugin and this muster's compiler.
    fn key(&self) -> Result<String, Trap> {
        let mut settings = DefaultHasher::new();
        portable_engine()?.precompile_compatibility_hash().hash(&mut settings);
        Ok(format!("{}-{:016x}", self.digest, settings.finish()))
    }
}
