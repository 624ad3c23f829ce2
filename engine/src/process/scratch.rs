//! The run's temporary directory.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};
use std::{env, io};

/// How its name begins.
pub(crate) const PREFIX: &str = "muster-";

/// The directory's path. It is chosen before the guard and the supervisor split, so that whichever
/// survives can remove the directory.
pub(crate) struct Scratch {
    path: PathBuf,
    is_made: bool,
}

impl Scratch {
    pub(crate) fn choose() -> io::Result<Self> {
        // Another user who could guess the name could take it first.
        let name = format!("{PREFIX}{:016x}", getrandom::u64()?);
        let parent = path::absolute(env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
        Ok(Self { path: parent.join(name), is_made: false })
    }

    pub(crate) fn make(&mut self) -> io::Result<&Path> {
        if !self.is_made {
            DirBuilder::new().mode(0o700).create(&self.path)?;
            self.is_made = true;
        }
        Ok(&self.path)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn remove(&self) {
        // Often it was never made, or the other process has removed it.
        let _ = fs::remove_dir_all(&self.path);
    }
}
