//! The options of a job whose nodes may change: a range of sizes, spares, replacements or a store.

use std::ops::RangeInclusive;

use muster_sdk::{Refusal, Request};

use crate::Variable;

/// The values of `--rdzv-backend` under which the nodes find each other through a store.
pub const STORES: [&str; 3] = ["etcd", "etcd-v2", "kubernetes"];

/// Whether the nodes meet through a store, and so need no address for node 0.
pub fn has_store(request: &Request) -> bool {
    request.option("rdzv-backend").is_some_and(|backend| STORES.contains(&backend))
}

/// Reads `N` or `MIN:MAX`.
pub fn node_range(nodes: &Variable) -> Result<RangeInclusive<u32>, Refusal> {
    let Some((least, most)) = nodes.value.split_once(':') else {
        return nodes.count().map(|count| count..=count);
    };
    let count = |text: &str| Variable { value: text.into(), ..nodes.clone() }.count();
    let range = count(least)?..=count(most)?;
    if range.is_empty() {
        return Err(nodes.refuse("has its minimum above its maximum", "Write it as MIN:MAX."));
    }
    Ok(range)
}

/// How many nodes to expect where the platform has no count of its own.
pub fn most_nodes(nodes: &Variable) -> Result<u32, Refusal> {
    node_range(nodes).map(|range| *range.end())
}

/// Whether `nodes` allows more than one size.
pub fn is_range(nodes: &Variable) -> bool {
    node_range(nodes).is_ok_and(|range| range.start() < range.end())
}

/// Whether more nodes may come than `nodes` counts. Those wait as spares, whatever their number.
pub fn takes_extra_nodes(request: &Request, nodes: &Variable) -> bool {
    is_range(nodes) || has_store(request)
}

/// Whether the job's nodes may change. `nodes` is what the user gave for their number.
pub fn is_elastic(request: &Request, nodes: Option<&Variable>) -> bool {
    let exceeds = |option, default: f64| {
        let number = request.option(option).map(|it| it.trim_end_matches(char::is_alphabetic));
        number.is_some_and(|number| number.parse().is_ok_and(|number: f64| number > default))
    };
    nodes.is_some_and(is_range)
        || has_store(request)
        || exceeds("spare-nodes", 0.0)
        || exceeds("node-multiple", 1.0)
        || exceeds("replace-timeout", 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_runs_upwards_from_1() {
        let read = |text| node_range(&Variable::new("PET_NNODES", text).unwrap()).ok();
        assert_eq!(["3", "3:3", "1:4"].map(read), [Some(3..=3), Some(3..=3), Some(1..=4)]);
        for text in ["0:2", "4:1", "1:", ":2", "1:2:3", "1:65537"] {
            assert_eq!(read(text), None, "{text}");
        }
    }

    #[test]
    fn an_option_at_its_default_leaves_the_job_fixed() {
        for (option, fixed, elastic) in [
            ("spare-nodes", "0", "1"),
            ("node-multiple", "1", "2"),
            ("replace-timeout", "0s", "0.5m"),
            ("rdzv-backend", "c10d", "etcd"),
        ] {
            let with = |value: &str| {
                let options = vec![(option.into(), value.into())];
                is_elastic(&Request { options, ..Request::default() }, None)
            };
            assert_eq!([fixed, elastic].map(with), [false, true], "{option}");
        }
    }
}
