//! Version 1 of the contract. The types generated from `wit/` go no further than this module.

mod convert;
mod questions;

use wasmtime::component::{HasSelf, Linker};

use super::{Code, Reply, Session, Trap, engine, fresh_store};
use crate::contract::{Detection, Launch, Layout, Preferences, Request, Topology};
use crate::plugin::Permit;
use convert::Convert;

mod platform {
    wasmtime::component::bindgen!({ world: "platform", imports: { default: trappable } });
}

mod framework {
    wasmtime::component::bindgen!({
        world: "framework",
        imports: { default: trappable },
        with: {
            "muster:plugin/types": super::platform::muster::plugin::types,
            "muster:plugin/surroundings": super::platform::muster::plugin::surroundings,
        },
    });
}

mod wit {
    pub use super::framework::muster::plugin::framework_types::{
        Launch, Layout, Preferences, Slot, Worker,
    };
    pub use super::platform::muster::plugin::platform_types::{Absence, Answer, Detection};
    pub use super::platform::muster::plugin::surroundings::{self, DeviceKind, Devices};
    pub use super::platform::muster::plugin::types::*;
}

/// The questions about the node are all that a plugin can import.
fn linker() -> Result<Linker<Session>, Trap> {
    let mut linker = Linker::new(engine()?);
    wit::surroundings::add_to_linker::<_, HasSelf<_>>(&mut linker, |session| session)?;
    Ok(linker)
}

pub fn detect(code: &Code, permit: &Permit, request: Request) -> Reply<Detection> {
    let mut store = fresh_store(permit)?;
    let plugin = platform::Platform::instantiate(&mut store, code.component()?, &linker()?)?;
    Ok(plugin.call_detect(&mut store, &request.convert())?.convert())
}

pub fn prefer(
    code: &Code,
    permit: &Permit,
    request: Request,
    topology: Topology,
) -> Reply<Preferences> {
    let mut store = fresh_store(permit)?;
    let plugin = framework::Framework::instantiate(&mut store, code.component()?, &linker()?)?;
    Ok(plugin.call_prefer(&mut store, &request.convert(), &topology.convert())?.convert())
}

pub fn plan(code: &Code, permit: &Permit, request: Request, layout: Layout) -> Reply<Launch> {
    let mut store = fresh_store(permit)?;
    let plugin = framework::Framework::instantiate(&mut store, code.component()?, &linker()?)?;
    Ok(plugin.call_plan(&mut store, &request.convert(), &layout.convert())?.convert())
}
