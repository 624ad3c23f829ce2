//! Configuration files, and `--grant`.
#![no_main]
#![expect(dead_code, reason = "only the parsers of these modules are used")]

#[path = "../../host/src/configuration/document.rs"]
mod document;
#[path = "../../host/src/plugin/grant.rs"]
mod grant;
#[path = "../../host/src/plugin/manifest.rs"]
mod manifest;
#[path = "../../host/src/plugin/outline.rs"]
mod outline;
#[path = "../../host/src/configuration/setting.rs"]
mod setting;
#[path = "../../host/src/toml_text.rs"]
mod toml_text;

mod plugin {
    pub use crate::grant::{Digest, Grant, Permission};
    pub use crate::manifest::Summary;
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut grants = Vec::from_iter(text.parse::<plugin::Grant>().ok());
    if let Ok(document) = document::Document::parse(text) {
        let env = clap::Arg::new("env").long("env").value_name("NAME=VALUE");
        let seed = clap::Arg::new("seed").long("seed").value_parser(clap::value_parser!(u32));
        _ = document.options(&clap::Command::new("muster").no_binary_name(true).args([env, seed]));
        grants.extend(document.plugin.iter().filter_map(document::PluginEntry::pin));
    }
    for grant in grants {
        assert_eq!(grant.to_string().parse(), Ok(grant));
    }
});
