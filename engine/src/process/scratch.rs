//! The run's temporary directory.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

/// Its name is chosen before the split, so that whichever process survives can remove it.
pub(crate) struct Scratch(PathBuf);

impl Scratch {
    pub(crate) fn choose() -> io::Result<Self> {
        // Another user who could guess the name could take it first.
        let name = format!("muster-{:016x}", getrandom::u64()?);
        let parent = path::absolute(env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
        Ok(Self(parent.join(name)))
    }

    pub(crate) fn make(&self) -> io::Result<&Path> {
        DirBuilder::new().mode(0o700).create(&self.0).map(|()| self.0.as_path())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn remove(&self) {
        // Often it was never made, or the other process has removed it.
        let _ = fs::remove_dir_all(&self.0);
    }
}
