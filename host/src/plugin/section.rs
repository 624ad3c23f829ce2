//! Finds a plugin's manifest without running the plugin. The build script shares this file.

use wasmparser::{Parser, Payload};

const NAME: &str = "muster-manifest";

/// The text of the one manifest section in a component or the modules within it.
pub fn manifest_text(component: &[u8]) -> Result<&str, String> {
    let mut sections = Vec::new();
    for payload in Parser::new(0).parse_all(component) {
        if let Payload::CustomSection(section) = payload.map_err(|error| error.to_string())?
            && section.name() == NAME
        {
            sections.push(section.data());
        }
    }
    match sections[..] {
        [text] => str::from_utf8(text).map_err(|_| "its manifest is not UTF-8".into()),
        _ => Err(format!("it has {} `{NAME}` sections instead of one", sections.len())),
    }
}
