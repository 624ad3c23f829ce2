//! The schemas in `docs/schemas` are generated, so they can fall behind.

mod support;

use std::fs;

#[test]
fn the_published_schemas_are_those_of_this_muster() {
    for format in
        ["snapshot", "plan", "case", "report", "configuration", "event", "status", "stacks"]
    {
        let file = format!("docs/schemas/{format}.json");
        let published = fs::read_to_string(support::repository().join(&file)).unwrap_or_default();
        let current = support::finish(&mut support::muster(&["schema", format])).exited(0).stdout;
        assert!(published == current, "it is stale; run: cargo run schema {format} > {file}");
    }
}
