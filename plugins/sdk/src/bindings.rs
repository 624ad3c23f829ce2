//! The generated side of the contract, and the macros that tie a plugin's type to it.
#![allow(missing_docs, clippy::all)]

pub mod platform {
    wit_bindgen::generate!({
        world: "platform",
        additional_derives: [PartialEq, Eq],
        pub_export_macro: true,
        export_macro_name: "export_platform",
        default_bindings_module: "muster_sdk::bindings::platform",
    });
}

pub mod framework {
    wit_bindgen::generate!({
        world: "framework",
        additional_derives: [PartialEq, Eq],
        pub_export_macro: true,
        export_macro_name: "export_framework",
        default_bindings_module: "muster_sdk::bindings::framework",
        with: {
            "muster:plugin/types@1.1.0": crate::bindings::platform::muster::plugin::types,
            "muster:plugin/surroundings@1.1.0": crate::bindings::platform::muster::plugin::surroundings,
        },
    });
}

use std::marker::PhantomData;

use crate::surroundings::Host;
use crate::{Detection, Launch, Layout, Preferences, Refusal, Request, Surroundings, Topology};

/// Gives a plugin's type the host as its surroundings.
pub struct Exported<T>(PhantomData<T>);

impl<T: crate::Platform> platform::Guest for Exported<T> {
    fn detect(request: Request) -> Result<Detection, Refusal> {
        log_panics();
        T::detect(&Host, &request)
    }
}

impl<T: crate::Framework> framework::Guest for Exported<T> {
    fn prefer(request: Request, topology: Topology) -> Result<Preferences, Refusal> {
        log_panics();
        T::prefer(&Host, &request, &topology)
    }

    fn plan(request: Request, layout: Layout) -> Result<Launch, Refusal> {
        log_panics();
        T::plan(&Host, &request, &layout)
    }
}

/// There is no stderr. The host shows the last line logged before a crash.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| Host.log(&panic.to_string().replace('\n', " "))));
}

/// Makes a type that implements [`Platform`](crate::Platform) this crate's plugin.
#[macro_export]
macro_rules! platform {
    ($plugin:ty) => {
        $crate::export_plugin!($plugin, platform, export_platform);
    };
}

/// Makes a type that implements [`Framework`](crate::Framework) this crate's plugin.
#[macro_export]
macro_rules! framework {
    ($plugin:ty) => {
        $crate::export_plugin!($plugin, framework, export_framework);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty, $world:ident, $export:ident) => {
        #[cfg(target_arch = "wasm32")]
        const _: () = {
            type Plugin = $crate::bindings::Exported<$plugin>;
            $crate::bindings::$world::$export!(Plugin);

            const TEXT: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.toml"));
            #[unsafe(link_section = "muster-manifest")]
            static MANIFEST: [u8; TEXT.len()] = *TEXT.first_chunk().unwrap();
        };

        // Native builds export nothing, and would otherwise call the whole plugin dead code.
        #[cfg(not(target_arch = "wasm32"))]
        const _: () = {
            const fn exportable<T: $crate::bindings::$world::Guest>() {}
            exportable::<$crate::bindings::Exported<$plugin>>()
        };
    };
}
