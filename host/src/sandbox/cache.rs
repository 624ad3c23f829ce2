//! Compiled plugins, kept between runs.
//!
//! An entry runs as native code, so it is read only from where no other user can write. It is
//! written whole and then renamed, and sealed with a digest of its name and content, so a damaged
//! or misplaced entry is merely a miss.

use std::cmp::Reverse;
use std::env;
use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::{Resource, geteuid, getrlimit};
use sha2::{Digest, Sha256};

use crate::locations;

/// Not UTF-8, so that no file that a plugin asks muster to write can be an entry.
const MAGIC: &[u8] = b"\xFFmuster\x01";
/// Past this, the oldest entries go.
const CAPACITY: u64 = 1 << 30;

const OTHERS_MAY_WRITE: u32 = 0o022;
const STICKY: u32 = 0o1000;

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("there is no home directory for a cache")]
    Homeless,
    #[error("another user can write to {0}")]
    Exposed(PathBuf),
    #[error("{0} cannot be written: {1}")]
    Unwritable(PathBuf, io::Error),
}

/// The place of one compiled plugin, which may be empty.
pub struct Entry {
    directory: PathBuf,
    key: String,
}

/// The lock on an entry. While it is held, other musters wait for the entry instead of compiling it
/// too.
pub struct Turn {
    _lock: Option<File>,
}

impl Entry {
    pub fn locate(key: &str) -> Result<Self, Unusable> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let root = path("MUSTER_CACHE_DIR")
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("muster")))
            .or_else(|| Some(path("HOME")?.join(".cache/muster")));
        Self::below(&root.ok_or(Unusable::Homeless)?, key)
    }

    /// What `muster plugin install --system` has compiled for all users.
    pub fn read_shared(key: &str) -> Option<Vec<u8>> {
        Self::existing(&shared_root(), key).ok()?.read()
    }

    pub fn write_shared(key: &str, native: &[u8]) -> Result<(), Unusable> {
        let entry = Self::below(&shared_root(), key)?;
        entry.write(native)?;
        let open = |path: PathBuf, mode| {
            fs::set_permissions(&path, Permissions::from_mode(mode))
                .map_err(|error| Unusable::Unwritable(path, error))
        };
        open(entry.path(""), 0o644)?;
        open(entry.directory, 0o755)
    }

    fn below(root: &Path, key: &str) -> Result<Self, Unusable> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(root.join("compiled"));
        made.map_err(|error| Unusable::Unwritable(root.into(), error))?;
        Self::existing(root, key)
    }

    fn existing(root: &Path, key: &str) -> Result<Self, Unusable> {
        let unwritable = |error| Unusable::Unwritable(root.into(), error);
        let given = path::absolute(root.join("compiled")).map_err(unwritable)?;
        let directory = given.canonicalize().map_err(unwritable)?;
        // Whoever can rename a directory or a link on the way can put another in its place.
        for path in given.ancestors().chain(directory.ancestors()) {
            let facts = path.symlink_metadata().map_err(unwritable)?;
            let keeps_ours =
                facts.is_symlink() || (path != directory && facts.mode() & STICKY != 0);
            if !(is_private(&facts) || (keeps_ours && is_ours(&facts))) {
                return Err(Unusable::Exposed(path.into()));
            }
        }
        Ok(Self { directory, key: key.into() })
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
        let mut file = File::options().read(true).custom_flags(flags).open(self.path("")).ok()?;
        file.metadata().ok().filter(|facts| facts.is_file() && is_private(facts))?;
        let (mut seal, mut native) = ([0; MAGIC.len() + 32], Vec::new());
        file.read_exact(&mut seal).ok()?;
        file.take(CAPACITY).read_to_end(&mut native).ok()?;
        (seal[..] == self.seal(&native)).then_some(native)
    }

    /// `None` while another muster holds the lock. Where locks do not work, every muster gets one.
    pub fn try_take_turn(&self) -> Option<Turn> {
        let mut options = File::options();
        let lock = options.append(true).create(true).mode(0o600).open(self.path(".lock")).ok();
        match lock.as_ref().map(File::try_lock) {
            Some(Err(TryLockError::WouldBlock)) => None,
            _ => Some(Turn { _lock: lock }),
        }
    }

    pub fn write(&self, native: &[u8]) -> Result<(), Unusable> {
        let seal = self.seal(native);
        let size = (seal.len() + native.len()) as u64;
        self.make_room(size);
        let write = || {
            // Writing past this limit would be fatal.
            if getrlimit(Resource::Fsize).current.is_some_and(|limit| size > limit) {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            let mut draft = tempfile::NamedTempFile::new_in(&self.directory)?;
            draft.write_all(&seal)?;
            draft.write_all(native)?;
            draft.persist(self.path(""))?;
            Ok(())
        };
        write().map_err(|error| Unusable::Unwritable(self.directory.clone(), error))
    }

    /// Removes the oldest entries. That harms no reader, which either has the file open or compiles
    /// again.
    fn make_room(&self, size: u64) {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        files.sort_by_key(|(facts, _)| Reverse(facts.modified().ok()));
        let mut total = size;
        for (facts, path) in files {
            total += facts.len();
            if total > CAPACITY {
                _ = fs::remove_file(path);
            }
        }
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.directory.join(format!("{}{suffix}", self.key))
    }

    fn seal(&self, native: &[u8]) -> Vec<u8> {
        [MAGIC, &Sha256::new().chain_update(&self.key).chain_update(native).finalize()].concat()
    }
}

fn shared_root() -> PathBuf {
    locations::drop_ins(&locations::system_configuration())
}

fn is_ours(facts: &Metadata) -> bool {
    facts.uid() == 0 || facts.uid() == geteuid().as_raw()
}

fn is_private(facts: &Metadata) -> bool {
    is_ours(facts) && facts.mode() & OTHERS_MAY_WRITE == 0
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    fn set_mode(path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }

    fn filled() -> (TempDir, Entry) {
        let root = tempfile::tempdir().unwrap();
        set_mode(&root, 0o700);
        let entry = Entry::below(root.path(), "a").unwrap();
        entry.write(b"code").unwrap();
        assert_eq!(entry.read().unwrap(), b"code");
        (root, entry)
    }

    #[test]
    fn an_entry_under_another_name_is_a_miss() {
        let (root, entry) = filled();
        let other = Entry::below(root.path(), "b").unwrap();
        fs::rename(entry.path(""), other.path("")).unwrap();
        assert_eq!(other.read(), None);
    }

    #[test]
    fn an_entry_that_others_can_write_or_a_link_is_a_miss() {
        let (root, entry) = filled();
        set_mode(entry.path(""), 0o620);
        assert_eq!(entry.read(), None);
        set_mode(entry.path(""), 0o600);
        fs::rename(entry.path(""), root.path().join("elsewhere")).unwrap();
        symlink("../elsewhere", entry.path("")).unwrap();
        assert_eq!(entry.read(), None);
    }

    #[test]
    fn only_a_directory_above_may_be_shared_and_only_if_it_is_sticky() {
        let (root, entry) = filled();
        let is_exposed = || matches!(Entry::below(root.path(), "a"), Err(Unusable::Exposed(_)));
        set_mode(&root, 0o777);
        assert!(is_exposed());
        set_mode(&root, 0o1777);
        assert!(!is_exposed());
        set_mode(&entry.directory, 0o1777);
        assert!(is_exposed());
    }

    #[test]
    fn one_muster_has_its_turn_at_a_time() {
        let (_root, entry) = filled();
        let _turn = entry.try_take_turn().unwrap();
        assert!(entry.try_take_turn().is_none());
    }

    #[test]
    fn the_oldest_entries_make_room() {
        let (_root, entry) = filled();
        let old = File::create(entry.path("-old")).unwrap();
        old.set_len(CAPACITY).unwrap();
        old.set_modified(std::time::UNIX_EPOCH).unwrap();
        Entry { directory: entry.directory.clone(), key: "b".into() }.write(b"more").unwrap();
        assert!(!entry.path("-old").exists());
        assert!(entry.read().is_some());
    }
}
