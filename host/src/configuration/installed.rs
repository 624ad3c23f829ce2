//! The plugins that `muster plugin install` keeps, each with a drop-in file that pins it.
//!
//! A component is named after its digest and never changes. Renaming the drop-in file into place
//! is the one step that installs it, so a job that starts meanwhile gets one version or the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;

use super::Configuration;
use super::document::PluginEntry;
use crate::locations;
use crate::plugin::{Grant, Kind, Manifest, Permission, Source, Summary};
use crate::refusal::Refusal;

/// The user's or the system's directory of installed plugins. It is locked against other musters
/// while this value lives.
pub struct Installed {
    directory: PathBuf,
    _lock: File,
}

impl Installed {
    pub fn open(is_system: bool) -> Result<Self, Refusal> {
        let configuration = match is_system {
            true => locations::system_configuration(),
            false => locations::user_configuration().ok_or_else(|| {
                Refusal::new("HOME", "it names no directory", "Set it, or pass --system.")
            })?,
        };
        let directory = locations::drop_ins(&configuration);
        let lock = || {
            let new = Vec::from_iter(directory.ancestors().take_while(|path| !path.exists()));
            DirBuilder::new().recursive(true).mode(0o755).create(&directory)?;
            // Under a strict umask, other users' jobs would find no plugin, and train alone.
            for path in new.iter().filter(|_| is_system) {
                fs::set_permissions(path, Permissions::from_mode(0o755))?;
            }
            let lock = File::options().append(true).create(true).open(directory.join(".lock"))?;
            lock.lock().map(|()| lock)
        };
        let lock = lock().map_err(|error| unwritable(directory.clone(), &error))?;
        Ok(Self { directory, _lock: lock })
    }

    /// What the installed version of this plugin is granted.
    pub fn permissions(&self, manifest: &Manifest) -> BTreeSet<Permission> {
        let pin = self.current(&stem(manifest.kind, &manifest.name)).and_then(|it| it.pin);
        pin.map(|pin| pin.permissions).unwrap_or_default()
    }

    /// Gives the drop-in file.
    pub fn add(
        &self,
        manifest: &Manifest,
        component: &[u8],
        grant: Grant,
    ) -> Result<PathBuf, Refusal> {
        let stem = stem(manifest.kind, &manifest.name);
        let name = format!("{stem}.{}.wasm", grant.digest.hex());
        // A job that has just read the old drop-in file is about to read the old component.
        let kept = [self.current(&stem).map(|old| old.path), Some(self.write(&name, component)?)];
        let entry = PluginEntry::new(name.into(), grant, Summary::of(manifest));
        let text = toml::to_string(&BTreeMap::from([("plugin", [entry])]))
            .map_err(|error| Refusal::new(&stem, error, ""))?;
        let text = format!(
            "# Written by `muster plugin install`, for version {}.\n{text}",
            manifest.version
        );
        let drop_in = self.write(&format!("{stem}.toml"), text.as_bytes())?;
        self.remove_components(&stem, &kept);
        Ok(drop_in)
    }

    /// Whether it was installed.
    pub fn has(&self, kind: Kind, name: &str) -> bool {
        self.drop_in(&stem(kind, name)).exists()
    }

    pub fn remove(&self, kind: Kind, name: &str) -> Result<(), Refusal> {
        let stem = stem(kind, name);
        let drop_in = self.drop_in(&stem);
        fs::remove_file(&drop_in).map_err(|error| unwritable(drop_in, &error))?;
        self.remove_components(&stem, &[]);
        Ok(())
    }

    fn drop_in(&self, stem: &str) -> PathBuf {
        self.directory.join(format!("{stem}.toml"))
    }

    fn current(&self, stem: &str) -> Option<Source> {
        Configuration::read(&self.drop_in(stem), true).ok()?.plugins.pop()
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf, Refusal> {
        let path = self.directory.join(name);
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.directory)?;
            draft.write_all(content)?;
            draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
            draft.as_file().sync_all()?;
            Ok(draft.persist(&path).map(drop)?)
        };
        write().map_err(|error| unwritable(path.clone(), &error)).map(|()| path)
    }

    /// Removes components, and ignores failures: one that stays only takes up room.
    fn remove_components(&self, stem: &str, kept: &[Option<PathBuf>]) {
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_own = name.starts_with(&format!("{stem}.")) && name.ends_with(".wasm");
            if is_own && !kept.contains(&Some(entry.path())) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn stem(kind: Kind, name: &str) -> String {
    format!("{kind}-{name}")
}

fn unwritable(path: PathBuf, error: &io::Error) -> Refusal {
    let remedy = "Check that the disk has room. For --system, run this as the directory's owner.";
    Refusal::new(path.display().to_string(), format!("it cannot be written: {error}"), remedy)
}
