//! The parsers of files and flags, on generated and damaged text.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::{Args, FromArgMatches};
use muster_engine::output::Stream;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use serde_json::json;

use crate::configuration::Document;
use crate::conformance::Case;
use crate::contract::is_host_name;
use crate::options::{Choices, WorkerCount};
use crate::plugin::{Digest, Grant, Manifest, PluginFile};
use crate::secrets::Secrets;
use crate::surroundings::{Snapshot, Surroundings};
use crate::text;

const COMPONENT: &[u8] = include_bytes!("../dist/framework-none.wasm");
const CASE: &str = r#"{"args": ["-n2"], "expect": {"worker_env": {"0": {"A": null}}},
    "snapshot": {"version": 1, "hostname": "n", "cpus": 2, "files": {"/a/b": "c"}}}"#;
const MANIFEST: &str = "name = 'a'\nversion = '1.0'\nkind = 'platform'\ndescription = ''
    reads = { variables = ['A_*'], paths = ['${A_DIR}/b'] }\nsets.files = ['/c/d']";

/// The text with a few bytes taken out, and a few that mean something put in.
fn damaged(text: &'static str) -> impl Strategy<Value = String> {
    let damage = r#"(\.\.|[0-9\[\]{}"',:=/ \n\\é\x1b]){0,2}"#;
    (any::<Index>(), 0..3_usize, damage).prop_map(move |(at, removed, damage)| {
        let at = at.index(text.len() - removed);
        [&text[..at], &damage, &text[at + removed..]].concat()
    })
}

fn parser() -> clap::Command {
    Choices::augment_args(clap::Command::new("muster")).no_binary_name(true)
}

fn flag(name: &str, value: &str) -> Option<Choices> {
    let matches = parser().try_get_matches_from([format!("--{name}={value}")]).ok()?;
    Choices::from_arg_matches(&matches).ok()
}

fn long_flags() -> Vec<String> {
    parser().get_arguments().filter_map(clap::Arg::get_long).map(String::from).collect()
}

proptest! {
    #[test]
    fn a_damaged_component_is_refused_or_has_another_digest(at: Index, bits in 1_u8.., is_cut: bool) {
        let (mut file, at) = (COMPONENT.to_vec(), at.index(COMPONENT.len()));
        file[at] ^= bits;
        file.truncate(if is_cut { at } else { usize::MAX });
        match PluginFile::new("file".as_ref(), file) {
            Ok(file) => prop_assert_ne!(file.digest, Digest::of(COMPONENT)),
            Err(refusal) => prop_assert!(!refusal.remedy.is_empty()),
        }
    }

    #[test]
    fn a_damaged_manifest_is_refused_or_holds_nothing_misleading(text in damaged(MANIFEST)) {
        if let Ok(Manifest { name, reads, sets, .. }) = Manifest::parse_strictly(&text) {
            prop_assert!(!name.contains(['/', ' ']));
            prop_assert!(reads.variables.iter().all(|name| !name.contains(['=', ' ', '\x1b'])));
            for path in reads.paths.iter().chain(&sets.files) {
                prop_assert!(path.starts_with(['/', '$']) && path.split('/').all(|name| name != ".."));
            }
        }
    }

    #[test]
    fn a_damaged_case_is_refused_or_survives_being_rewritten(text in damaged(CASE)) {
        if let Ok(written) = Case::parse(&text).map(|case| json!(case)) {
            prop_assert_eq!(json!(Case::parse(&written.to_string()).unwrap()), written);
        }
    }

    #[test]
    fn a_snapshot_is_read_as_it_was_written(
        env in btree_map(".{0,4}", ".{0,4}", 0..4), files in btree_map("(/[ab]){3}", "[a-z]", 0..4),
    ) {
        let node = Snapshot { env, files, ..Snapshot::new("n".into(), 1) };
        prop_assert_eq!(&Snapshot::parse(&json!(node).to_string()).unwrap(), &node);
        for (path, content) in &node.files {
            prop_assert_eq!(node.read_file(&format!("/x/..{path}")), Ok(Some(content.clone())));
        }
    }

    #[test]
    fn text_is_the_same_in_each_encoding(text in "a.{0,8}") {
        let marked = format!("\u{feff}{text}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
        for bytes in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), marked.clone().into_bytes()] {
            prop_assert_eq!(text::decode(&bytes), Ok(text.clone()));
        }
    }

    #[test]
    fn a_grant_means_the_same_as_a_flag_and_in_a_file(
        names in subsequence(&["replace", "settings", "reads.paths", "sets.steps"][..], 0..=4),
        hex in "[0-9a-fA-F]{64}",
    ) {
        let grant: Grant = format!("{}@sha256:{hex}", names.join(",")).parse().unwrap();
        let file = format!("[[plugin]]\npath = 'p'\nsha256 = '{hex}'\ngrant = {names:?}");
        prop_assert_eq!(grant.permissions.len(), names.len());
        prop_assert_eq!(Document::parse(&file).unwrap().plugin[0].pin(), Some(grant.clone()));
        prop_assert_eq!(grant.to_string().parse(), Ok(grant));
    }

    #[test]
    fn a_table_in_a_file_gives_what_its_flags_would(env in btree_map("[A-Z.]{1,4}", ".{0,6}", 1..4)) {
        let file = toml::to_string(&json!({"options": {"env": env}})).unwrap();
        let options = Document::parse(&file).unwrap().options(&parser()).unwrap();
        let choices = flag("nnodes", "1").unwrap().with_defaults("file", &options).unwrap();
        prop_assert_eq!(choices.job.env.clone(), Vec::from_iter(env));
    }

    #[test]
    fn a_number_in_a_file_arrives_as_it_was_written(
        number in r"[+-]?[1-9](_?[0-9]){0,24}(\.[0-9]0)?(e[0-9])?|0x[0-9A-F]{2}|0o0[0-7]{2}",
        ending in select(&["\n", "\r\n", "\r"]),
    ) {
        let file = format!("[options]{ending}env.A = {number}{ending}role = {number}{ending}");
        let options = Document::parse(&file).unwrap().options(&parser()).unwrap();
        prop_assert_eq!(options, [("env".into(), format!("A={number}")), ("role".into(), number)]);
    }

    #[test]
    fn a_damaged_configuration_is_refused_without_being_quoted(
        text in damaged("[options]\ntimeout = '5m'\nenv = { TOKEN = 'hunter2' }\n"),
    ) {
        prop_assert!(Document::parse(&text).err().is_none_or(|cause| !cause.contains("hunter2")));
    }

    #[test]
    fn any_value_means_the_same_as_a_flag_and_as_a_default(
        name in select(long_flags()), value in "([0-3]|4294967296|[-:,=.(é ]|ms|gpu|TERM){0,4}",
    ) {
        let default = vec![(name.clone(), value.clone())];
        let as_default = flag("plugin", "p").unwrap().with_defaults("file", &default);
        if let Ok(as_default) = as_default {
            prop_assert_eq!(as_default.for_plugins(), flag(&name, &value).unwrap().for_plugins());
        }
    }

    #[test]
    fn numbers_keep_their_value(count in 1..100_000_u32, (unit, seconds) in select(&[("", 1), ("s", 1), ("m", 60), ("h", 3600)])) {
        let timeout = flag("timeout", &format!("{count}{unit}")).unwrap().supervision.policy().timeout;
        prop_assert_eq!(timeout, Some(Duration::from_secs(u64::from(count) * seconds)));
        prop_assert_eq!(flag("nnodes", &format!("{count}:{count}")).unwrap().job.node_count(), Some(count));
        prop_assert_eq!(count.to_string().parse(), Ok(WorkerCount::Exactly(count)));
    }

    #[test]
    fn a_filter_shows_exactly_its_ranks(ranges in vec((0..20_u32, 0..3_u32), 1..4)) {
        let items: Vec<_> = ranges.iter().map(|(first, more)| format!("{first}-{}", first + more)).collect();
        let choices = flag("ranks-filter", &items.join(",")).unwrap();
        let wanted: BTreeSet<_> = ranges.iter().flat_map(|&(first, more)| first..=first + more).collect();
        prop_assert_eq!(BTreeSet::from_iter((0..30).filter(|&rank| choices.output.shows(rank, 0))), wanted);
    }

    #[test]
    fn redirects_reach_exactly_their_ranks(ranks in btree_set(0..8_u32, 1..4), bits in 0..4) {
        let items: Vec<_> = ranks.iter().map(|rank| format!("{rank}:{bits}")).collect();
        let choices = flag("redirects", &items.join(",")).unwrap();
        for rank in 0..8 {
            let diverted = Stream::BOTH.map(|stream| choices.torchrun.diverts(rank, stream));
            prop_assert_eq!(diverted, [1, 2].map(|bit| ranks.contains(&rank) && bits & bit != 0));
        }
    }

    #[test]
    fn no_host_name_can_break_a_list_or_pass_for_a_flag(text in r"[a1:%,. \[\]$é-]{0,5}") {
        let is_harmful = text.is_empty() || text.starts_with('-') || text.contains([',', ' ', '[', '$']);
        prop_assert!(!(is_host_name(&text) && is_harmful));
    }

    #[test]
    fn a_secret_is_masked_in_each_form_that_it_comes_in(secret in "Z[A-Z0-9é_-]{4,12}", before in "[a-z ]{0,6}") {
        let object = json!({"other": before, "api_key": secret}).to_string();
        for text in [
            format!("{before} https://user:{secret}@host/"),
            format!("{before}\nHF_TOKEN={secret}\n"),
            json!({"inner": object}).to_string(),
            json!([before, "--password", secret]).to_string(),
        ] {
            let mut secrets = Secrets::default();
            secrets.learn("", &text);
            prop_assert!(!secrets.mask(&text).contains(&secret), "{text}");
        }
    }
}
