//! A node as data: what `muster capture` writes and `muster plan --snapshot` reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::IpAddr;
use std::path::Path;

use muster_engine::devices::Devices;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Installation, Lookup, Surroundings, Variables, matching, normalise, read_text};
use crate::contract::Pairs;
use crate::refusal::Refusal;
use crate::secrets::Secrets;

const VERSION: u32 = 1;

/// What plugins can learn about one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    /// The version of this format: 1.
    pub version: u32,
    /// The kernel's name for the node.
    pub hostname: String,
    /// The node's own addresses, without loopback and link-local ones, if planning asked for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
    /// The logical CPUs that muster may use, within its cgroup's quota.
    pub cpus: u32,
    /// Whether those CPUs are the threads of one core, on a machine that has more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bound_to_one_core: bool,
    /// The Python environment that muster is installed in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installation: Option<Installation>,
    /// The accelerators that muster may use.
    #[serde(default)]
    pub devices: Devices,
    /// Inherited variables.
    #[serde(default)]
    pub env: Variables,
    /// Text by absolute path. A path ending in `/` is a directory.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    /// Values of the metadata service, by key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// Why a question could not be answered, by path, by metadata key, or under `devices`. Under a
    /// plugin's kind and name, such as `platform acme`, what that plugin was denied.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub errors: BTreeMap<String, String>,
}

impl Snapshot {
    /// The key in `errors` for a failure to list the devices.
    pub(super) const DEVICES: &str = "devices";

    /// A node with nothing on it.
    pub fn new(hostname: String, cpus: u32) -> Self {
        Self {
            version: VERSION,
            hostname,
            addresses: Vec::new(),
            cpus,
            bound_to_one_core: false,
            installation: None,
            devices: Devices::default(),
            env: BTreeMap::new(),
            files: BTreeMap::new(),
            metadata: BTreeMap::new(),
            errors: BTreeMap::new(),
        }
    }

    pub fn load(path: &Path) -> Result<Self, Refusal> {
        let text = File::open(path).map_err(|error| error.to_string()).and_then(read_text);
        text.and_then(|text| Self::parse(&text)).map_err(|cause| {
            Refusal::new(
                path.display().to_string(),
                cause,
                "Give a snapshot, such as `muster capture` writes.",
            )
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        #[serde(expecting = "a JSON object")]
        struct Header {
            version: u32,
        }
        // A later format's new fields must not hide the real cause.
        let Header { version } = serde_json::from_str(text).map_err(|error| error.to_string())?;
        check_version(version)?;
        let snapshot: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        snapshot.check().map(|()| snapshot)
    }

    /// The rules of the format that its types do not express.
    pub fn check(&self) -> Result<(), String> {
        check_version(self.version)?;
        match self.files.keys().find(|path| !path.starts_with('/')) {
            Some(path) => Err(format!("`files` has the path `{path}`, which is not absolute")),
            None => Ok(()),
        }
    }

    /// Replaces the devices, if others are given.
    pub fn with_devices(mut self, devices: Option<Devices>) -> Self {
        if let Some(devices) = devices {
            self.devices = devices;
            self.errors.remove(Self::DEVICES);
        }
        self
    }

    /// Masks the secrets that are `known`, and those in the files and the metadata. The hosts,
    /// ports and paths that are `needed` for a replay stay whole.
    pub fn mask_secrets(&mut self, mut known: Secrets, needed: &[String]) {
        // A mounted secret is a file that is named for what it holds.
        fn name(path: &str) -> &str {
            path.rsplit('/').next().unwrap_or(path)
        }
        for (path, text) in self.files.iter().chain(&self.metadata) {
            known.learn(name(path), text);
        }
        known.spare(needed.iter().chain(self.files.keys()).chain([&self.hostname]));
        for (path, text) in self.env.iter_mut().chain(&mut self.files).chain(&mut self.metadata) {
            *text = known.mask_variable(name(path), text).into_owned();
        }
        for text in self.errors.values_mut() {
            *text = known.mask(text).into_owned();
        }
    }

    fn recorded_error(&self, key: &str) -> Result<(), String> {
        self.errors.get(key).map_or(Ok(()), |error| Err(error.clone()))
    }

    /// The rest of each path below a directory. The directory's own entry gives "".
    fn below(&self, directory: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("{}/", normalise(directory).trim_end_matches('/'));
        self.files.range(prefix.clone()..).map_while(move |(path, _)| path.strip_prefix(&prefix))
    }
}

fn check_version(version: u32) -> Result<(), String> {
    match version {
        VERSION => Ok(()),
        _ => Err(format!("its version is {version}, and this muster reads version {VERSION}")),
    }
}

impl Surroundings for Snapshot {
    fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned()
    }

    fn variables(&self, pattern: &str) -> Pairs {
        matching(&self.env, pattern)
    }

    fn resolve(&self, path: &str) -> String {
        normalise(path)
    }

    fn exists(&self, path: &str) -> bool {
        let path = normalise(path);
        self.files.contains_key(&path)
            || self.errors.contains_key(&path)
            || self.below(&path).next().is_some()
    }

    fn read_file(&self, path: &str) -> Lookup<String> {
        let path = normalise(path);
        self.recorded_error(&path)?;
        if self.below(&path).next().is_some() {
            return Err("it is not a regular file".into());
        }
        Ok(self.files.get(&path).map(|text| text.trim_start_matches('\u{feff}').into()))
    }

    fn list_directory(&self, path: &str) -> Lookup<Vec<String>> {
        let mut below = self.below(path).peekable();
        if below.peek().is_none() {
            return self.recorded_error(&normalise(path)).map(|()| None);
        }
        let names: BTreeSet<_> =
            below.filter_map(|rest| rest.split_inclusive('/').next()).collect();
        Ok(Some(names.into_iter().map(String::from).collect()))
    }

    fn metadata(&self, key: &str) -> Lookup<String> {
        self.recorded_error(key)?;
        Ok(self.metadata.get(key).cloned())
    }

    fn hostname(&self) -> String {
        self.hostname.clone()
    }

    fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.clone()
    }

    fn cpu_count(&self) -> u32 {
        self.cpus
    }

    fn is_bound_to_one_core(&self) -> bool {
        self.bound_to_one_core
    }

    fn installation(&self) -> Option<Installation> {
        self.installation.clone()
    }

    fn devices(&self) -> Result<Devices, String> {
        self.recorded_error(Self::DEVICES)?;
        Ok(self.devices.clone())
    }
}
