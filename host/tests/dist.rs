//! `plugins/dist` is committed, so it can fall behind its sources.

mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

/// Lines as `sha256sum` prints them, for the files that `scripts/build-plugins` records.
fn digests(root: &Path, directory: &Path, lines: &mut BTreeSet<String>) {
    for entry in fs::read_dir(root.join(directory)).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let (path, kind) = (directory.join(&name), entry.file_type().unwrap());
        if name.starts_with('.') || ["dist", "target", "__pycache__"].contains(&&*name) {
            continue;
        } else if kind.is_dir() {
            digests(root, &path, lines);
        } else if kind.is_file() {
            lines.insert(format!(
                "{:x}  {}",
                Sha256::digest(fs::read(entry.path()).unwrap()),
                path.display()
            ));
        }
    }
}

#[test]
fn the_built_plugins_are_those_of_the_sources() {
    let root = support::repository();
    let mut actual = BTreeSet::new();
    for directory in ["plugins", "wit"] {
        digests(&root, directory.as_ref(), &mut actual);
    }
    let recorded = fs::read_to_string(root.join("plugins/dist/sources.sha256")).unwrap();
    let recorded: BTreeSet<_> = recorded.lines().map(String::from).collect();
    let changed: BTreeSet<_> =
        actual.symmetric_difference(&recorded).map(|line| &line[66..]).collect();
    assert!(changed.is_empty(), "run scripts/build-plugins; these have changed: {changed:?}");
}
