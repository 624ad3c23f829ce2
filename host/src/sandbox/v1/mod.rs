//! Version 1 of the contract. The types generated from `wit/` go no further than this module.

mod convert;
mod questions;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};

use super::{Call, Code, Session, View, call};
use crate::contract::{Detection, Launch, Layout, Preferences, Request, Topology};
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
fn linker<V: View>(engine: &Engine) -> wasmtime::Result<Linker<Session<V>>> {
    let mut linker = Linker::new(engine);
    wit::surroundings::add_to_linker::<_, HasSelf<_>>(&mut linker, |session| session)?;
    Ok(linker)
}

pub fn detect<V: View>(code: &Code, view: &V, request: Request) -> Call<Detection, V::Denial> {
    call(code, view, |store, component| {
        let linker = linker(component.engine())?;
        let plugin = platform::Platform::instantiate(&mut *store, component, &linker)?;
        Ok(plugin.call_detect(store, &request.convert())?.convert())
    })
}

pub fn prefer<V: View>(
    code: &Code,
    view: &V,
    request: Request,
    topology: Topology,
) -> Call<Preferences, V::Denial> {
    call(code, view, |store, component| {
        let linker = linker(component.engine())?;
        let plugin = framework::Framework::instantiate(&mut *store, component, &linker)?;
        Ok(plugin.call_prefer(store, &request.convert(), &topology.convert())?.convert())
    })
}

pub fn plan<V: View>(
    code: &Code,
    view: &V,
    request: Request,
    layout: Layout,
) -> Call<Launch, V::Denial> {
    call(code, view, |store, component| {
        let linker = linker(component.engine())?;
        let plugin = framework::Framework::instantiate(&mut *store, component, &linker)?;
        Ok(plugin.call_plan(store, &request.convert(), &layout.convert())?.convert())
    })
}
