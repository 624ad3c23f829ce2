//! Snapshots and the one in a case, their encodings, and the search for secrets in them.
#![no_main]
#![expect(dead_code, unused_imports, reason = "only the parsers of these modules are used")]

#[path = "../../host/src/contract/mod.rs"]
mod contract;
#[path = "../../host/src/limits.rs"]
mod limits;
#[path = "../../host/src/refusal.rs"]
mod refusal;
#[path = "../../host/src/secrets/mod.rs"]
mod secrets;
#[path = "../../host/src/surroundings/mod.rs"]
mod surroundings;
#[path = "../../host/src/text.rs"]
mod text;
#[path = "../../host/src/wildcard.rs"]
mod wildcard;

use surroundings::{Snapshot, Surroundings};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(text) = text::decode(bytes) else { return };
    let case = serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default();
    let text = case.get("snapshot").map_or(text, ToString::to_string);
    let Ok(mut node) = Snapshot::parse(&text) else { return };
    for path in node.files.keys() {
        _ = (node.read_file(path), node.list_directory(path), node.variables(path));
        assert!(!text::printable(path).contains(char::is_control));
    }
    node.mask_secrets(node.secrets(), &[]);
    assert_eq!(Snapshot::parse(&serde_json::to_string(&node).unwrap()), Ok(node));
});
