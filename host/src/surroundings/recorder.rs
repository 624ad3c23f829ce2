//! Surroundings that remember their answers, so that a snapshot can give them again.

use std::cell::RefCell;
use std::net::IpAddr;

use muster_engine::devices::Devices;

use super::{Installation, Lookup, Snapshot, Surroundings, normalise};
use crate::contract::Pairs;
use crate::secrets::Secrets;

pub struct Recorder<S> {
    node: S,
    record: RefCell<Snapshot>,
}

impl<S: Surroundings> Recorder<S> {
    pub fn new(node: S) -> Self {
        let record = RefCell::new(Snapshot {
            bound_to_one_core: node.is_bound_to_one_core(),
            installation: node.installation(),
            ..Snapshot::new(node.hostname(), node.cpu_count())
        });
        Self { node, record }
    }

    /// Everything answered so far. Its secrets are not masked yet.
    pub fn snapshot(&self) -> Snapshot {
        self.record.borrow().clone()
    }

    fn remember<T>(
        &self,
        key: String,
        answer: Lookup<T>,
        keep: impl FnOnce(&mut Snapshot, String, &T),
    ) -> Lookup<T> {
        let mut record = self.record.borrow_mut();
        match &answer {
            Ok(Some(value)) => keep(&mut record, key, value),
            Ok(None) => {}
            Err(error) => _ = record.errors.insert(key, error.clone()),
        }
        answer
    }
}

impl<S: Surroundings> Surroundings for Recorder<S> {
    fn variable(&self, name: &str) -> Option<String> {
        let value = self.node.variable(name)?;
        self.record.borrow_mut().env.insert(name.into(), value.clone());
        Some(value)
    }

    fn variables(&self, pattern: &str) -> Pairs {
        let variables = self.node.variables(pattern);
        self.record.borrow_mut().env.extend(variables.clone());
        variables
    }

    /// The search for secrets reads every variable, and none of them is recorded for that.
    fn secrets(&self) -> Secrets {
        self.node.secrets()
    }

    fn resolve(&self, path: &str) -> String {
        self.node.resolve(path)
    }

    fn exists(&self, path: &str) -> bool {
        let exists = self.node.exists(path);
        if exists {
            let is_directory = self.node.exists(&format!("{path}/."));
            let entry = normalise(path) + if is_directory { "/" } else { "" };
            self.record.borrow_mut().files.entry(entry).or_default();
        }
        exists
    }

    fn read_file(&self, path: &str) -> Lookup<String> {
        self.remember(normalise(path), self.node.read_file(path), |record, path, text| {
            record.files.insert(path, text.clone());
        })
    }

    /// Files that were listed but never read are recorded as empty.
    fn list_directory(&self, path: &str) -> Lookup<Vec<String>> {
        self.remember(normalise(path), self.node.list_directory(path), |record, path, names| {
            for name in names.iter().map(String::as_str).chain([""]) {
                record.files.entry(format!("{}/{name}", path.trim_end_matches('/'))).or_default();
            }
        })
    }

    fn metadata(&self, key: &str) -> Lookup<String> {
        self.remember(key.into(), self.node.metadata(key), |record, key, value| {
            record.metadata.insert(key, value.clone());
        })
    }

    fn hostname(&self) -> String {
        self.node.hostname()
    }

    fn addresses(&self) -> Vec<IpAddr> {
        let addresses = self.node.addresses();
        self.record.borrow_mut().addresses.clone_from(&addresses);
        addresses
    }

    fn cpu_count(&self) -> u32 {
        self.node.cpu_count()
    }

    fn is_bound_to_one_core(&self) -> bool {
        self.node.is_bound_to_one_core()
    }

    fn installation(&self) -> Option<Installation> {
        self.node.installation()
    }

    fn devices(&self) -> Result<Devices, String> {
        let answer = self.node.devices().map(Some);
        let keep = |record: &mut Snapshot, _, devices: &Devices| record.devices = devices.clone();
        self.remember(Snapshot::DEVICES.into(), answer, keep).map(Option::unwrap_or_default)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::surroundings::Live;
    use crate::text;

    #[test]
    fn a_snapshot_repeats_what_was_answered() {
        let directory = tempfile::tempdir().unwrap();
        let root = text::from_os(directory.path());
        fs::create_dir(format!("{root}/empty")).unwrap();
        fs::write(format!("{root}/text"), "\u{feff}hello").unwrap();
        fs::write(format!("{root}/binary"), b"\xff").unwrap();

        let ask = |node: &dyn Surroundings| {
            let paths =
                ["", "/empty", "//text", "/binary", "/missing"].map(|name| format!("{root}{name}"));
            let files = paths.each_ref().map(|path| (node.exists(path), node.read_file(path)));
            (files, [0, 1, 2, 4].map(|at| node.list_directory(&paths[at])))
        };
        let recorder = Recorder::new(Live::new(None));
        let live = ask(&recorder);
        assert_eq!(live.0[2], (true, Ok(Some("hello".into()))));
        assert_eq!(ask(&recorder.snapshot()), live);
    }
}
