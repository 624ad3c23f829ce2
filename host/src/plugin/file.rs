//! Reads a plugin that is not built in.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::outline::{BUILD_IT, Flaw, Outline};
use super::{Digest, Kind, Manifest};
use crate::limits;
use crate::refusal::Refusal;

pub const MOST_BYTES: usize = 64 << 20;

/// A component whose manifest has been read, but which has been neither compiled nor run.
pub struct PluginFile {
    pub path: PathBuf,
    pub manifest: Manifest,
    pub digest: Digest,
    pub contract: String,
    /// Read once, so that what runs is what the digest was taken of.
    pub component: Vec<u8>,
}

impl PluginFile {
    pub fn read(path: &Path) -> Result<Self, Refusal> {
        let component = contents(path)
            .map_err(|cause| Refusal::new(path.display().to_string(), cause, BUILD_IT))?;
        Self::new(path, component)
    }

    /// The file that these bytes would make at `path`.
    pub fn new(path: &Path, component: Vec<u8>) -> Result<Self, Refusal> {
        let (manifest, contract) = examine(&component)
            .map_err(|flaw| Refusal::new(path.display().to_string(), flaw.cause, flaw.remedy))?;
        Ok(Self {
            path: path.into(),
            manifest,
            digest: Digest::of(&component),
            contract,
            component,
        })
    }
}

fn contents(path: &Path) -> Result<Vec<u8>, String> {
    // Without NONBLOCK, opening a FIFO would wait for a writer.
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
    let unreadable = |error| format!("it cannot be read: {error}");
    let file = File::options().read(true).custom_flags(flags).open(path).map_err(unreadable)?;
    if !file.metadata().map_err(unreadable)?.is_file() {
        return Err("it is not a regular file".into());
    }
    let mut bytes = Vec::new();
    file.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > MOST_BYTES {
        return Err(format!("it is larger than the limit of {}", limits::describe(MOST_BYTES)));
    }
    Ok(bytes)
}

fn examine(component: &[u8]) -> Result<(Manifest, String), Flaw> {
    const MEND: &str = "Mend its plugin.toml and build it again.";
    let outline = Outline::read(component)?;
    let manifest = Manifest::parse_strictly(outline.manifest)
        .map_err(|cause| Flaw::new(format!("its manifest is invalid: {cause}"), MEND))?;
    let exports: &[&str] = match manifest.kind {
        Kind::Platform => &["detect"],
        Kind::Framework => &["prefer", "plan"],
    };
    match exports.iter().find(|name| !outline.exports.contains(name)) {
        Some(name) => Err(Flaw::new(
            format!("its manifest calls it a {}, but it does not export `{name}`", manifest.kind),
            MEND,
        )),
        None => Ok((manifest, outline.contract.into())),
    }
}
