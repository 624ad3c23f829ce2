//! A stranger's plugin on a node of its own. The plugins' sources are in `plugins/fixtures`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::{self, Finished};

/// All that the unruly platform's manifest asks for.
pub const EVERYTHING: &str = "settings,reads.variables,reads.paths,reads.metadata,sets.variables,\
    sets.options,sets.native,sets.files,sets.command,sets.steps";

/// Processor time, unlike the clock, does not depend on what else the machine is doing.
const CAPS: [(Resource, u64); 2] = [(Resource::Cpu, 30), (Resource::Data, 768 << 20)];

pub fn fixture(kind: &str) -> Vec<u8> {
    fs::read(support::repository().join(format!("plugins/dist/unruly-{kind}.fixture"))).unwrap()
}

/// The file with `new` written over the start of the only `old`.
pub fn patched(mut file: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    let mut places = (0..file.len()).filter(|&at| file[at..].starts_with(old.as_bytes()));
    let (Some(at), None) = (places.next(), places.next()) else { panic!("not one `{old}`") };
    file[at..][..old.len()][..new.len()].copy_from_slice(new.as_bytes());
    file
}

pub fn flawed(kind: &str, flaw: &str) -> Vec<u8> {
    patched(fixture(kind), "flaw:................", &format!("flaw:{flaw}"))
}

pub fn digest(file: &[u8]) -> String {
    format!("{:x}", Sha256::digest(file))
}

/// A home and working directory that holds `plugin.wasm`, and `open/` for it to read and write.
pub struct Rig {
    directory: TempDir,
    pub digest: String,
}

impl Rig {
    pub fn new(plugin: &[u8]) -> Self {
        let rig = Self { directory: tempfile::tempdir().unwrap(), digest: digest(plugin) };
        rig.write("plugin.wasm", plugin);
        rig.write("open/file", "inside");
        rig
    }

    pub fn platform() -> Self {
        Self::new(&fixture("platform"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().canonicalize().unwrap().join(name)
    }

    pub fn text_path(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn grant(&self, permissions: &str) -> String {
        format!("--grant={permissions}@sha256:{}", self.digest)
    }

    /// muster in a job of one node, under a cap on time and memory. The tests share one cache.
    pub fn muster(&self, arguments: &[&str]) -> Command {
        let mut command = support::muster(arguments);
        command.current_dir(&self.directory).env("HOME", self.path(""));
        command.env("MUSTER_CACHE_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
        command.env("UNRULY_HOSTS", "localhost").env("UNRULY_DIR", self.path("open"));
        // Each of the compiler's threads has a stack, which counts as memory.
        command.env("RAYON_NUM_THREADS", "2");
        for (resource, most) in CAPS {
            cap(&mut command, resource, most);
        }
        command
    }

    pub fn finish(&self, arguments: &[&str]) -> Finished {
        support::finish(&mut self.muster(arguments))
    }

    /// `muster plan --json` with the plugin loaded.
    pub fn plan(&self, options: &[&str]) -> Command {
        self.muster(&[&["plan", "--json", "--plugin=plugin.wasm"], options].concat())
    }

    pub fn attempt(&self, deed: &str, object: &str, options: &[&str]) -> Finished {
        support::finish(self.plan(options).env("DEED", deed).env("OBJECT", object))
    }
}

pub fn cap(command: &mut Command, resource: Resource, most: u64) {
    let limit = Rlimit { current: Some(most), maximum: Some(most) };
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
}

/// What a deed learnt.
#[track_caller]
pub fn note(finished: Finished) -> String {
    let plan: Value = finished.json();
    plan["notes"][0].as_str().unwrap().into()
}
