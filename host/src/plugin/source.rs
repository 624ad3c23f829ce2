//! A plugin that the operator asked for, and what is known of it if it cannot be loaded.

use std::path::PathBuf;

use super::trust::FREE_PRIORITY;
use super::{Grant, Kind, Manifest, Permission, PluginFile, Summary};
use crate::refusal::Refusal;

#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// What the file must be, and what it may then do.
    pub pin: Option<Grant>,
    /// The flag or configuration file that names it.
    pub origin: String,
    /// Whether it is loaded for every job, and not only because this one named it or its file.
    pub is_standing: bool,
    pub summary: Option<Summary>,
}

/// A source that could not be loaded.
#[derive(Clone)]
pub struct Broken {
    pub refusal: Refusal,
    /// From the configuration, or else from the file that is in the place of the pinned one.
    pub summary: Option<Summary>,
    pin: Option<Grant>,
}

impl Source {
    pub(super) fn read(&self) -> Result<PluginFile, Box<Broken>> {
        let broken = |refusal, found: Option<&Manifest>| {
            let summary = self.summary.clone().or(found.map(Summary::of));
            Box::new(Broken { refusal, summary, pin: self.pin.clone() })
        };
        let file = PluginFile::read(&self.path).map_err(|refusal| {
            let location = format!("{}, from {}", refusal.location, self.origin);
            broken(Refusal { location, ..refusal }, None)
        })?;
        let Some(pin) = self.pin.as_ref().filter(|pin| pin.digest != file.digest) else {
            return Ok(file);
        };
        let refusal = Refusal::new(
            self.path.display().to_string(),
            format!("its digest is {}, but {} pins {}", file.digest, self.origin, pin.digest),
            "If the change is intended, look it over with `muster plugin inspect` and update the pin.",
        );
        Err(broken(refusal, Some(&file.manifest)))
    }
}

impl Broken {
    /// For a plugin that was read, but may not take its place.
    pub(super) fn refused(refusal: Refusal, manifest: &Manifest) -> Self {
        Self { refusal, summary: Some(Summary::of(manifest)), pin: None }
    }

    /// Whether it is known to be this plugin, or is granted to replace one that nobody can name.
    pub fn may_be(&self, kind: Kind, name: &str) -> bool {
        match &self.summary {
            Some(summary) => summary.kind == kind && summary.name == name,
            None => self.is_granted(Permission::Replace),
        }
    }

    /// The highest priority at which it could have been asked.
    pub fn highest_priority(&self) -> i32 {
        let wanted = self.summary.as_ref().map_or(i32::MAX, |it| it.detection.priority);
        if self.is_granted(Permission::Priority) { wanted } else { wanted.min(FREE_PRIORITY) }
    }

    fn is_granted(&self, permission: Permission) -> bool {
        self.pin.as_ref().is_some_and(|pin| pin.permissions.contains(&permission))
    }
}
